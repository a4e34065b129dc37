//! Ends the grants of hosts that are back, and hands out what the budget then allows.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use sna_api::rollout::Disruption;
use sna_api::{HostPool, NodeSetMember};
use sna_plan::fleet::{FleetHost, Grant, RolloutClock, RolloutGate, plan_rollout};
use sna_plan::{Seconds, UtcTime, one_line};

use super::hosts::{self, JobOutlook};

/// A pool's grants after one review.
#[derive(Default)]
pub struct GrantReview {
    /// By member.
    pub disruptions: BTreeMap<String, Disruption>,
    /// Members whose grant is over. It stays on record until they no longer show it.
    ending: BTreeSet<String>,
    /// The members that go next, each with the time of its turn.
    pub booked: BTreeMap<String, Seconds>,
    pub hosts: Vec<FleetHost>,
    pub limit: usize,
    /// The hosts that keep the rollout from going on, and what is wrong with each.
    pub halted_by: Vec<(String, String)>,
}

impl GrantReview {
    pub fn new(
        pool: &HostPool,
        members: &[&NodeSetMember],
        outlook: &JobOutlook,
        now: u64,
        mut new_id: impl FnMut() -> String,
    ) -> Self {
        let rollout = pool.spec.rollout.clone().unwrap_or_default();
        let return_timeout = rollout.return_timeout() + u64::from(rollout.min_ready_seconds.unwrap_or(0));
        let recorded = pool.status.iter().flat_map(|status| &status.fleet.disruptions);
        let recorded: BTreeMap<&String, &Disruption> =
            recorded.map(|disruption| (&disruption.member, disruption)).collect();
        let mut review = Self::default();
        for member in members {
            let name = member.name_any();
            // A pool that was deleted and made again has lost its record, but its hosts are still out.
            let adopted = || {
                Some(Disruption { member: name.clone(), grant: member.grant()?.clone(), away_since: None })
            };
            let current = recorded.get(&name).map(|found| (*found).clone()).or_else(adopted);
            let current =
                current.and_then(|disruption| review.follow(member, disruption, now, return_timeout));
            review.hosts.push(hosts::host(
                member,
                current.as_ref().map(|disruption| &disruption.grant),
                outlook,
                now,
            ));
            review.disruptions.extend(current.map(|disruption| (name, disruption)));
        }

        review.limit = pool.spec.allowance().limit(&review.hosts);
        let is_stopped = rollout.paused || !review.halted_by.is_empty();
        let gate = if is_stopped { RolloutGate::Closed } else { RolloutGate::Open };
        let clock = RolloutClock { now, return_timeout: rollout.return_timeout() };
        let plan = plan_rollout(&review.hosts, review.limit, gate, clock);
        review.booked = plan.booked;
        for update in plan.updates {
            let disruption = review.disruptions.entry(update.host.clone()).or_insert_with(|| Disruption {
                member: update.host,
                grant: Grant { id: new_id(), work: Vec::new() },
                away_since: None,
            });
            disruption.grant.work = update.work;
        }
        for host in &mut review.hosts {
            host.granted = review.disruptions.get(&host.name).map(|disruption| disruption.grant.work.clone());
        }
        review
    }

    /// A grant ends when its host is seen to be back, or when an administrator skips the host, and never by time.
    fn follow(
        &mut self,
        member: &NodeSetMember,
        mut disruption: Disruption,
        now: u64,
        return_timeout: u64,
    ) -> Option<Disruption> {
        let shown = member.grant().is_some_and(|grant| grant.id == disruption.grant.id);
        let back = hosts::has_given_back(member, &disruption.grant)
            && (!shown || hosts::slurm_shows_it_back(member));
        if back || hosts::is_skipped(member) {
            self.ending.insert(disruption.member.clone());
            return member.grant().map(|_| disruption);
        }
        let away = member.is_silent() || member.work().is_some_and(|work| work.away);
        disruption.away_since =
            away.then(|| disruption.away_since.take().unwrap_or_else(|| sna_api::format_time(now)));
        let since = disruption.away_since.as_ref();
        let overdue = since
            .filter(|since| sna_api::parse_time(since).is_some_and(|since| now > since + return_timeout));
        let failure =
            member.work().and_then(|work| work.failure.as_deref()).map(|failure| one_line(failure, 250));
        let cause =
            failure.or(overdue.map(|since| format!("it has not come back since it went down at {since}")));
        self.halted_by.extend(cause.map(|cause| (disruption.member.clone(), cause)));
        Some(disruption)
    }

