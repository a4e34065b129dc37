//! Starts `sna-swarm`'s hosts on a worker.

use std::path::Path;
use std::time::{Duration, Instant};

use sna_tests::{Host, Lab};

use crate::probes::Metrics;

pub const SWARM: &str = "/lab/tmp/sna-swarm";
const JOIN_PATIENCE: Duration = Duration::from_secs(5400);

/// A fresh lab with a join token and the program.
pub fn lab() -> Lab {
    let lab = Lab::fresh();
    // Another release's binary has no `sna-swarm` beside it.
    let product =
        std::env::var("SNA_SWARM_BIN").or(std::env::var("SNA_BIN")).expect("SNA_BIN names the binary");
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(product).with_file_name("sna-swarm");
    lab.kube().write(SWARM, std::fs::read(built).expect("`make bench` builds sna-swarm"));
    lab.kube().sh(format!("chmod +x {SWARM}; slurm-node-agent token create --nodeset cpu >/lab/tmp/token"));
    lab
}

/// Returns once all are `Ready`. Slurm's EXTERNAL nodes need no slurmd, and drain as others do.
pub fn start(lab: &Lab, machine: &Host, hosts: usize, heartbeat_seconds: Option<u16>) {
    let heartbeat_seconds = heartbeat_seconds.map(|seconds| seconds.to_string()).unwrap_or_default();
    let kube = lab.kube();
    let others = in_phase(&kube, "Ready");
    kube.sh(r#"kubectl patch nodesets slurm-worker-cpu --type merge -p '{"spec": {"extraConf": "RealMemory=4096"}}'
        until kubectl get configmap sna-pool-slurm-worker-cpu -o yaml | grep -q 'MiB": 4096'; do sleep 0.1; done"#);
    // Without an InstanceId the hosts would go on trying to set one, which takes `scontrol`.
    lab.ctl().sh(format!(
        "scontrol create nodename=s[1-{hosts}] state=external features=cpu realmemory=4096 nodeaddr=$(
            yes {} | head -n {hosts} | paste -sd,)
        scontrol update nodename=s[1-{hosts}] instanceid=$(yes simulated | head -n {hosts} | paste -sd,)
        scontrol update nodename=s[1-{hosts}] state=drain reason='slurm-node-agent: joining'",
        machine.ip()
    ));
    // Overloaded hosts pile up threads, which must not take all the machine's process ids.
    let tasks = (hosts * 4 + 100).min(28_000);
    // A user has few inotify instances, on the whole machine. To the agent they are only a hint.
    machine.sh(format!(
        "systemd-run --quiet --unit swarm -p RuntimeMaxSec=2h -p TasksMax={tasks} -p SystemCallErrorNumber=ENOSYS \
            -p 'SystemCallFilter=~inotify_init1' {SWARM} hosts {hosts} /lab/tmp/token {heartbeat_seconds}"
    ));
    // Each look costs the cores that are being measured.
    let (deadline, pause) = (Instant::now() + JOIN_PATIENCE, Duration::from_millis(200.max(hosts as u64)));
    while in_phase(&kube, "Ready") < hosts + others {
        assert!(machine.try_sh("systemctl is-active swarm").success(), "the simulated hosts have ended");
        assert!(Instant::now() < deadline, "{hosts} hosts did not join in {JOIN_PATIENCE:?}");
        std::thread::sleep(pause);
    }
}

/// Making the lab fresh deletes objects one by one, which does not do for thousands of hosts.
pub fn wipe(lab: &Lab) {
    lab.host(1).sh("systemctl kill --signal=KILL swarm");
    lab.kube().sh("systemctl stop 'sna-*' kube-controller-manager kube-apiserver etcd; rm -r /var/lib/etcd/* /var/lib/lab");
}

pub fn in_phase(kube: &Host, phase: &str) -> usize {
    Metrics::of_controller(kube).sum(&["controller_members{", &format!("\"{phase}\"")]) as usize
}
