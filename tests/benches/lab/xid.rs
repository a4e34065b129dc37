//! From a kernel line to DRAIN in Slurm, and the agent's memory under a flood.

use sna_tests::{Host, Lab, wait_for};

use crate::faults::{self, FAULTS};
use crate::probes::{AGENT, logged, memory};
use crate::swarm::{self, SWARM};
use crate::{percentile, time, verdict};

const FLOOD: u32 = 800_000;
/// Less than one byte a line is no growth.
const FLAT_KIB: f64 = FLOOD as f64 / 1024.0;

fn xid(code: u32) -> String {
    format!("NVRM: Xid (PCI:0000:12:00): {code}, pid=4321, name=train, stand-in")
}

pub fn run() -> bool {
    let lab = swarm::lab();
    let host = lab.host(1);
    host.write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/run/kmsg'");
    host.sh("mkfifo /run/kmsg; slurm-node-agent join --token-file /lab/tmp/token; srun hostname");
    latency(&lab, &host) & flood(&lab, &host)
}

fn latency(lab: &Lab, host: &Host) -> bool {
    let samples =
        faults::time_drains(lab, host, &format!("echo '{}' >/run/kmsg", xid(79)), "slurm-node-agent resume");
    let baseline = bare_drain(lab);
    let [median, p99, slowest] = [50, 99, 100].map(|percent| percentile(&samples, percent));
    let result = format!(
        "p50 {median:.1} ms, p99 {p99:.1} ms, slowest {slowest:.1} ms, of {FAULTS}; p50 is {:.2} times \
         a bare GET and POST's {baseline:.1} ms",
        median / baseline
    );
    verdict("kernel line to DRAIN in Slurm", &result, "p99 within 100 ms", p99 <= 100.0)
}

/// The median, in milliseconds, on a node without an agent. It too ends at slurmctld's line.
fn bare_drain(lab: &Lab) -> f64 {
    lab.host(2).join_by_hand();
    let token = lab.ctl().sh("scontrol token username=slurm");
    let asked = lab.kube().sh(format!("{token} {SWARM} time-bare-drains {FAULTS} n2"));
    let done = logged(&lab.ctl(), "slurmctld", "reason set to");
    percentile(&faults::delays(&asked, &done, "bare", 1), 50)
}

fn flood(lab: &Lab, host: &Host) -> bool {
    faults::wait_until_open(lab);
    let before = memory(host, AGENT, "VmRSS");
    // Starts the peak afresh.
    host.sh("echo 5 >/proc/$(systemctl show slurm-node-agent -P MainPID)/clear_refs");
    let millis =
        time(host, &format!("{{ yes '{}' | head -n {FLOOD}; echo '{}'; }} >/run/kmsg", xid(79), xid(48)));
    wait_for("the last line", || {
        lab.node("n1").filter(|node| node.reason.contains("Xid 48")).ok_or_else(String::new)
    });
    let peak = memory(host, AGENT, "VmHWM");
    let result = format!("{before} KiB before, {peak} KiB at most, read in {millis:.0} ms");
    verdict("800,000 repeated Xid lines", &result, "under 1 byte a line", peak - before < FLAT_KIB)
}