    /// A booking outlasts the start of the turn until the agent has closed the node, so that no long job slips in.
    pub fn turn_of(&self, member: &NodeSetMember) -> Option<UtcTime> {
        let is_closing = self.grant_of(member).is_some() && member.phase() == sna_plan::Phase::Ready;
        self.booked.get(&member.name_any()).copied().or(member.turn_at().filter(|_| is_closing)).map(UtcTime)
    }

    /// What the member's `spec.assigned.grant` should be.
    pub fn grant_of(&self, member: &NodeSetMember) -> Option<&Grant> {
        let name = member.name_any();
        let disruption = self.disruptions.get(&name).filter(|_| !self.ending.contains(&name))?;
        Some(&disruption.grant)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: u64 = 1_800_000_000;

    fn member(name: &str, grant: Option<&str>, work: Value, state: &[&str]) -> NodeSetMember {
        let grant = grant.map(|id| json!({"id": id, "work": ["Reboot"]}));
        let slurm = json!({"record": "Found", "state": state, "reason": "slurm-node-agent: rebooting"});
        let status = json!({"agent": {"work": work}, "slurm": slurm});
        let spec = json!({"nodeSet": "cpu", "assigned": {"grant": grant}});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
    }

    /// Reviews `a`, whose grant is on record, beside `b`, which waits. Returns who holds one then.
    fn review(a: NodeSetMember, limit: u8, away_for: u64) -> (Vec<String>, Option<String>, bool) {
        let disruption = json!({"member": "a", "id": "g1", "work": ["Reboot"], "awaySince": sna_api::format_time(NOW - away_for)});
        let pool = json!({"metadata": {}, "spec": {"maxUnavailable": limit}, "status": {"disruptions": [disruption]}});
        let b = member("b", None, json!({"wants": ["Reboot"]}), &["IDLE"]);
        let review = GrantReview::new(
            &serde_json::from_value(pool).unwrap(),
            &[&a, &b],
            &JobOutlook::default(),
            NOW,
            || "new".to_owned(),
        );
        let told = review.grant_of(&a).map(|grant| grant.id.clone());
        (review.disruptions.into_keys().collect(), told, !review.halted_by.is_empty())
    }

    #[test]
    fn a_grant_is_withdrawn_from_its_member_before_its_place_is_given_away() {
        let (done, only_a, g1) = (json!({"finished": "g1"}), vec!["a".to_owned()], Some("g1".to_owned()));
        // Recorded, and its leader died before telling the host.
        let untold = member("a", None, json!({}), &["IDLE"]);
        assert_eq!(review(untold, 1, 0), (only_a.clone(), g1.clone(), false));
        let still_drained = member("a", Some("g1"), done.clone(), &["IDLE", "DRAIN"]);
        assert_eq!(review(still_drained, 1, 0), (only_a.clone(), g1, false));
        assert_eq!(review(member("a", Some("g1"), done.clone(), &["IDLE"]), 1, 0), (only_a, None, false));
        assert_eq!(review(member("a", None, done, &["IDLE"]), 1, 0), (vec!["b".to_owned()], None, false));
    }

    #[test]
    fn a_broken_or_overdue_host_halts_the_rollout_and_keeps_its_grant_until_it_is_skipped() {
        let away = || member("a", Some("g1"), json!({"away": true}), &["DOWN"]);
        let halted = (vec!["a".to_owned()], Some("g1".to_owned()), true);
        assert_eq!(review(away(), 2, 1800).0, ["a", "b"]);
        assert_eq!(review(away(), 2, 1801), halted);
        let broken = member("a", Some("g1"), json!({"failure": "no GPUs"}), &["IDLE", "DRAIN"]);
        assert_eq!(review(broken, 2, 0), halted);
        let mut skipped = away();
        skipped.spec.drain.insert(sna_api::rollout::SKIP.to_owned(), Default::default());
        assert_eq!(review(skipped, 2, 1801), (vec!["a".to_owned(), "b".to_owned()], None, false));
    }

    #[test]
    fn a_pool_that_lost_its_status_counts_the_grants_that_its_members_show() {
        let a = member("a", Some("g1"), json!({}), &["IDLE"]);
        let b = member("b", None, json!({"wants": ["Record"]}), &["IDLE"]);
        let review = GrantReview::new(
            &HostPool::new("cpu", Default::default()),
            &[&a, &b],
            &JobOutlook::default(),
            NOW,
            String::new,
        );
        assert_eq!(review.disruptions.into_keys().collect::<Vec<_>>(), ["a"]);
    }
}
