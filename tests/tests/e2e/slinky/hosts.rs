//! Bare hosts beside Slinky's pods.

use super::release::{POD_NODE, Release};
use crate::support::{CORE, JOIN, assert_has};

pub fn join(release: &Release) {
    for number in [2, 3] {
        let host = release.host(number);
        host.cable("leaf-a");
        host.write("/etc/slurm-node-agent/conf.d/10-often.toml", "health.interval_seconds = 1\n");
        host.sh(JOIN);
        assert_eq!(release.node(host.name()).unwrap().address, host.ip());
        release.runs_a_job(host.name());
    }
    release.cli("doctor");
}

pub fn share_a_job_with_a_pod(release: &Release) {
    let srun = format!("srun --mem 1 -w {POD_NODE},n3 hostname | sort");
    assert_eq!(release.in_login_pod(&srun), format!("{POD_NODE}\nn3"));
    assert_eq!(release.host(2).sh(&srun), format!("{POD_NODE}\nn3"));
}

/// As on EKS with an overlay, where the API server cannot reach pods.
pub fn work_without_the_service_proxy(release: &Release) {
    let kube = release.kube();
    // The operator, which also runs here, calls the Service's address.
    kube.sh("nft 'add table ip no-pods
        add chain ip no-pods output { type filter hook output priority 0; }
        add rule ip no-pods output ip daddr 10.244.0.0/16 tcp dport 6820 drop'");
    let proxy = kube.try_sh(format!(
        "curl -sS --max-time 3 --cacert /lab/ca.crt -H @/lab/admin.header \
         https://10.77.0.1:6443/{CORE}/services/slurm-restapi:slurmrestd/proxy/healthz"
    ));
    assert_has(&proxy.stderr, &["Operation timed out"]);

    release.host(4).sh(JOIN);
    release.runs_a_job("n4");
    release.cli("drain n4 --reason 'replace DIMM' --wait");
    release.wait_for_reason("n4", "replace DIMM");
    release.wait_for_member("n4", "to mirror the drain", |member| {
        member["status"]["slurm"]["state"].to_string().contains("DRAIN")
    });
    release.cli("resume n4 --wait");
    release.runs_a_job("n4");
    release.cli("remove n4");
    release.assert_gone("n4");
    kube.sh("nft delete table ip no-pods");
}
