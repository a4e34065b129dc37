//! A DaemonSet's host that stands by is lent to Kubernetes.

use sna_tests::wait_for;

use super::Cluster;
use super::daemonset::POD;
use crate::support::POOL;

const TAINT: &str = "slurm-node-agent.io/serves";

/// The chart's pool must have `lending`.
pub fn follows_standby(cluster: &Cluster) {
    let taints = || cluster.kubectl("get node n1 -o 'jsonpath={.spec.taints[*].key}'");
    let wait_for_taints =
        |keys: &str| wait_for(keys, || Some(taints()).filter(|found| found == keys).ok_or_else(taints));
    let (pod, job) = (cluster.ready_pod(POD), cluster.start_job("n1"));
    wait_for_taints(TAINT);
    cluster.kubectl("taint node n1 theirs:PreferNoSchedule");

    cluster.kubectl(&format!("scale hostpool {POOL} --replicas 0"));
    cluster.wait_for_phase("n1", "Draining");
    assert!(taints().contains(TAINT));
    job.finish();
    wait_for_taints("theirs");

    cluster.set_pool(r#"{"replicas": null}"#);
    cluster.wait_until_open("n1");
    assert!(taints().contains(TAINT));
    cluster.kubectl(&format!("delete pod {pod} --timeout 15s"));
    cluster.ready_pod(POD);
    cluster.set_pool(r#"{"lending": null}"#);
    wait_for_taints("theirs");
    cluster.kubectl("taint node n1 theirs-");
}
