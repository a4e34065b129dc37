//! Times drains of n1 until the journal receives slurmctld's own line. All hosts share a clock.

use std::time::Duration;

use sna_tests::{Host, Lab, SlurmNode, wait_for_within};

use crate::probes::{logged, number};

pub const FAULTS: usize = 200;
/// Past a poll, so that an agent that follows no events misses the target and does not end the run.
const PATIENCE: Duration = Duration::from_secs(150);

fn wait_for_n1(lab: &Lab, what: &str, test: impl Fn(&SlurmNode) -> bool) {
    wait_for_within(PATIENCE, what, || lab.node("n1").filter(&test).ok_or_else(String::new));
}

/// The reservation goes last, and the node's flags may not show it.
pub fn wait_until_open(lab: &Lab) {
    wait_for_n1(lab, "n1 to be open", |node| {
        node.is_available() && !lab.ctl().sh("scontrol show reservations").contains("slurm-node-agent_n1")
    });
}

/// The milliseconds from the start of each `cause` on the host.
pub fn time_drains(lab: &Lab, host: &Host, cause: &str, cure: &str) -> Vec<f64> {
    let mut caused = Vec::new();
    for _ in 0..FAULTS {
        wait_until_open(lab);
        // The pause keeps this benchmark's own polling off the two cores while the agent works.
        caused.push(number(host, format!("at=$EPOCHREALTIME; {cause}; sleep 0.1; echo $at")));
        wait_for_n1(lab, "n1 to drain", |node| node.is("DRAIN"));
        host.sh(cure);
    }
    let mut drains = logged(&lab.ctl(), "slurmctld", "node n1 state set to DRAIN");
    drains.sort_by(|a, b| a.0.total_cmp(&b.0));
    let delay = |start: &f64| {
        (drains.iter().find(|(end, _)| end >= start).expect("slurmctld logs each drain").0 - start) * 1000.0
    };
    caused.iter().map(delay).collect()
}

/// The milliseconds from a column of `sna-swarm`'s rows of one kind to the line with each row's reason.
pub fn delays(asked: &str, done: &[(f64, String)], kind: &str, column: usize) -> Vec<f64> {
    let rows = asked.lines().filter(|line| line.starts_with(kind)).map(|line| line.split(' ').collect());
    let delay = |row: Vec<&str>| {
        let (time, _) = done.iter().find(|(_, line)| line.ends_with(row[0])).expect("each drain is logged");
        (time - row[column].parse::<f64>().unwrap()) * 1000.0
    };
    rows.map(delay).collect()
}
