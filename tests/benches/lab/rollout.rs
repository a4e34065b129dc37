//! How many core-hours a rolling reboot leaves idle under a full queue, against the last release.

use std::path::Path;
use std::time::{Duration, Instant};

use sna_tests::{Lab, wait_for, wait_for_within};

use crate::{not_run, verdict};

const HOSTS: usize = 8;
const CORES: usize = 8;
const JOBS: usize = 800;
/// The jobs' time limits in minutes, of which each runs for 60 to 90%.
const LIMITS: [u64; 8] = [1, 1, 1, 1, 2, 2, 4, 6];
/// Stands in for eight cores, for the agent and for slurmd.
const EIGHT_CORES: &str = "cd /sys/devices/system; mount -t tmpfs tmpfs cpu; mount -t tmpfs tmpfs node
    mkdir node/node0; echo 0-7 | tee cpu/{online,possible,present} node/node0/cpulist
    for cpu in {0..7}; do
        mkdir -p cpu/cpu$cpu/topology; cd cpu/cpu$cpu/topology
        echo $cpu >thread_siblings_list; echo 0-7 >core_siblings_list; cd -
    done";

pub fn run() -> bool {
    let measure = "idle core-hours of a rolling reboot";
    let released = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("released");
    let binary = released.join("slurm-node-agent");
    if !Path::exists(&binary) {
        return not_run(measure, "run `make released` first");
    }
    let (now, minutes) = idle_core_hours(&Lab::fresh());
    println!("       this build: {now:.2} core-hours in {minutes:.1} minutes");
    let (before, minutes_before) =
        idle_core_hours(&Lab::with_build(&binary, &released.join("slurm-node-agent.service")));
    let result = format!(
        "{now:.2} in {minutes:.1} minutes, {:.2} of the last release's {before:.2} in {minutes_before:.1} minutes",
        now / before
    );
    verdict(measure, &result, "at most half", now <= before / 2.0)
}

/// Also returns the rollout's minutes.
fn idle_core_hours(lab: &Lab) -> (f64, f64) {
    let [kube, ctl] = [lab.kube(), lab.ctl()].map(|host| host.within(Duration::from_secs(1800)));
    lab.set_slurm_conf(&[
        ("SchedulerParameters", "batch_sched_delay=0,bf_interval=3,bf_max_job_test=1000"),
        ("MinJobAge", "3600"),
    ]);
    kube.sh("slurm-node-agent token create --nodeset cpu >/lab/tmp/token
        kubectl patch hostpool slurm-worker-cpu --type merge -p '{\"spec\": {\"maxUnavailable\": 4}}'");
    for host in (1..=HOSTS).map(|number| lab.host(number)) {
        host.write("/etc/cores", EIGHT_CORES);
        host.write("/etc/default/slurmd", "HWLOC_SYNTHETIC='pack:1 core:8 pu:1'\n");
        host.write(
            "/etc/systemd/system/cores.service",
            "[Unit]\nBefore=slurm-node-agent.service\n[Service]\nType=oneshot\nExecStart=bash -e /etc/cores\n[Install]\nWantedBy=multi-user.target\n",
        );
        host.sh("systemctl enable --quiet --now cores; slurm-node-agent join --token-file /lab/tmp/token");
    }
    let mut random = fastrand::Rng::with_seed(1);
    let job = |_| {
        let limit = LIMITS[random.usize(..LIMITS.len())];
        format!(
            "sbatch -Q --mem 1 -t {limit} -D /tmp -o /dev/null --wrap 'sleep {}'\n",
            limit * random.u64(36..=54)
        )
    };
    ctl.write("/run/jobs", (0..JOBS).map(job).collect::<String>());
    ctl.sh("bash -e /run/jobs");
    let count = |state: &str| ctl.sh(format!("squeue -h -t {state} -o %i")).lines().count();
    wait_for("a full cluster", || {
        (count("running") == HOSTS * CORES).then_some(()).ok_or_else(|| ctl.sh("sinfo -Nl"))
    });
    // By then the first jobs have given way to a mix of all ages.
    wait_for_within(Duration::from_secs(300), "a steady state", || {
        std::thread::sleep(Duration::from_secs(2));
        (count("completed") >= HOSTS * CORES).then_some(()).ok_or_else(String::new)
    });

    let (mut reboot, started) =
        (kube.spawn(format!("slurm-node-agent reboot 'n[1-{HOSTS}]'")), Instant::now());
    let (mut idle, mut sampled) = (0.0, started);
    while reboot.is_running() {
        std::thread::sleep(Duration::from_secs(1));
        let free = HOSTS * CORES - count("running");
        idle += free as f64 * std::mem::replace(&mut sampled, Instant::now()).elapsed().as_secs_f64();
        lab.boot_hosts();
    }
    let (output, minutes) = (reboot.finish(), started.elapsed().as_secs_f64() / 60.0);
    assert!(output.success(), "{output}");
    assert!(count("pending") > 0, "the queue ran empty");
    assert_eq!(count("failed,node_fail,timeout,cancelled"), 0, "a job was lost");
    (idle / 3600.0, minutes)
}
