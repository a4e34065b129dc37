//! One cgroup.conf reaches a systemd host, a slurmd as in Slinky's pods, and a container that the agent runs.

use sna_tests::SlurmNode;

use super::machine::{Machine, NAME};
use super::{cgroup_check, configure, configure_limits, run_job, wait_for_node};
use crate::support::*;

const ON_FAILURE: &str = "CgroupPlugin=cgroup/v2\nIgnoreSystemdOnFailure=yes\n";
/// Pods with a cgroup namespace of their own, and with the machine's.
const PODS: [(&str, &str); 2] = [("pod1", "10.77.0.101 own"), ("pod2", "10.77.0.102 shared")];
const CONTAINER: &str = "box";

#[test]
#[ignore = "make test-vm runs it"]
fn only_ignore_systemd_suits_hosts_pods_and_containers_together() {
    let site = &Site::new();
    configure_limits(site);
    let machine = &Machine::with_package(site);
    machine.sh(JOIN);
    start_pods(machine);
    start_container(machine);
    for node in [NAME, PODS[0].0, PODS[1].0, CONTAINER] {
        wait_for_node(site, node, "to be open", SlurmNode::is_available);
        assert_eq!(run_job(site, node).0, "1", "on {node}");
    }
    let offered = site.node(CONTAINER).unwrap().real_memory;
    assert!((512..=1024).contains(&offered), "a container of 1 GiB offers {offered} MiB");
    assert_has(&doctor_in_container(machine), &["ok: ", "limits jobs' cores"]);

    // slurmd has moved the container's processes, so its second start finds another tree than its first.
    let slurmd = machine.sh(in_container("pgrep -x slurmd"));
    machine.sh(in_container(&format!("kill {slurmd}")));
    machine.wait_for(in_container(&format!("pgrep -x slurmd | grep -vx {slurmd}; scontrol show slurmd")));
    assert_eq!(run_job(site, CONTAINER).0, "1");

    // Only a slurmd that has no cgroup for its jobs yet asks systemd for one.
    machine.sh("systemctl stop pod1 pod2");
    configure(site, ON_FAILURE, "");
    let has_fetched = "grep OnFailure /var/spool/slurmd/conf-cache/cgroup.conf";
    machine.wait_for(has_fetched);
    assert_has(
        &cgroup_check(&machine.try_sh("slurm-node-agent doctor -o json").stdout),
        &["warning: ", "worker pods"],
    );
    machine.wait_for(in_container(has_fetched));
    assert_has(&doctor_in_container(machine), &["failed: ", "set IgnoreSystemd=yes"]);
    start_pods(machine);
    for (pod, _) in PODS {
        machine.wait_for(format!(
            "journalctl -u {pod} | grep 'fatal: systemd scope for slurmstepd could not be set'; ! systemctl is-active {pod}"
        ));
    }
}

/// As in Slinky's image, slurmd is not the first process.
fn start_pods(machine: &Machine) {
    let script = "install -m 600 -o slurm /lab/slurm.key /etc/slurm/
        echo 10.77.0.2 slurm-controller.slurm slurm-controller-0.slurm-controller-internal.slurm >>/etc/hosts
        /usr/sbin/slurmd -D -Z --conf-server 10.77.0.2 --conf Features=cpu &
        wait $!";
    for (pod, settings) in PODS {
        machine.sh(format!("echo '{script}' >/lab/tmp/{pod}.sh; /lab/vm/container.sh {pod} {settings} bash -e /lab/tmp/{pod}.sh"));
    }
}

fn start_container(machine: &Machine) {
    machine.sh(format!(
        "/lab/vm/container.sh {CONTAINER} 10.77.0.103 own slurm-node-agent run --token-file /lab/tmp/token"
    ));
}

fn in_container(script: &str) -> String {
    format!("nsenter -a -t $(pgrep -P $(systemctl show {CONTAINER} -P MainPID)) bash -ec '{script}'")
}

fn doctor_in_container(machine: &Machine) -> String {
    cgroup_check(&machine.try_sh(in_container("slurm-node-agent doctor -o json")).stdout)
}
