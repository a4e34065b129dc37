//! The disruption budget.

use super::{Host, Work};

/// Keeps a HostPool's status far below the size that Kubernetes stores.
const MAX_GRANTS: usize = 1000;

/// `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Hosts(usize),
    Percent(usize),
}

impl Default for Allowance {
    fn default() -> Self {
        Self::Percent(10)
    }
}

impl Allowance {
    /// A percentage is of the hosts that serve, rounded down.
    pub fn limit(self, hosts: &[Host]) -> usize {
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
pub enum Gate {
    Open,
    /// Paused or halted: no further host begins a rollout.
    Shut,
}

/// A new grant, or all the work of one that has grown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allotment {
    pub host: String,
    pub work: Vec<Work>,
}

/// Never more than `limit` hosts hold a grant. Hosts that are out for other reasons use up the
/// budget too, but never its last place, so that one dead host cannot stall a small pool for good.
pub fn allot(hosts: &[Host], limit: usize, gate: Gate) -> Vec<Allotment> {
    let mut grants = hosts.iter().filter(|host| host.granted.is_some()).count();
    let mut unavailable = hosts.iter().filter(|host| host.is_unavailable()).count();
    let mut queue: Vec<(&Host, Vec<Work>)> =
        hosts.iter().filter(|host| host.listens).filter_map(|host| Some((host, due(host, gate)?))).collect();
    queue.sort_by_key(|(host, _)| (!host.idle, host.open, host.name.as_str()));
    let mut allotments = Vec::new();
    for (host, work) in queue {
        if host.granted.is_none() {
            let costs = !host.is_unavailable();
            if grants >= limit || costs && unavailable >= limit && grants > 0 {
                continue;
            }
            grants += 1;
            unavailable += usize::from(costs);
        }
        allotments.push(Allotment { host: host.name.clone(), work });
    }
    allotments
}

/// What the host's grant would allow, if that is more than it does.
fn due(host: &Host, gate: Gate) -> Option<Vec<Work>> {
    // A host that is out already may try anything that could bring it back.
    let unhindered = gate == Gate::Open || host.is_in_rollout();
    let held = host.granted.as_deref().unwrap_or_default();
    let asked = host.wants.iter().filter(|work| **work != Work::Other && unhindered);
    let mut work: Vec<Work> = asked.filter(|work| !held.contains(work)).copied().collect();
    if work.is_empty() {
        return None;
    }
    work.extend(held);
    work.sort();
    work.dedup();
    Some(work)
}
