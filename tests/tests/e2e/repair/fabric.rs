//! Tests between hosts, with the real iperf3 over links that the kernel limits.

use std::time::Duration;

use crate::support::labs::with_quick_backfill;
use crate::support::*;

#[test]
fn the_one_throttled_link_among_eight_hosts_is_named() {
    let site = with_quick_backfill(&[]);
    let hosts = site.join_all([1, 2, 3, 4, 5, 6, 7, 8]);
    for host in &hosts {
        host.install_tools();
        // Without a limit, a link of the lab is as fast as the share of a core that it gets.
        let rate = if host.name() == "n6" { "24mbit" } else { "160mbit" };
        host.sh(format!("tc qdisc add dev eth0 root tbf rate {rate} burst 256k latency 50ms"));
    }
    let job = site.start_job("n3");
    let test = "slurm-node-agent test --fabric 'n[1-8]' --seconds 2 --tolerance 50";
    let command = hosts[0].within(Duration::from_secs(180)).spawn(test);
    sna_tests::wait_for("a pair to wait for the job", || {
        let waiting = site.ctl().sh("squeue -h -n sna-fabric -t PENDING -o %n");
        if waiting.contains('3') { Ok(()) } else { Err(command.stderr()) }
    });
    job.finish();
    let output = command.finish();
    assert_eq!(output.code, 1, "{output}");
    assert_has(&output.stdout, &["n6 is slow", "n[1-5,7-8] passed"]);
    assert!((1..=3).contains(&output.stderr.matches("Round ").count()), "{output}");
    println!("{output}");
}
