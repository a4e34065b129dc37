//! The DaemonSet, on a node that has slurmd and no agent.

use super::Cluster;
use crate::support::{assert_has, slurmd_pid, text, wait_for_progress};

pub const POD: &str = "app.kubernetes.io/component=node";
const GUARD: &str = "app.kubernetes.io/component=drain-guard";

const VALUES: &str = "
pools:
  slurm-worker-cpu:
    spec: {lending: {}}
    daemonSet: {enabled: true, nodeSelector: {kubernetes.io/hostname: n1}, waitForJobs: true}
    sidecar: {enabled: true}";

pub fn joins_its_node(cluster: &Cluster) {
    let host = cluster.host(1);
    host.sh("umount /usr/bin/slurm-node-agent
        rm /usr/bin/slurm-node-agent /usr/lib/systemd/system/slurm-node-agent.service");
    cluster.helm("install --wait", VALUES);
    cluster.wait_for_phase("n1", "Ready");
    assert_eq!(cluster.wait_until_open("n1").address, host.ip());
    host.sh("systemctl is-active slurm-node-agent slurmd; test -x /usr/local/bin/slurm-node-agent");

    let pod = cluster.ready_pod(POD);
    assert_has(&cluster.kubectl(&format!("exec {pod} -- slurm-node-agent on-host status")), &["n1", "Ready"]);

    let job = cluster.start_job("n1");
    let pids = "systemctl show -P MainPID slurm-node-agent slurmd";
    let before = host.sh(pids);
    cluster.kubectl(&format!("delete pod {pod} --timeout 15s"));
    assert_ne!(cluster.ready_pod(POD), pod);
    assert_eq!(host.sh(pids), before);
    job.finish();
}

pub fn follows_a_cordon(cluster: &Cluster) {
    cluster.kubectl("annotate node n1 nodeset.slinky.slurm.net/node-cordon-reason='new kernel'");
    cluster.kubectl("cordon n1");
    cluster.wait_for_reason("n1", "new kernel");
    let member = cluster.wait_for_phase("n1", "Drained");
    assert_eq!(text(&member["spec"]["drain"]["cordon"]["reason"]), "new kernel");
    cluster.kubectl("uncordon n1");
    cluster.wait_until_open("n1");
}

pub fn makes_kubectl_drain_wait(cluster: &Cluster) {
    assert_eq!(cluster.ready_pod(GUARD), "sna-guard-n1");
    let job = cluster.start_job("n1");
    // The lab's only Node also runs the controller, which has to stay.
    let mut drain = cluster.kube().spawn(
        "kubectl drain n1 --ignore-daemonsets --pod-selector 'app.kubernetes.io/component!=controller'",
    );
    wait_for_progress(&drain, "disruption budget");
    cluster.wait_for_phase("n1", "Draining");
    assert!(drain.is_running());
    assert_eq!(cluster.ready_pod(GUARD), "sna-guard-n1");
    job.finish();
    let output = drain.finish();
    assert!(output.success(), "{output}");
    cluster.wait_for_phase("n1", "Drained");

    cluster.kubectl("uncordon n1");
    cluster.wait_until_open("n1");
    cluster.ready_pod(GUARD);
    cluster.assert_controller_had_its_rights();
}

pub fn leaves_the_host_in_slurm(cluster: &Cluster) {
    let host = cluster.host(1);
    let (job, pid) = (cluster.start_job("n1"), slurmd_pid(&host));
    cluster.uninstall();
    job.finish();
    assert_eq!(slurmd_pid(&host), pid);
    cluster.wait_until_open("n1");

    // Its identity is its own, and outlives the DaemonSet's account.
    host.sh("slurm-node-agent drain --reason 'after the chart'");
    cluster.wait_for_phase("n1", "Drained");
}
