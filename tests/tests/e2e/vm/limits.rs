//! Jobs on a systemd host keep their limits, although systemd does not know of their cgroups.

use sna_tests::{Job, wait_for_within};

use super::machine::{Machine, NAME, PATIENCE};
use super::{SLINKY_DEFAULT, cgroup_check, configure, configure_limits, run_job, wait_for_node};
use crate::support::*;

const DOCTOR: &str = "slurm-node-agent doctor -o json";
/// With slurmd stopped, no unit asks systemd for the controllers that jobs use.
const RELOAD_WITHOUT_SLURMD: &str = "systemctl stop slurm-node-agent slurmd
    systemctl daemon-reload; systemctl reset-failed; systemctl daemon-reexec";
const START: &str = "systemctl start slurmd slurm-node-agent";

#[test]
#[ignore = "make test-vm runs it"]
fn a_job_keeps_its_limits_through_reloads_and_an_upgrade_and_then_the_host_reboots() {
    let site = &Site::new();
    configure(site, SLINKY_DEFAULT, "");
    let machine = &Machine::with_package(site);
    assert_eq!(machine.sh("stat -fc %T /sys/fs/cgroup"), "cgroup2fs");
    machine.sh(JOIN);
    let (cpus, cgroup) = run_job(site, NAME);
    assert!(cpus == "2" && cgroup.contains("slurmstepd.scope/"), "{cpus} CPUs in {cgroup}");
    assert_has(&cgroup_check(&machine.sh(DOCTOR)), &["ok: ", "no limits"]);

    configure_limits(site);
    machine.wait_for("grep task/cgroup /run/slurm/conf/slurm.conf; scontrol show slurmd");
    assert_has(&cgroup_check(&machine.sh(DOCTOR)), &["ok: ", "limits jobs' cores, memory, devices"]);
    let job = site.start_job(NAME);
    let greedy = submit_greedy_job(site);
    let pid = machine.wait_for("cat /lab/tmp/greedy.pid");
    let is_held = || assert_eq!(limits(machine, &pid), "1 CPU, 64 MiB");
    is_held();

    for command in [
        "systemctl daemon-reload",
        "systemctl reset-failed",
        "systemctl restart slurmd",
        RELOAD_WITHOUT_SLURMD,
        START,
    ] {
        eprintln!("vm: {command}");
        machine.sh(command);
        is_held();
    }
    upgrade(machine);
    is_held();

    machine.sh("touch /lab/tmp/greedy.go");
    wait_for_within(PATIENCE, "the kernel to end the greedy job", || {
        let record = site.scontrol(&format!("show job {greedy}"));
        if record.contains("JobState=OUT_OF_MEMORY") { Ok(()) } else { Err(record) }
    });
    assert_has(&machine.sh("dmesg"), &["Memory cgroup out of memory"]);
    assert_eq!(run_job(site, NAME).0, "1");

    reboot_after(site, machine, &job);
    // Before the first job of a boot, nothing keeps systemd from taking the controllers away.
    machine.sh(RELOAD_WITHOUT_SLURMD);
    machine.sh(START);
    assert_eq!(run_job(site, NAME).0, "1");
}

/// A job of 64 MiB that takes 256 MiB when it is told to.
fn submit_greedy_job(site: &Site) -> String {
    let script = "echo $$ >/lab/tmp/pid; mv /lab/tmp/pid /lab/tmp/greedy.pid
        until [ -e /lab/tmp/greedy.go ]; do sleep 1; done
        dd if=/dev/zero of=/dev/null bs=256M count=1";
    site.ctl()
        .sh(format!("sbatch --parsable -w {NAME} -c 1 --mem 64 -t 60 -D /tmp -o /dev/null --wrap '{script}'"))
}

/// What a process gets that enters the cgroup of `pid` and asks for every CPU.
/// A new job step would not do, since Slurm sets the limits anew for it.
fn limits(machine: &Machine, pid: &str) -> String {
    machine.sh(format!(
        r#"cd "/sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)"
        echo $$ >cgroup.procs
        taskset -pc 0-1 $$ >/dev/null
        echo "$(nproc) CPU, $(($(cat {{.,..,../..,../../..}}/memory.max | grep -v max | sort -n | head -n 1) >> 20)) MiB""#
    ))
}

fn upgrade(machine: &Machine) {
    let pids =
        || ["slurmd", "slurm-node-agent"].map(|unit| machine.sh(format!("systemctl show {unit} -P MainPID")));
    let [slurmd, agent] = pids();
    machine.sh("dpkg --install /lab/tmp/2.deb");
    machine.wait_for("slurm-node-agent status -o json | grep '\"phase\": *\"Ready\"'");
    let [slurmd_now, agent_now] = pids();
    assert_eq!(slurmd_now, slurmd);
    assert!(agent_now != agent && agent_now != "0", "the agent was not restarted");
}

fn reboot_after(site: &Site, machine: &Machine, job: &Job) {
    let boot_id = || machine.sh("cat /proc/sys/kernel/random/boot_id");
    let before = boot_id();
    let reboot = site.kube().within(PATIENCE * 2).spawn(format!("slurm-node-agent reboot {NAME}"));
    wait_for_progress(&reboot, &format!("waiting for job {}", job.id()));
    assert_eq!(boot_id(), before);
    job.finish();
    let output = reboot.finish();
    assert!(output.success(), "{output}");
    assert_ne!(boot_id(), before);
    wait_for_node(site, NAME, "to be open", |node| node.is_available());
}
