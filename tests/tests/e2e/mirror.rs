//! How the controller and the agent share a member's status.

use sna_tests::wait_for;

use crate::support::replicas::Replica;
use crate::support::*;

fn bulk_reads(site: &Site) -> u64 {
    Replica::First.metric(site, "slurm_read_seconds_count").unwrap()
}

#[test]
fn a_large_cluster_confirms_a_drain_and_a_resume_before_its_next_bulk_read() {
    let site = Site::new();
    site.set_slurm_conf(&[("MaxNodeCount", "3010")]);
    site.join(1);
    site.scontrol("create nodename=other[1-3000] state=external");
    // It takes two slow reads to lengthen the pause.
    let earlier = bulk_reads(&site);
    wait_for("slow reads", || (bulk_reads(&site) > earlier + 2).then_some(()).ok_or_else(String::new));
    for (command, is_closed) in [("drain n1 --reason single", true), ("resume n1", false)] {
        wait_for("a change that no bulk read has confirmed", || {
            site.cli(if is_closed { "resume n1 --wait" } else { "drain n1 --reason single --wait" });
            let before = bulk_reads(&site);
            site.cli(&format!("{command} --wait"));
            let mirror = site.member("n1")["status"]["slurm"].clone();
            assert_eq!(text(&mirror["reason"]).contains("single"), is_closed, "{mirror}");
            (bulk_reads(&site) == before).then_some(()).ok_or_else(String::new)
        });
    }
}

#[test]
fn a_member_has_managed_fields_only_once_someone_applies_to_it() {
    let site = Site::new();
    site.join(1);
    let managers = || {
        site.kubectl("get nsm n1 --show-managed-fields -o 'jsonpath={.metadata.managedFields[*].manager}'")
    };
    let has_holds = || site.member("n1")["status"].get("holds").is_some();
    site.cli("drain n1 --reason command --wait");
    assert!(has_holds());
    site.cli("resume n1 --wait");
    assert_eq!((managers(), has_holds()), (String::new(), false));

    // As Flux would: what it no longer applies is removed.
    let apply = |spec: &str| {
        let kind = "apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {name: n1}";
        site.kube().sh(format!(
            "echo '{{{kind}, spec: {{nodeSet: {POOL}, {spec}}}}}' | kubectl apply --server-side --field-manager git -f -"
        ));
    };
    apply("drain: {git: {reason: applied}}");
    site.wait_for_phase("n1", "Drained");
    apply("");
    site.wait_for_phase("n1", "Ready");
    assert_has(&managers(), &["git"]);
    assert!(!has_holds());
}

#[test]
fn client_side_apply_lifts_only_the_drains_that_it_has_set() {
    let site = Site::new();
    site.join(1);
    let apply = |spec: &str| {
        let kind = "apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {name: n1}";
        site.kube()
            .try_sh(format!("echo '{{{kind}, spec: {{nodeSet: {POOL}, {spec}}}}}' | kubectl apply -f -"))
    };
    let requesters =
        || site.kubectl("get nsm n1 -o 'go-template={{range $key, $_ := .spec.drain}}{{$key}} {{end}}'");
    let from_git = "drain: {git: {reason: applied}}";
    assert!(apply(from_git).success() && apply("").success());
    assert_eq!(requesters(), "");

    assert!(apply(from_git).success());
    site.cli("drain n1 --reason DIMM");
    assert_has(&apply("").stderr, &["someone else", "drain: {}"]);
    assert_eq!(requesters(), "admin git");
    assert!(apply("drain: {}").success());
    assert_eq!(requesters(), "admin");
    site.cli("resume n1 --wait");
}

#[test]
fn a_wait_mentions_jobs_only_while_it_waits_for_them() {
    let site = Site::new();
    site.join(1);
    let job = site.start_job("n1");
    site.cli("drain n1 --reason busy");
    wait_for("the job in the mirror", || {
        (site.member("n1")["status"]["slurm"]["jobCount"] == 1).then_some(()).ok_or_else(String::new)
    });
    let said = site.cli("resume n1 --wait 2>&1");
    assert!(said.ends_with("n1 takes jobs.") && !said.contains("waiting for job"), "{said}");
    job.finish();
}
