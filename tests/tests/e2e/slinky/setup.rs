//! `setup`, and upgrades of the release.

use sna_tests::{Lab, wait_for_within};

use super::release::{PATIENCE, POD_NODE, Release, UPGRADE, get, wait_for_output, wait_until_settled};
use crate::support::{assert_has, text};

/// What makes a load balancer private on GKE, AKS and EKS.
const PRIVATE: [&str; 3] = [
    r#""networking.gke.io/load-balancer-type":"Internal""#,
    r#""service.beta.kubernetes.io/azure-load-balancer-internal":"true""#,
    r#""service.beta.kubernetes.io/aws-load-balancer-scheme":"internal""#,
];

pub fn two_commands_prepare_a_stock_release(lab: &Lab) {
    let kube = lab.kube();
    let service = || get(lab, "api/v1", "services/slurm-controller");
    assert_eq!(service()["spec"]["type"], "ClusterIP");
    let job = lab.start_job(POD_NODE);

    kube.sh(format!("set -o pipefail; slurm-node-agent setup | helm {UPGRADE} -f -"));
    let address = wait_for_within(PATIENCE, "slurmctld's load balancer", || {
        let service = service();
        let address = text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]);
        if address.is_empty() { Err(service.to_string()) } else { Ok(address) }
    });
    assert_eq!(service()["spec"]["externalTrafficPolicy"], "Local");
    // It was private from its first moment.
    let given = kube.sh("grep '^slurm-controller ' /lab/slinky/load-balancers.log");
    assert_eq!(given.lines().count(), 1, "{given}");
    assert_has(&given, &PRIVATE);

    wait_until_settled(lab);
    wait_for_output(&lab.host(2), &format!("curl -fsS -m 5 http://{address}:6817/readyz"), "");
    assert_nothing_is_lacking(lab);
    job.finish();
}

#[track_caller]
fn assert_nothing_is_lacking(lab: &Lab) {
    let asked = lab.kube().sh("slurm-node-agent setup");
    assert!(asked.lines().all(|line| line.starts_with('#') || line == "{}"), "{asked}");
}

pub fn upgrades_change_nothing(release: &Release) {
    let state = || {
        let service = get(release, "api/v1", "services/slurm-controller");
        let files = ["slurm-config", "slurm-config-extra"]
            .map(|name| get(release, "api/v1", &format!("configmaps/{name}"))["data"].clone());
        (wait_until_settled(release), service["spec"].clone(), service["status"].clone(), files)
    };
    let job = release.start_job(POD_NODE);
    for helm in ["helm", "helm3", "helm"] {
        let before = state();
        release.kube().sh(format!("{helm} {UPGRADE}"));
        assert_eq!(state(), before, "after {helm}");
    }
    // Each also applies a real change, to the ConfigMap that holds topology.yaml and to slurm.conf.
    for (helm, jobs) in [("helm3", 20_003), ("helm", 20_004)] {
        release.kube().sh(format!(
            r"{helm} {UPGRADE} --set controller.extraConfMap.MaxJobCount={jobs} --set 'configFiles.mpi\.conf=# {helm}'"
        ));
        wait_for_output(&release.ctl(), "scontrol show config | grep MaxJobCount", &jobs.to_string());
        wait_until_settled(release);
        super::scheduling::assert_in_force(release);
    }
    assert_nothing_is_lacking(release);
    job.finish();
}
