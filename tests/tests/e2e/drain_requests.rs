//! Drains that are asked for with `kubectl apply`, and what the commands say while they wait.

use std::time::{Duration, Instant};

use sna_tests::wait_for;

use crate::support::*;

fn apply_to_n1(spec: &str, options: &str) -> String {
    let kind = "apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {name: n1}";
    format!("echo '{{{kind}, spec: {{nodeSet: {POOL}, {spec}}}}}' | kubectl apply {options} -f -")
}

fn requesters(site: &Site) -> String {
    site.kubectl("get nsm n1 -o 'go-template={{range $key, $_ := .spec.drain}}{{$key}} {{end}}'")
}

fn managers(site: &Site) -> String {
    site.kubectl("get nsm n1 --show-managed-fields -o 'jsonpath={.metadata.managedFields[*].manager}'")
}

#[test]
fn a_member_has_managed_fields_only_once_someone_applies_to_it() {
    let site = Site::new();
    site.join(1);
    let has_holds = || site.member("n1")["status"].get("holds").is_some();
    site.cli("drain n1 --reason command --wait");
    assert!(has_holds());
    site.cli("resume n1 --wait");
    assert_eq!((managers(&site), has_holds()), (String::new(), false));

    // As Flux would: what it no longer applies is removed.
    let apply = |spec| site.kube().sh(apply_to_n1(spec, "--server-side --field-manager git"));
    apply("drain: {git: {reason: applied}}");
    site.wait_for_phase("n1", "Drained");
    apply("");
    site.wait_for_phase("n1", "Ready");
    assert_has(&managers(&site), &["git"]);
    assert!(!has_holds());
}

#[test]
fn client_side_apply_lifts_only_the_drains_that_it_has_set() {
    let site = Site::new();
    site.join(1);
    let apply = |spec| site.kube().try_sh(apply_to_n1(spec, ""));
    site.cli("drain n1 --reason DIMM");
    assert_has(&apply("drain: null").stderr, &["someone else", "drain: {}"]);
    site.cli("resume n1");

    let from_git = "drain: {git: {reason: applied}}";
    assert!(apply(from_git).success() && apply("").success());
    assert_eq!(requesters(&site), "");

    assert!(apply(from_git).success());
    site.cli("drain n1 --reason DIMM");
    assert_has(&apply("").stderr, &["someone else", "drain: {}"]);
    assert_eq!(requesters(&site), "admin git");
    assert!(apply("drain: {}").success());
    assert_eq!(requesters(&site), "admin");
    site.cli("resume n1 --wait");
}

#[test]
fn a_move_to_server_side_apply_takes_nothing_that_others_have_written() {
    let site = Site::new();
    site.join(1);
    let apply = |spec, options| site.kube().try_sh(apply_to_n1(spec, options));
    assert!(apply("", "").success());
    site.cli("drain n1 --reason DIMM --wait");
    let written = || {
        let member = site.member("n1");
        (member["spec"].clone(), member["metadata"]["finalizers"].clone())
    };
    let before = written();

    site.kube().sh("systemctl stop sna-controller");
    assert!(apply("", "--server-side").success());
    assert_eq!(written(), before);
    // This stands in for Flux, which takes over that owner before each apply.
    let taken = site.kube().try_sh(
        r#"kubectl get nsm n1 --show-managed-fields -o json |
        jq '(.metadata.managedFields[] | select(.manager == "before-first-apply")) += {manager: "flux", operation: "Apply"}' |
        kubectl replace -f -"#,
    );
    assert_has(&taken.stderr, &["what others have written"]);

    site.restart_controller();
    wait_for("the owner's new name", || {
        let managers = managers(&site);
        if managers.contains("before-first-apply") { Err(managers) } else { Ok(()) }
    });
    for options in ["--server-side", "--server-side --field-manager flux"] {
        for spec in ["", "drain: {}", "drain: {git: {reason: applied}}", ""] {
            let applied = apply(spec, options);
            assert!(applied.success() && applied.stderr.is_empty(), "{}", applied.stderr);
        }
        assert_eq!(written(), before);
    }
    site.cli("resume n1 --wait");
}

#[test]
fn replace_lifts_a_drain_only_for_a_program_that_has_read_the_member() {
    let site = Site::new();
    site.join(1);
    site.cli("drain n1 --reason DIMM --wait");
    site.declare("n2", &format!("{{nodeSet: {POOL}, drain: {{admin: {{reason: new}}}}}}"));
    for (options, metadata) in [
        ("", "name: n1"),
        ("", "name: n1, finalizers: [slurm-node-agent.io/leave]"),
        ("", "name: n2"),
        ("--field-manager program", "name: n1"),
        ("--field-manager program", "name: n1, finalizers: [example.com/other]"),
    ] {
        let replace = apply_to_n1("", options).replace("kubectl apply", "kubectl replace");
        // The status may change between kubectl's read of the version and its write.
        let refusal = wait_for("the policy's refusal", || {
            let blind = site.kube().try_sh(replace.replace("name: n1", metadata));
            assert!(!blind.success(), "{options} {metadata}");
            if blind.stderr.contains("would lift its drains") { Ok(blind.stderr) } else { Err(blind.stderr) }
        });
        assert_has(&refusal, &["kubectl apply"]);
    }
    assert_eq!(requesters(&site), "admin");
    wait_for("an edited member to be accepted", || {
        let edited = site.kube().try_sh(
            "kubectl get nsm n1 -o json | jq 'del(.spec.drain)' | kubectl replace --field-manager program -f -",
        );
        if edited.success() { Ok(()) } else { Err(edited.stderr) }
    });
    site.wait_for_phase("n1", "Ready");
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
