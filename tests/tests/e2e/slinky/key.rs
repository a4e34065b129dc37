//! `rotate-key`.

use std::time::Duration;

use sna_tests::SlurmNode;

use super::release::{POD_NODE, Release, UPGRADE, wait_until_settled};

const DIGEST: &str = "sha256sum </etc/slurm/slurm.key";

pub fn one_command_changes_it_everywhere(release: &Release) {
    let kube = release.kube();
    let secret = || {
        kube.sh(
            r"kubectl get secret slurm-auth-slurm -o 'jsonpath={.data.slurm\.key}' | base64 -d | sha256sum",
        )
    };
    let old = secret();
    let jobs = [release.start_job("n2"), release.start_job(POD_NODE)];
    let switched_off = release.host(3);
    switched_off.poweroff();

    let mut rotation = kube.within(Duration::from_secs(900)).spawn("slurm-node-agent rotate-key");
    // It closes the nodes, and waits for their jobs.
    for name in ["n2", POD_NODE] {
        release.await_node(name, "to be closed", |node| node.is("DRAIN") || node.is("MAINTENANCE"));
    }
    let queued = release.submit_job("n2");
    release.assert_kept_waiting(&queued);
    assert!(rotation.is_running(), "{}", rotation.stderr());
    assert_eq!(secret(), old);
    jobs.iter().for_each(sna_tests::Job::release);
    let output = rotation.finish();
    assert!(output.success(), "{output}");
    eprintln!("{}\n{}", output.stderr, output.stdout);

    let new = secret();
    assert_ne!(new, old);
    let assert_pods_have_it = || {
        for pod in [
            "slurm-controller-0",
            "deployment/slurm-restapi",
            "slurm-worker-cpu-0",
            "deployment/slurm-login-lab",
        ] {
            assert_eq!(release.kubectl(&format!("exec {pod} -- sh -c '{DIGEST}'")), new, "in {pod}");
        }
    };
    assert_pods_have_it();
    queued.wait_until_running();
    jobs.iter().chain([&queued]).for_each(sna_tests::Job::finish);
    assert_eq!(release.host(2).sh(DIGEST), new);
    release.await_node(POD_NODE, "to be open", SlurmNode::is_available);

    switched_off.boot();
    release.wait_for_phase("n3", "Ready");
    release.await_node("n3", "to be open", SlurmNode::is_available);
    assert_eq!(switched_off.sh(DIGEST), new);
    super::hosts::share_a_job_with_a_pod(release);

    let job = release.start_job("n3");
    for helm in ["helm", "helm3"] {
        kube.sh(format!("{helm} {UPGRADE}"));
        wait_until_settled(release);
        assert_eq!(secret(), new, "after {helm}");
    }
    release.replace_every_pod();
    assert_pods_have_it();
    job.finish();
}
