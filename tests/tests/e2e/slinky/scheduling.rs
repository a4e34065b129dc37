//! Partitions and topology, which need no patch of Slinky's objects.

use std::time::{Duration, Instant};

use super::release::{POD_NODE, Release, wait_for_output, wait_until_settled};
use crate::support::{POOL, assert_has};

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
    let ctl = release.ctl();
    release.set_pool(r#"{"topology": {"clusterDefault": true}}"#);
    let reason = format!("kubectl get hostpool {POOL} -o jsonpath={{.status.topology}}");
    wait_for_output(&release.kube(), &reason, "InForce");
    wait_for_output(&ctl, "scontrol show topology", "leaf-a Level=0 LinkSpeed=0 Nodes=n[2-3]");

    // Slurm learns of a switch that no host is cabled to only from the file.
    let pods = wait_until_settled(release);
    release.set_pool(r#"{"topology": {"switches": {"spine-a": ["leaf-a"]}}}"#);
    let changed = Instant::now();
    wait_for_output(&ctl, "scontrol show topology", "SwitchName=spine-a");
    let took = changed.elapsed();
    eprintln!("a changed topology.yaml reached Slurm in {took:.1?}");
    assert_eq!(wait_until_settled(release), pods, "a pod was replaced");

    release.host(3).cable("leaf-b");
    wait_for_output(&ctl, "scontrol show topology", "leaf-b Level=0 LinkSpeed=0 Nodes=n3");
    release.runs_a_job("n3");
}

/// What the two steps above have left.
#[track_caller]
pub fn assert_in_force(release: &Release) {
    assert_has(&release.scontrol("show partition wide"), &["PriorityTier=3"]);
    assert_has(&release.scontrol("show topology"), &["SwitchName=spine-a", "SwitchName=leaf-b"]);
}
