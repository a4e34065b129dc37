//! From a kernel line to DRAIN in Slurm, and the agent's memory under a flood.

use sna_tests::{Host, Lab, SlurmNode, wait_for};

use crate::probes::{AGENT, logged, memory, number};
use crate::{percentile, time, verdict};

const FAULTS: usize = 200;
const FLOOD: u32 = 800_000;
/// Less than one byte a line is no growth.
const FLAT_KIB: f64 = FLOOD as f64 / 1024.0;

fn xid(code: u32) -> String {
    format!("NVRM: Xid (PCI:0000:12:00): {code}, pid=4321, name=train, stand-in")
}

pub fn run() -> bool {
    let lab = Lab::fresh();
    let host = lab.host(1);
    lab.kube().sh("slurm-node-agent token create --nodeset cpu >/lab/tmp/token");
    host.write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/run/kmsg'");
    host.sh("mkfifo /run/kmsg; slurm-node-agent join --token-file /lab/tmp/token; srun hostname");
    latency(&lab, &host) & flood(&lab, &host)
}

/// Ends when the journal receives slurmctld's own line about the change. All hosts share a clock.
fn latency(lab: &Lab, host: &Host) -> bool {
    let mut written = Vec::new();
    for _ in 0..FAULTS {
        lab.wait_for_node("n1", "to be open", SlurmNode::is_available);
        // The pause keeps this benchmark's own polling off the two cores while the agent works.
        written.push(number(
            host,
            format!("at=$EPOCHREALTIME; echo '{}' >/run/kmsg; sleep 0.1; echo $at", xid(79)),
        ));
        lab.wait_for_node("n1", "to drain", |node| node.is("DRAIN"));
        host.sh("slurm-node-agent resume");
    }
    let mut drains = logged(&lab.ctl(), "slurmctld", "node n1 state set to DRAIN");
    drains.sort_by(|a, b| a.0.total_cmp(&b.0));
    let delay = |start: &f64| {
        (drains.iter().find(|(end, _)| end >= start).expect("slurmctld logs each drain").0 - start) * 1000.0
    };
    let samples: Vec<f64> = written.iter().map(delay).collect();
    let [median, p99, slowest] = [50, 99, 100].map(|percent| percentile(&samples, percent));
    let result = format!("p50 {median:.1} ms, p99 {p99:.1} ms, slowest {slowest:.1} ms, of {FAULTS}");
    verdict("kernel line to DRAIN in Slurm", &result, "p99 within 100 ms", p99 <= 100.0)
}

fn flood(lab: &Lab, host: &Host) -> bool {
    lab.wait_for_node("n1", "to be open", SlurmNode::is_available);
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
