//! The disruption budget.

use super::grant::Work;
use super::host::FleetHost;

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

/// Never more than `limit` hosts hold a grant. Hosts that are down or drained count against the limit too.
/// One host may always get a grant, so that a dead host cannot block the rollout of a small pool.
pub fn grant_updates(hosts: &[FleetHost], limit: usize, gate: RolloutGate) -> Vec<GrantUpdate> {
    let mut grants = hosts.iter().filter(|host| host.granted.is_some()).count();
    let mut unavailable = hosts.iter().filter(|host| host.is_unavailable()).count();
    let mut queue: Vec<(&FleetHost, Vec<Work>)> = hosts
        .iter()
        .filter(|host| host.agent_alive)
        .filter_map(|host| Some((host, work_due(host, gate)?)))
        .collect();
    queue.sort_by_key(|(host, _)| (!host.idle, host.open, host.name.as_str()));
    let mut updates = Vec::new();
    for (host, work) in queue {
        if host.granted.is_none() {
            let costs = !host.is_unavailable();
            if grants >= limit || costs && unavailable >= limit && grants > 0 {
                continue;
            }
            grants += 1;
            unavailable += usize::from(costs);
        }
        updates.push(GrantUpdate { host: host.name.clone(), work });
    }
    updates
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
