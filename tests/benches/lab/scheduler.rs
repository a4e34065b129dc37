//! What closed nodes cost Slurm's scheduler: only drained, and each in a reservation as well.

use std::time::Duration;

use sna_tests::{Host, Lab, wait_for_within};

use crate::time;

const NODES: usize = 5000;
const CLOSED: usize = 1000;
const PENDING: usize = 300;
const BACKFILL_CYCLES: u64 = 3;
/// A backfill cycle may take as long as it needs. sdiag leaves its pauses out.
const SCHEDULING: &str = "sched_interval=1,bf_interval=2,bf_max_time=300,bf_continue";

/// These figures have no target, so it prints no verdict.
pub fn run() -> bool {
    let lab = Lab::bare();
    lab.set_slurm_conf(&[
        ("MaxNodeCount", "8192"),
        ("MessageTimeout", "60"),
        ("SchedulerParameters", SCHEDULING),
    ]);
    let ctl = lab.ctl().within(Duration::from_secs(600));
    // EXTERNAL nodes need no slurmd, and their jobs no script. Without an address, each would be looked up.
    ctl.sh(format!(
        "scontrol create nodename=s[1-{NODES}] state=external features=cpu cpus=8 realmemory=4096 \
         nodeaddr=$(yes 127.0.0.1 | head -n {NODES} | paste -sd,)"
    ));
    // One scontrol sends every request, so that its own start is not in the time.
    let for_each_closed =
        |command: &str| time(&ctl, &format!("seq {CLOSED} | sed 's/.*/{command}/' | scontrol")) / 1000.0;
    let drained_in = for_each_closed("update nodename=s& state=drain reason=closed");
    // The open nodes are busy, so backfill has to plan each job for later. It waits until all are in.
    ctl.sh(format!(
        "sbatch -Q --external --exclusive -N {} -t 120
        until [[ $(squeue -h -t running) ]]; do sleep 0.2; done
        scontrol update partitionname=cpu state=down
        for job in $(seq {PENDING}); do
            sbatch -Q --external --exclusive -N $((1 + job % 64)) -t $((10 + job % 7 * 30))
        done",
        NODES - CLOSED
    ));
    println!("       {NODES} nodes, {CLOSED} of them closed, and {PENDING} pending jobs");
    println!("       only drained, in {drained_in:.1} s: {}", cycles(&ctl));

    let reserved_in = for_each_closed(
        "create reservation reservationname=slurm-node-agent_s& nodes=s& users=root flags=maint,ignore_jobs \
         starttime=now duration=3650-00:00:00",
    );
    assert_eq!(ctl.sh("scontrol -o show reservations | grep -c MAINT"), CLOSED.to_string());
    println!("       reserved too, in {reserved_in:.1} s more: {}", cycles(&ctl));
    true
}

fn cycles(ctl: &Host) -> String {
    assert_eq!(ctl.sh("squeue -h -t pending | wc -l"), PENDING.to_string());
    // By then the nodes have their flags.
    ctl.sh("sleep 6; scontrol update partitionname=cpu state=up; sdiag --reset");
    let statistics = wait_for_within(Duration::from_secs(900), "the backfill cycles", || {
        // Backfill skips a cycle if nothing has changed. A change to the partition would cut one short.
        let reply = ctl.json("scontrol update jobid=2 comment=$RANDOM; sleep 2; sdiag --json");
        let statistics = reply["statistics"].clone();
        let cycles = statistics["bf_cycle_counter"].as_u64().unwrap();
        if cycles >= BACKFILL_CYCLES { Ok(statistics) } else { Err(cycles.to_string()) }
    });
    let [main, main_max, backfill, backfill_max] =
        ["schedule_cycle_mean", "schedule_cycle_max", "bf_cycle_mean", "bf_cycle_max"]
            .map(|field| statistics[field].as_f64().unwrap() / 1000.0);
    ctl.sh("scontrol update partitionname=cpu state=down");
    format!(
        "the main cycle takes {main:.1} ms on average and {main_max:.1} at most, of {}; \
         backfill {backfill:.0} ms and {backfill_max:.0}, of {} over {} jobs",
        statistics["schedule_cycle_total"], statistics["bf_cycle_counter"], statistics["bf_depth_mean"]
    )
}
