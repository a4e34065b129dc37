//! The names of the election's Leases, and what has been seen of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::ResourceExt;
use sna_api::lease::{CLUSTER_LEASE_PREFIX, Lease, LeaseTracker, NAMESPACE_LEASE, ObservedLease};
use tokio::time::Instant;

pub const REPLICA_PREFIX: &str = "sna-replica-";
pub const LEASE_SECONDS: u64 = 12;
const MAX_LEASE_SECONDS: u64 = 300;

/// A label does not tell, since a host can put any label on its own Lease.
pub fn is_election_lease(name: &str) -> bool {
    name == NAMESPACE_LEASE || name.starts_with(CLUSTER_LEASE_PREFIX) || name.starts_with(REPLICA_PREFIX)
}

#[derive(Clone, Default)]
pub struct ElectionLeases {
    leases: LeaseTracker,
    /// Whether the first list has been read.
    pub complete: bool,
}

impl ElectionLeases {
    /// Returns whether anything changed.
    pub fn observe(&mut self, lease: &Lease, now: Instant) -> bool {
        // An edit cannot shorten a Lease, since its holder does not go by the field.
        let duration = lease.spec.duration(LEASE_SECONDS, LEASE_SECONDS..=MAX_LEASE_SECONDS);
        is_election_lease(&lease.name_any()) && self.leases.observe(lease, duration, now)
    }

    /// A leader may not know yet that its Lease was deleted. So the Lease stays, without a version, until it expires.
    pub fn observe_deletion(&mut self, name: &str, now: Instant) -> bool {
        let leases = &mut self.leases.by_name;
        leases.retain(|_, lease| lease.version.is_some() || lease.is_live(now));
        if name.starts_with(REPLICA_PREFIX) {
            return leases.remove(name).is_some();
        }
        let Some(lease) = leases.get_mut(name).filter(|lease| lease.version.is_some()) else { return false };
        (lease.version, lease.changed, lease.duration) = (None, now, Duration::from_secs(LEASE_SECONDS));
        true
    }

    pub fn get(&self, name: &str) -> Option<&ObservedLease> {
        self.leases.by_name.get(name)
    }

    /// Who may be acting under the Lease.
    pub fn holder(&self, name: &str, now: Instant) -> Option<&str> {
        self.get(name).filter(|lease| lease.is_live(now))?.holder.as_deref()
    }

    /// The replicas that are known to be alive, and when each last renewed its Lease.
    pub fn replicas(&self, now: Instant) -> BTreeMap<String, Instant> {
        let leases = self.leases.by_name.iter();
        leases
            .filter(|(name, lease)| name.starts_with(REPLICA_PREFIX) && lease.renewed && lease.is_live(now))
            .filter_map(|(_, lease)| Some((lease.holder.clone()?, lease.changed)))
            .collect()
    }

    /// Names and versions of the expired Leases that are not `in_use`.
    pub fn abandoned(&self, in_use: &BTreeSet<String>, now: Instant) -> Vec<(String, String)> {
        let leases = self.leases.by_name.iter();
        leases
            .filter(|(name, lease)| !in_use.contains(*name) && !lease.is_live(now))
            .filter_map(|(name, lease)| Some((name.clone(), lease.version.clone()?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Observer(ElectionLeases, Instant);

    impl Observer {
        fn new() -> Self {
            Self(ElectionLeases::default(), Instant::now())
        }

        fn at(&self, second: u64) -> Instant {
            self.1 + Duration::from_secs(second)
        }

        fn sees(&mut self, second: u64, name: &str, version: u8, holder: &str) -> bool {
            let spec = sna_api::lease::LeaseSpec::renewed_now(Some(holder), 1);
            let lease = serde_json::json!({"metadata": {"name": name, "resourceVersion": version.to_string()}, "spec": spec});
            self.0.observe(&serde_json::from_value(lease).unwrap(), self.at(second))
        }

        fn holder(&self, second: u64) -> Option<&str> {
            self.0.holder("sna-leader", self.at(second))
        }
    }

    #[test]
    fn a_lease_runs_from_its_last_change_even_if_shortened_or_deleted() {
        let mut observer = Observer::new();
        assert!(observer.sees(0, "sna-leader", 1, "a/1") && !observer.sees(5, "sna-leader", 1, "a/1"));
        assert_eq!((observer.holder(11), observer.holder(12)), (Some("a/1"), None));
        observer.sees(20, "sna-leader", 2, "a/1");
        observer.0.observe_deletion("sna-leader", observer.at(21));
        assert_eq!((observer.holder(32), observer.holder(33)), (Some("a/1"), None));
        observer.sees(22, "sna-leader", 3, "");
        assert_eq!(observer.holder(22), None);
    }

    #[test]
    fn a_replica_counts_from_its_first_renewal_until_it_expires() {
        let mut observer = Observer::new();
        observer.sees(0, "sna-replica-1", 1, "dead/1");
        observer.sees(0, "sna-replica-2", 2, "live/2");
        assert!(!observer.sees(0, "sna-host-n1", 4, "host/3"));
        observer.sees(2, "sna-replica-2", 5, "live/2");
        assert!(observer.0.replicas(observer.at(3)).keys().eq(["live/2"]));
        let abandoned = observer.0.abandoned(&BTreeSet::new(), observer.at(13));
        assert_eq!(abandoned, [("sna-replica-1".into(), "1".into())]);
        assert!(observer.0.replicas(observer.at(14)).is_empty());
    }
}
