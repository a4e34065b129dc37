//! Six hosts under a steady stream of jobs. Joining them takes a while, so the tests are long.

mod changes;
mod faults;
mod planning;
mod reboots;
mod scaling;
mod week;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use serde_json::Value;
use sna_tests::{Host, wait_for, wait_for_within};

use crate::support::*;

const NAMES: [&str; 6] = ["n1", "n2", "n3", "n4", "n5", "n6"];
const HOOKS: &str = "/etc/slurm-node-agent/hooks.d";
/// Keeps five jobs of a whole node each in the queue.
const STREAM: &str = "while sleep 0.4; do
    while (($(squeue -hn stream | wc -l) < 5)); do
        sbatch -Q -J stream --exclusive --mem 1 -t 5 -D /tmp -o /dev/null --wrap 'sleep 1' || break
    done
done";

struct Fleet {
    site: Site,
    hosts: Vec<Host>,
}

impl Deref for Fleet {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Fleet {
    fn new(spec: &str) -> Self {
        let site = Site::new();
        site.set_pool(spec);
        let hosts: Vec<Host> = (1..=NAMES.len()).map(|number| site.prepare(number)).collect();
        hosts.iter().for_each(slow_heartbeat);
        for join in hosts.iter().map(|host| host.spawn(JOIN)).collect::<Vec<_>>() {
            let output = join.finish();
            assert!(output.success(), "{output}");
        }
        Self { site, hosts }
    }

    fn start_jobs(&self) {
        self.ctl().write("/run/stream", STREAM);
        self.ctl().sh("systemd-run --quiet --unit stream -p RuntimeMaxSec=600 bash /run/stream");
        self.wait_for_jobs("running", 1);
    }

    /// Returns once the last of its jobs has ended.
    fn pause_jobs(&self) {
        self.ctl().sh(
            "systemctl kill --signal STOP stream; while squeue -hn stream | grep -q .; do sleep 0.2; done",
        );
    }

    fn continue_jobs(&self) {
        self.ctl().sh("systemctl kill --signal CONT stream");
    }

    #[track_caller]
    fn wait_for_jobs(&self, state: &str, count: usize) {
        wait_for(&format!("{count} of the stream's jobs to be {state}"), || {
            let jobs = self.ctl().sh(format!("squeue -h -t {state} -n stream"));
            if jobs.lines().count() >= count { Ok(()) } else { Err(jobs) }
        });
    }

    /// Ends the stream, and checks that each of its jobs ran once and completed.
    #[track_caller]
    fn assert_no_job_lost(&self) {
        self.wait_for_jobs("completed", 10);
        self.ctl().sh("systemctl stop stream");
        let jobs = wait_for("the stream's last jobs", || {
            let jobs = self.ctl().sh("squeue -h -t all -n stream -O State,RestartCnt,JobID");
            if ["PENDING", "RUNNING", "COMPLETING"].iter().any(|state| jobs.contains(state)) {
                Err(jobs)
            } else {
                Ok(jobs)
            }
        });
        for job in jobs.lines() {
            assert!(job.split_whitespace().take(2).eq(["COMPLETED", "0"]), "{job}");
        }
    }

    fn pool(&self) -> Value {
        self.kube().json(format!("kubectl get hostpool {POOL} -o json"))
    }

    /// Returns the message, once the condition has this reason for the pool's present spec.
    #[track_caller]
    fn wait_for_pool_reason(&self, kind: &str, reason: &str) -> String {
        self.wait_for_pool(kind, |pool, found| {
            found["reason"] == reason && found["observedGeneration"] == pool["metadata"]["generation"]
        })
    }

    /// Stands in for the firmware, which starts a host again after it has shut down to reboot.
    #[track_caller]
    fn boot_hosts_until(&self, what: &str, mut done: impl FnMut() -> bool) {
        wait_for_within(Duration::from_secs(150), what, || {
            self.boot_hosts();
            if done() { Ok(()) } else { Err(format!("{}\n{}", self.pool()["status"], self.cli("members"))) }
        });
    }

    fn mark_log(&self) {
        self.ctl()
            .sh("rm -f /run/mark; journalctl --sync; journalctl -n 1 --cursor-file /run/mark >/dev/null");
    }

