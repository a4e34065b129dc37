//! Turns that are booked ahead, and reservations that lie ahead.

use sna_tests::wait_for;

use super::{Fleet, slow_heartbeat};
use crate::support::*;

fn three_hosts(spec: &str) -> Fleet {
    let site = labs::with_quick_backfill(&[]);
    site.set_pool(spec);
    (1..=3).for_each(|number| slow_heartbeat(&site.host(number)));
    Fleet { hosts: site.join_all([1, 2, 3]).into(), site }
}

fn wait_for_reservations(fleet: &Fleet, what: &str, test: impl Fn(&str) -> bool) -> String {
    wait_for(what, || {
        let listing = fleet.scontrol("--oneliner show reservation");
        if test(&listing) { Ok(listing) } else { Err(listing) }
    })
}

#[test]
fn a_rollout_takes_the_host_that_is_free_soonest_and_lets_it_run_short_jobs() {
    let fleet = three_hosts(r#"{"maxUnavailable": 1}"#);
    let [later, sooner] = ["n1", "n2"].map(|name| fleet.start_job(name));
    fleet.scontrol(&format!("update job {} TimeLimit=30", sooner.id()));
    ["n1", "n2"].into_iter().for_each(|name| fleet.wait_until_seen(name, "MIXED"));
    // In one edit, so that neither host asks first.
    fleet.set_pool(r#"{"rollout": {"paused": true}}"#);
    fleet.cli("reboot 'n[1-2]' --no-wait");
    for name in ["n1", "n2"] {
        fleet.wait_for_member(name, "to ask", |member| {
            member["status"]["agent"]["work"]["wants"][0] == "Reboot"
        });
    }
    fleet.set_pool(r#"{"rollout": {"paused": false}}"#);
    wait_for_reservations(&fleet, "the booking", |listing| {
        listing.contains(".turn.n2.") && !listing.contains(".turn.n1.")
    });
    assert_has(&fleet.cli("status n2"), &["takes only jobs that end before then"]);
    let long = fleet.submit_job("n2");
    fleet.ctl().sh("sbatch -Q -W -w n2 --mem 1 -t 20 -D /tmp -o /dev/null --wrap true");
    assert_eq!(long.state(), "PENDING");

    sooner.finish();
    fleet.hosts[1].wait_until_off();
    assert_eq!(long.state(), "PENDING");
    fleet.boot_hosts_until("the long job", || long.state() == "RUNNING");
    wait_for_reservations(&fleet, "the next booking", |listing| listing.contains(".turn.n1."));
    fleet.cli("reboot n1 --cancel");
    wait_for_reservations(&fleet, "no booking", |listing| !listing.contains(".turn."));
    [later, long].iter().for_each(|job| job.finish());

    let day = fleet.kube().sh("LC_ALL=C date -ud '3 days' +%a");
    fleet.set_pool(&format!(
        r#"{{"rollout": {{"rebootWindows": [{{"days": ["{day}"], "start": "01:00", "end": "02:00"}}]}}}}"#
    ));
    let patient = fleet.kube().spawn("slurm-node-agent reboot n3");
    wait_for_progress(&patient, "waiting for a reboot window");
    let mut urgent = fleet.kube().spawn("slurm-node-agent reboot n3 --urgent");
    fleet.boot_hosts_until("the urgent reboot", || !urgent.is_running());
    for command in [urgent, patient] {
        assert_has(&command.finish().stdout, &["n3 has rebooted"]);
    }
}

#[test]
fn records_change_and_hosts_leave_under_reservations_that_lie_ahead() {
    let fleet = three_hosts(r#"{"maxUnavailable": 3}"#);
    for (name, nodes, start) in [("all", "ALL", "now+7days"), ("some", "n[1-2]", "now+9days")] {
        fleet.scontrol(&format!(
            "create reservation={name} nodes={nodes} starttime={start} duration=60 users=root flags=maint"
        ));
    }
    fleet.cli("maintenance create power --all --start 'tomorrow 23:00' --duration 1h");
    let has_nodes = |wanted: [(&str, &str); 3]| {
        wait_for_reservations(&fleet, "whole reservations", |listing| {
            let is_whole = |(name, nodes)| {
                let mut own = listing.lines().filter(|line| line.contains(name)).peekable();
                own.peek().is_some() && own.all(|line| line.contains(&format!(" Nodes={nodes} ")))
            };
            wanted.into_iter().all(is_whole)
        })
    };

    // Only the maintenance is in its way, and it would start on any node that was open without it for a moment.
    let two_days = fleet.ctl().sh("sbatch --parsable --mem 1 -t 2-0 -D /tmp -o /dev/null --wrap true");
    let memory = fleet.node("n1").unwrap().real_memory;
    fleet.set_pool(r#"{"reserved": {"memoryMiB": 512}}"#);
    fleet.wait_for_pool_reason("ConfigApplied", "Applied");
    assert!(fleet.nodes().iter().all(|node| node.real_memory == memory - 512));
    let listing = has_nodes([("=all ", "n[1-3]"), ("=some ", "n[1-2]"), (".maintenance.power.", "n[1-3]")]);
    assert_has(&listing, &["ALL_NODES"]);
    ["n1", "n2", "n3"].into_iter().for_each(|name| fleet.runs_a_job(name));
    assert_has(&fleet.scontrol(&format!("show job {two_days}")), &["JobState=PENDING"]);

    fleet.cli("remove n2");
    fleet.assert_gone("n2");
    has_nodes([("=all ", "n[1,3]"), ("=some ", "n1"), (".maintenance.power.", "n[1,3]")]);
    wait_for("the maintenance to miss n2", || {
        let listing = fleet.cli("maintenance list");
        let misses_it = listing.contains("Scheduled") && listing.contains("runs jobs on: n2.");
        if misses_it { Ok(()) } else { Err(listing) }
    });

    fleet.cli("release-members");
    fleet.join(2);
    has_nodes([("=all ", "n[1-3]"), ("=some ", "n1"), (".maintenance.power.", "n[1-3]")]);
    fleet.runs_a_job("n2");
    assert_has(&fleet.scontrol(&format!("show job {two_days}")), &["JobState=PENDING"]);
    let log = fleet.host(2).sh("journalctl -u slurm-node-agent -o short-unix -g 'No hold is left' -qn 1");
    let reserved =
        fleet.ctl().sh(r"journalctl -u slurmctld -o short-unix -g 'Created .*power.*n\[1-3' -qn 1");
    assert!(reserved < log, "the node opened before it was reserved:\n{log}\n{reserved}");
    assert_error(
        &fleet.kube().try_sh("slurm-node-agent maintenance create n1 n2 --start now --duration 1h"),
        &["a member's name"],
    );
    fleet.cli("maintenance cancel power");
    wait_for_reservations(&fleet, "the cancellation", |listing| !listing.contains("power"));
}
