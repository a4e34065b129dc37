//! The disruption budget.

use std::collections::BTreeMap;

use super::grant::Work;
use super::host::{FleetHost, JobsEnd};
use crate::Seconds;

/// Keeps a HostPool's status far below the size that Kubernetes stores.
const MAX_GRANTS: usize = 1000;

/// `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Hosts(usize),
    Percent(usize),
}

impl Default for MaxUnavailable {
    fn default() -> Self {
        Self::Percent(10)
    }
}

impl MaxUnavailable {
    /// A percentage is of the hosts that serve, rounded down.
    pub fn limit(self, hosts: &[FleetHost]) -> usize {
        let limit = match self {
            Self::Hosts(count) => count,
            Self::Percent(share) => {
                hosts.iter().filter(|host| !host.stands_by()).count() * share.min(100) / 100
            }
        };
        limit.clamp(1, MAX_GRANTS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutGate {
    Open,
    /// Paused or halted: no further host begins a rollout.
    Closed,
}

/// A new grant, or all the work of one that has grown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrantUpdate {
    pub host: String,
    pub work: Vec<Work>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RolloutClock {
    pub now: Seconds,
    /// How long a host may be away. A turn that is booked for sooner than that keeps its place free.
    pub return_timeout: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RolloutPlan {
    pub updates: Vec<GrantUpdate>,
    /// The hosts that go next, each with the time by which its jobs end. Until then it takes shorter jobs.
    pub booked: BTreeMap<String, Seconds>,
}

/// In the order in which they get a place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum QueueRank {
    BookedSoon,
    Idle,
    Busy,
}

struct QueuedHost<'a> {
    host: &'a FleetHost,
    work: Vec<Work>,
    /// It only ever moves forward, so that a job which slips in cannot put the turn off.
    free_at: Option<Seconds>,
    rank: QueueRank,
}

impl<'a> QueuedHost<'a> {
    fn new(host: &'a FleetHost, gate: RolloutGate, clock: RolloutClock) -> Option<Self> {
        let timing = host.timing;
        let booked = timing.booked.filter(|_| host.granted.is_none());
        // Without its booking, the host would take long jobs again until the next window.
        let keeps_booking = booked.is_some() && timing.awaits_window && gate == RolloutGate::Open;
        let work = work_due(host, gate).or(keeps_booking.then(Vec::new))?;
        let jobs_end = if let JobsEnd::At(at) = timing.jobs_end { Some(at) } else { None };
        let free_at = jobs_end.filter(|_| !work.is_empty()).into_iter().chain(booked).min();
        let is_soon = host.idle || free_at < Some(clock.now + clock.return_timeout);
        let rank = match (booked.is_some() && is_soon, host.idle) {
            (true, _) => QueueRank::BookedSoon,
            (_, true) => QueueRank::Idle,
            _ => QueueRank::Busy,
        };
        Some(Self { host, work, free_at, rank })
    }

    /// A booking has already cost idle time, so only a host that is free in half the time takes it over.
    fn wait(&self, now: Seconds) -> Seconds {
        let wait = self.free_at.map_or(Seconds::MAX, |at| at.saturating_sub(now));
        if self.host.timing.booked.is_some() { wait / 2 } else { wait }
    }

    /// `None` if the host is to drain at once.
    fn booking(&self, now: Seconds) -> Option<Seconds> {
        let backfills = self.host.timing.may_backfill && self.host.open && !self.host.idle;
        let waits = self.work.iter().any(|work| work.waits_for_jobs());
        self.free_at.filter(|at| self.work.is_empty() || backfills && waits && *at > now)
    }
}

/// Never more than `limit` hosts hold a grant, apart from those in maintenance. Hosts that are down or drained
/// count against the limit too. One host may always get a grant, so that a dead host cannot block the rollout
/// of a small pool.
pub fn plan_rollout(
    hosts: &[FleetHost],
    limit: usize,
    gate: RolloutGate,
    clock: RolloutClock,
) -> RolloutPlan {
    let mut places = hosts.iter().filter(|host| host.granted.is_some()).count();
    let mut unavailable = hosts.iter().filter(|host| host.is_unavailable()).count();
    let alive = hosts.iter().filter(|host| host.agent_alive);
    let mut queue: Vec<_> = alive.filter_map(|host| QueuedHost::new(host, gate, clock)).collect();
    queue.sort_by_key(|next| (next.rank, next.wait(clock.now), next.host.open, next.host.name.as_str()));
    let is_unread =
        |next: &QueuedHost| next.rank == QueueRank::Busy && next.host.timing.jobs_end == JobsEnd::Unread;
    let can_compare = !queue.iter().any(is_unread);
    let mut plan = RolloutPlan::default();
    for next in queue {
        let (host, timing) = (next.host, next.host.timing);
        let booking = next.booking(clock.now).filter(|_| host.granted.is_none() && !timing.in_maintenance);
        if host.granted.is_none() {
            let costs = !host.is_unavailable();
            let has_place = match timing.in_maintenance {
                true => places < MAX_GRANTS,
                false => places < limit && !(costs && unavailable >= limit && places > 0),
            };
            if !has_place {
                // It still serves, and whoever has its place will be back before its turn.
                let stays =
                    timing.booked.is_some() && next.rank == QueueRank::Busy && plan.booked.len() < limit;
                plan.booked.extend(booking.filter(|_| stays).map(|at| (host.name.clone(), at)));
                continue;
            }
            if next.rank == QueueRank::Busy && !can_compare && timing.booked.is_none() {
                continue;
            }
            places += 1;
            unavailable += usize::from(costs);
        }
        match booking {
            Some(at) => drop(plan.booked.insert(host.name.clone(), at)),
            None if next.work.is_empty() => {}
            None => plan.updates.push(GrantUpdate { host: host.name.clone(), work: next.work }),
        }
    }
    plan
}

/// What the host's grant would allow, if that is more than it does.
fn work_due(host: &FleetHost, gate: RolloutGate) -> Option<Vec<Work>> {
    // A host that is out already may try anything that could bring it back.
    if gate == RolloutGate::Closed && host.granted.is_none() {
        return None;
    }
    let held = host.granted.as_deref().unwrap_or_default();
    let is_new = |work: &Work| *work != Work::Other && !held.contains(work);
    let mut work: Vec<Work> = host.wants.iter().copied().filter(is_new).collect();
    if work.is_empty() {
        return None;
    }
    work.extend(held);
    work.sort();
    work.dedup();
    Some(work)
}
