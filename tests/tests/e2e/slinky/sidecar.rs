//! The sidecar of the docs, in the operator's own worker pod.

use serde_json::Value;
use sna_tests::{SlurmNode, wait_for_within};

use super::release::{
    PATIENCE, POD_NODE, Release, UPGRADE, WORKER_POD, get, wait_for_output, wait_until_settled,
};
use crate::kubelet::documented;
use crate::support::POOL;

/// With this setting, a node opens by itself as soon as its new pod registers.
const EAGER: &str = "--set controller.extraConfMap.ReturnToService=2";

pub fn a_hold_outlives_the_pod(release: &Release) {
    let kube = release.kube();
    kube.sh(format!(
        "helm upgrade agent /lab/chart --reuse-values --take-ownership --set pools.{POOL}.sidecar.enabled=true"
    ));
    // The documented list of volumes replaces the lab's.
    let values =
        format!("{}        - {{name: jobs, hostPath: {{path: /lab/tmp}}}}\n", documented("nodesets:"));
    kube.write("/lab/tmp/sidecar.yaml", values);
    kube.sh(format!("helm {UPGRADE} -f /lab/tmp/sidecar.yaml {EAGER}"));
    wait_for_output(&release.ctl(), "scontrol show config | grep ReturnToService", "2");
    wait_for_phase(release, "Ready");
    wait_until_settled(release);
    release.await_node(POD_NODE, "to be open", SlurmNode::is_available);

    release.cli(&format!("drain {POD_NODE} --reason 'bad GPU' --wait"));
    let queued = release.submit_job(POD_NODE);
    for _ in 0..3 {
        let before = release.wait_for_reason(POD_NODE, "bad GPU");
        release.kubectl(&format!("delete pod {WORKER_POD}"));
        release.await_node(POD_NODE, "to be drained in its new pod", |node| {
            node.slurmd_start_time > before.slurmd_start_time
                && node.is("DRAIN")
                && node.reason.contains("bad GPU")
        });
        wait_until_settled(release);
        wait_for_phase(release, "Drained");
        release.assert_kept_waiting(&queued);
    }
    release.cli(&format!("resume {POD_NODE} --wait"));
    queued.wait_until_running();
    queued.finish();
}

pub fn a_held_pod_can_be_scaled_in(release: &Release) {
    let wait_until_gone = |group: &str, path: String| {
        wait_for_within(PATIENCE, &format!("{path} to go"), || {
            let object = get(release, group, &path);
            if object["code"] == 404 { Ok(()) } else { Err(object["status"].to_string()) }
        });
    };
    let job = release.start_job("n2");
    release.cli(&format!("drain {POD_NODE} --reason 'bad GPU' --wait"));
    release.kube().sh(format!("helm {UPGRADE} --set nodesets.cpu.replicas=0"));
    wait_until_gone("api/v1", format!("pods/{WORKER_POD}"));

    // The hold waits for the next pod of that name. Without it, nothing is left of the member.
    release.wait_until_reserved(POD_NODE);
    release.cli(&format!("resume {POD_NODE}"));
    wait_until_gone("apis/slurm-node-agent.io/v1alpha1", format!("nodesetmembers/{POD_NODE}"));
    release.wait_until_unreserved(POD_NODE);
    job.finish();
}

#[track_caller]
fn wait_for_phase(release: &Release, phase: &str) {
    wait_for_within(PATIENCE, &format!("the pod's member to be {phase}"), || {
        let status: Value = release.member(POD_NODE)["status"].clone();
        if status["phase"] == phase { Ok(()) } else { Err(status.to_string()) }
    });
}