    /// For a budget of 3, with an administrator's drain on n6.
    #[track_caller]
    fn assert_within_budget(&self) {
        let most = self.most_closed(&["n6"]);
        assert!((2..=3).contains(&most), "{most} nodes were closed at once");
    }

    /// The most nodes that were closed at once since [`Self::mark_log`], by slurmctld's own log.
    #[track_caller]
    fn most_closed(&self, at_first: &[&'static str]) -> usize {
        let log = self.ctl().sh("journalctl --sync; journalctl -u slurmctld -o cat --cursor-file /run/mark");
        let mut drained = BTreeSet::from_iter(at_first.iter().copied());
        let (mut reserved, mut most) = (drained.clone(), at_first.len());
        for line in log.lines() {
            let after = |start: &str| line.split_once(start).map(|(_, rest)| rest);
            let node = |start: &str| after(start).and_then(|rest| rest.split(' ').next());
            match after("update_node: node ").and_then(|rest| rest.split_once(" state set to ")) {
                Some((node, state)) if state.starts_with("DRAIN") || state.starts_with("DOWN") => {
                    drained.insert(node);
                }
                Some((node, _)) => drop(drained.remove(node)),
                None => {}
            }
            reserved.extend(node("Created reservation=slurm-node-agent_"));
            if let Some(node) = node("resv_delete complete for slurm-node-agent_") {
                reserved.remove(node);
            }
            most = most.max(drained.union(&reserved).count());
        }
        most
    }
}

/// Agents and their reboots share two cores, which a Lease of 3 s would take for silence.
fn slow_heartbeat(host: &Host) {
    host.write("/etc/slurm-node-agent/conf.d/01-fleet.toml", "kubernetes.heartbeat_seconds = 10")
}

/// Gives a host a hook that notes each of its runs in `/lab/tmp/hooks`, and then runs `script`.
fn set_hook(host: &Host, name: &str, script: &str) {
    let text = format!("#!/bin/sh\necho $SLURMD_NODENAME {name} >>/lab/tmp/hooks\n{script}\n");
    host.write("/run/hook", text);
    host.sh(format!("install -D /run/hook {HOOKS}/.new; mv {HOOKS}/.new {HOOKS}/{name}"));
}

/// Each host that has run the hook, once for each run.
fn hook_runs(site: &Site, name: &str) -> Vec<String> {
    let runs = site.ctl().sh(format!("touch /lab/tmp/hooks; sed -n 's/ {name}$//p' /lab/tmp/hooks | sort"));
    runs.lines().map(str::to_owned).collect()
}

#[test]
fn changes_roll_within_the_budget_and_around_a_foreign_drain() {
    let fleet = Fleet::new(r#"{"maxUnavailable": 3}"#);
    fleet.start_jobs();
    changes::a_feature_spreads_with_no_drain_and_an_invalid_edit_does_not(&fleet);
    fleet.scontrol("update nodename=n6 state=drain reason='bad cable'");
    changes::reserved_memory_rolls(&fleet);
    changes::slurmd_restarts_roll(&fleet);
    reboots::roll_across_a_failover(&fleet);
    assert_eq!(fleet.node("n6").unwrap().reason, "bad cable");
    fleet.assert_no_job_lost();
}

#[test]
fn keys_rotate_with_and_without_a_plan() {
    let fleet = Fleet::new(r#"{"maxUnavailable": 3}"#);
    fleet.start_jobs();
    changes::the_key_rotates_as_documented(&fleet);
    fleet.assert_no_job_lost();
    changes::hosts_return_after_an_unplanned_rotation(&fleet);
}

#[test]
fn bad_edits_and_scaling_cost_no_job() {
    let fleet = Fleet::new(r#"{"maxUnavailable": 2, "health": {"intervalSeconds": 1, "dampingSeconds": 0}}"#);
    fleet.start_jobs();
    faults::a_site_check_that_fails_everywhere_waits_for_no_budget(&fleet);
    faults::a_change_that_breaks_hosts_stops_at_the_first_batch(&fleet);
    scaling::from_six_to_two_and_back(&fleet);
    changes::a_member_moves_to_another_node_set(&fleet);
    fleet.assert_no_job_lost();
}
