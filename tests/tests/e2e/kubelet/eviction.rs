//! A reboot of a host that is also a Kubernetes Node.

use sna_tests::wait_for;

use super::Cluster;
use crate::support::{assert_error, wait_for_progress};

const WORKLOAD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: n1
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: lab:lab
      command: [/usr/bin/sleep, '600']
      volumeMounts: [{name: usr, mountPath: /usr, readOnly: true}]
  volumes: [{name: usr, hostPath: {path: /usr}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}";

pub fn is_allowed(cluster: &Cluster) {
    for right in ["patch nodes", "list pods -A", "create pods --subresource eviction -A"] {
        cluster.kubectl(&format!(
            "auth can-i {right} --as system:serviceaccount:slurm:slurm-node-agent-controller"
        ));
    }
}

/// The lab has one Node, so the controller runs outside it.
pub fn comes_before_a_reboot(cluster: &Cluster) {
    let host = cluster.host(1);
    let is_cordoned = || cluster.kubectl("get node n1 -o 'jsonpath={.spec.unschedulable}'") == "true";
    host.sh("slurm-node-agent resume");
    cluster.kubectl("annotate node n1 nodeset.slinky.slurm.net/node-cordon-reason-");
    cluster.restart_controller();
    assert_error(&cluster.kube().try_sh("slurm-node-agent reboot n1"), &["no HostPool", "token create"]);
    cluster.new_token("cpu");
    cluster.apply(WORKLOAD);
    cluster.ready_pod("app=web");

    let reboot = cluster.kube().spawn("slurm-node-agent reboot n1");
    wait_for_progress(&reboot, "slurm/web is kept by its disruption budget");
    assert!(is_cordoned() && !host.is_off());
    cluster.kubectl("delete pdb web");
    host.wait_until_off();
    assert_eq!(cluster.kubectl("get pod web --ignore-not-found"), "");
    host.boot();
    host.start_kubelet();
    let output = reboot.finish();
    assert!(output.success(), "{output}");
    wait_for("the uncordon", || (!is_cordoned()).then_some(()).ok_or_else(String::new));
    cluster.runs_a_job("n1");
}
