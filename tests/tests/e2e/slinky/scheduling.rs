//! Partitions and topology, which need no patch of Slinky's objects.

use std::time::{Duration, Instant};

use super::release::{POD_NODE, Release, wait_for_output, wait_until_settled};
use crate::support::{POOL, assert_has};

/// Only a client that has topology.yaml can show it.
const SHOW_TOPOLOGY: &str = "kubectl exec slurm-controller-0 -c slurmctld -- scontrol show topology";
const PARTITION: &str = "
apiVersion: slurm-node-agent.io/v1alpha1
kind: Partition
metadata: {name: wide}
spec:
  nodeSets: [cpu]
  options: {maxTime: '2-00:00:00'}";

pub fn a_partition_takes_jobs(release: &Release) {
    let started = Instant::now();
    release.apply(PARTITION);
    wait_until_ready(release);
    eprintln!("a new Partition was ready in {:.1?}", started.elapsed());
    let shown = release.scontrol("show partition wide");
    assert_has(&shown, &["MaxTime=2-00:00:00", POD_NODE, "n[2-3]"]);

    let job = release.submit_job_with("-p wide -w n3");
    job.wait_until_running();
    release.kubectl(r#"patch partition wide --type merge -p '{"spec": {"options": {"priorityTier": 3}}}'"#);
    wait_until_ready(release);
    release.replace_every_pod();
    assert_has(&release.scontrol("show partition wide"), &["PriorityTier=3"]);
    job.finish();
}

#[track_caller]
fn wait_until_ready(release: &Release) {
    release
        .kube()
        .within(Duration::from_secs(250))
        .sh("kubectl wait partition wide --for condition=Ready --timeout 4m");
    wait_until_settled(release);
}

pub fn topology_follows_the_cables(release: &Release) {
    let kube = release.kube();
    let pods = wait_until_settled(release);
    release.set_pool(r#"{"topology": {"clusterDefault": true}}"#);
    wait_for_output(&kube, SHOW_TOPOLOGY, "SwitchName=root");
    // Slinky's own way to place its pods.
    release.kubectl("annotate node n1 --overwrite topology.slinky.slurm.net/spec=tree:root:kubernetes");
    let status = format!("kubectl get hostpool {POOL} -o jsonpath={{.status.topology}}");
    wait_for_output(&kube, &status, "InForce");
    wait_for_output(&kube, SHOW_TOPOLOGY, "leaf-a Level=0 LinkSpeed=0 Nodes=n[2-3]");

    release.set_pool(r#"{"topology": {"switches": {"spine-a": ["leaf-a"]}}}"#);
    wait_for_output(&kube, "kubectl get configmap slurm-config-extra -o jsonpath={.data}", "spine-a");
    let written = Instant::now();
    // slurmctld sends its nodes the files that it has loaded.
    wait_for_output(&release.host(2), "cat /run/slurm/conf/topology.yaml", "spine-a");
    let took = written.elapsed();
    eprintln!("a changed topology.yaml reached Slurm in {took:.1?}");
    assert!(took < Duration::from_secs(40), "the file waited for the kubelet's own refresh");
    wait_for_output(&kube, SHOW_TOPOLOGY, "SwitchName=spine-a");
    assert_eq!(wait_until_settled(release), pods, "a pod was replaced");

    release.host(3).cable("leaf-b");
    wait_for_output(&kube, SHOW_TOPOLOGY, "leaf-b Level=0 LinkSpeed=0 Nodes=n3");
    super::hosts::share_a_job_with_a_pod(release);
}

/// What the two steps above have left.
#[track_caller]
pub fn assert_in_force(release: &Release) {
    assert_has(&release.scontrol("show partition wide"), &["PriorityTier=3"]);
    assert_has(&release.kube().sh(SHOW_TOPOLOGY), &["SwitchName=spine-a", "SwitchName=leaf-b"]);
}
