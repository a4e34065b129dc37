//! Drains that are asked for with `kubectl apply`, and what the commands say while they wait.

use std::time::{Duration, Instant};

use sna_tests::wait_for;

use crate::support::*;

fn apply_to_n1(spec: &str, options: &str) -> String {
    let kind = "apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {name: n1}";
    format!("echo '{{{kind}, spec: {{nodeSet: {POOL}, {spec}}}}}' | kubectl apply {options} -f -")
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
    let apply = |spec| site.kube().sh(apply_to_n1(spec, "--server-side --field-manager git"));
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
    let apply = |spec| site.kube().try_sh(apply_to_n1(spec, ""));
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

#[test]
fn a_wait_does_not_repeat_the_drain_that_it_has_asked_for() {
    let site = Site::new();
    site.join(1);
    // After five seconds without news, the command rightly shows whatever it last saw.
    let said = wait_for("a drain without a pause", || {
        site.cli("resume n1 --wait");
        let started = Instant::now();
        let said = site.cli("drain n1 --reason DIMM --wait 2>&1");
        if started.elapsed() < Duration::from_secs(5) { Ok(said) } else { Err(said) }
    });
    assert!(said.ends_with("n1 is drained.") && !said.contains("DIMM"), "{said}");
}
