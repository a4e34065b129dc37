//! What an idle agent costs over ten minutes. Meanwhile another is drained and cut off, over and over.

use std::time::{Duration, Instant};

use sna_tests::{Host, Lab, requests_of_n1};

use crate::probes::{AGENT, CONTROLLER, cpu_seconds, logged, memory, sleeps};
use crate::swarm::{self, SWARM};
use crate::verdict;

const WINDOW: Duration = Duration::from_secs(600);
const RECONNECTS: usize = 100;
const CYCLES_EACH: usize = 100;
const AIM_KIB: f64 = 12e6 / 1024.0;
const SHARE_OF_SLURMD: f64 = 0.65;

const OWN_BINARY: &str =
    "cd /usr/bin; cp slurm-node-agent copy; umount -l slurm-node-agent; mv copy slurm-node-agent";

const ALL_CHECKS: &str = "host.kernel_log = '/run/kmsg'
[health]
mounts = ['/lab']
disks = [{path = '/'}]
units = ['dbus']
users = ['slurm']";

pub fn run() -> bool {
    let lab = swarm::lab();
    swarm::start(&lab, &lab.host(2), 1, Some(1));
    let host = lab.host(1);
    host.write("/etc/slurm-node-agent/config.toml", ALL_CHECKS);
    host.write("/etc/slurm-node-agent/checks.d/site", "#!/bin/sh\n");
    // As on a real host, no controller shares the agent's pages and keeps them from being reclaimed.
    host.sh(OWN_BINARY);
    host.sh("chmod +x /etc/slurm-node-agent/checks.d/site; mkfifo /run/kmsg
        slurm-node-agent join --token-file /lab/tmp/token; srun -w n1 hostname
        slurm-node-agent drain --reason once --wait; slurm-node-agent resume --wait; sleep 10");
    std::thread::scope(|scope| {
        let worn = scope.spawn(|| wear(&lab));
        idle(&lab, &host) & worn.join().unwrap()
    })
}

fn idle(lab: &Lab, host: &Host) -> bool {
    let usage = || [AGENT, "slurmd"].map(|unit| (cpu_seconds(host, unit), sleeps(host, unit)));
    let (earlier_requests, before, started) = (requests_of_n1(lab).len(), usage(), Instant::now());
    std::thread::sleep(WINDOW);
    let (after, seconds) = (usage(), started.elapsed().as_secs_f64());

    let [agent, slurmd] = [AGENT, "slurmd"].map(|unit| memory(host, unit, "VmRSS"));
    let own = memory(host, AGENT, "RssAnon");
    // A kernel that reclaims idle pages lowers both, so the peaks are compared as well.
    let [peak, slurmd_peak] = [AGENT, "slurmd"].map(|unit| memory(host, unit, "VmHWM"));
    let result = format!(
        "{agent} KiB, {own} of them not backed by a file, against slurmd's {slurmd} KiB; at their peaks {peak} and {slurmd_peak} KiB"
    );
    let small = verdict(
        "idle resident memory",
        &result,
        "at most 0.65 of it and 12 MB, and a lower peak",
        agent <= SHARE_OF_SLURMD * slurmd && peak < slurmd_peak && agent <= AIM_KIB,
    );

    let [(cpu, wakes), (slurmd_cpu, slurmd_wakes)] = [0, 1].map(|unit| {
        (100.0 * (after[unit].0 - before[unit].0) / seconds, (after[unit].1 - before[unit].1) / seconds)
    });
    let result = format!(
        "{cpu:.4}% of a core and {wakes:.2} wake-ups a second; slurmd {slurmd_cpu:.4}% and {slurmd_wakes:.2}"
    );
    let still = verdict("idle CPU", &result, "under 0.05% and 1", cpu < 0.05 && wakes < 1.0);

    let requests = requests_of_n1(lab).split_off(earlier_requests);
    assert!(!requests.is_empty(), "the audit log shows no request, not even a heartbeat");
    let to_slurm = requests.iter().filter(|request| request.is_for_slurm()).count();
    let writes = requests.iter().filter(|request| request.is_write() && !request.is_for_slurm()).count();
    let [writes, to_slurm, all] =
        [writes, to_slurm, requests.len()].map(|count| count as f64 * 60.0 / seconds);
    let result = format!(
        "{writes:.2} Kubernetes writes and {to_slurm:.2} Slurm requests a minute, {all:.2} requests in all; a kubelet writes 6"
    );
    small & still & verdict("idle load", &result, "at most 3 and 0.3", writes <= 3.0 && to_slurm <= 0.3)
}

fn wear(lab: &Lab) -> bool {
    let (kube, machine) = (lab.kube(), lab.host(2));
    let losses = || logged(&machine, "swarm", "Slurm and its jobs keep running").len();
    let round = |round: usize| {
        kube.sh(format!("{SWARM} cycle {CYCLES_EACH} s1"));
        machine.sh("nft 'table ip cut { chain out { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }; }'");
        sna_tests::wait_for("the loss of contact", || {
            (losses() > round).then_some(()).ok_or_else(String::new)
        });
        machine.sh("nft destroy table ip cut");
        let sample = [memory(&machine, "swarm", "RssAnon"), memory(&kube, CONTROLLER, "RssAnon")];
        if (round + 1).is_multiple_of(10) {
            println!(
                "       {} cycles: the agent and the controller have {sample:?} KiB",
                (round + 1) * CYCLES_EACH
            );
        }
        sample
    };
    let samples: Vec<[f64; 2]> = (0..RECONNECTS).map(round).collect();
    // The first tenth fills buffers and caches.
    let ([agent_early, controller_early], [agent, controller]) =
        (samples[RECONNECTS / 10 - 1], samples[RECONNECTS - 1]);
    let result = format!(
        "anonymous memory after a tenth and after all: the agent {agent_early} and {agent} KiB, the controller {controller_early} and {controller} KiB"
    );
    let flat = agent <= agent_early * 1.1 && controller <= controller_early * 1.1;
    verdict("10,000 drain cycles and 100 reconnects", &result, "within 10%", flat)
}
