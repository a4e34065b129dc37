//! What has been seen of the election's Leases, and when by our own clock. No time in a Lease is read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sna_api::names::CONTROLLER_LEASE;
use tokio::time::Instant;

use super::leases::{LEASE_SECONDS, REPLICA_PREFIX, is_elections};
use super::replica::SEPARATOR;

const LONGEST_LEASE_SECONDS: u64 = 300;
/// A controller that elects nothing renews its Lease every 10 s.
const UNELECTED_SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Sighting {
    /// `None` for a Lease that was deleted. Its holder may not know yet, so it still has to expire.
    pub version: Option<String>,
    pub holder: Option<String>,
    pub changed: Instant,
    pub expires: Instant,
    /// It changed while we looked, so it is not just left over.
    pub renewed: bool,
}

#[derive(Clone, Default)]
pub struct Sightings {
    pub leases: BTreeMap<String, Sighting>,
    /// Whether the first listing is in.
    pub complete: bool,
    unelected_seen: Option<Instant>,
}

impl Sightings {
    /// Returns whether that is news.
    pub fn saw(
        &mut self,
        name: &str,
        version: Option<String>,
        holder: Option<String>,
        seconds: u64,
        now: Instant,
    ) -> bool {
        let old = self.leases.get(name);
        if !is_elections(name) && name != CONTROLLER_LEASE || old.is_some_and(|old| old.version == version) {
            return false;
        }
        let holder = holder.filter(|holder| !holder.is_empty());
        if name == CONTROLLER_LEASE && holder.as_ref().is_some_and(|holder| !holder.contains(SEPARATOR)) {
            self.unelected_seen = Some(now);
        }
        // An edit cannot shorten it, since the holder does not go by the field.
        let expires = now + Duration::from_secs(seconds.clamp(LEASE_SECONDS, LONGEST_LEASE_SECONDS));
        let sighting = Sighting { version, holder, changed: now, expires, renewed: old.is_some() };
        self.leases.insert(name.to_owned(), sighting);
        true
    }

    pub fn saw_gone(&mut self, name: &str, now: Instant) -> bool {
        self.leases.retain(|_, seen| seen.version.is_some() || seen.expires > now);
        if name.starts_with(REPLICA_PREFIX) {
            return self.leases.remove(name).is_some();
        }
        let Some(seen) = self.leases.get_mut(name).filter(|seen| seen.version.is_some()) else {
            return false;
        };
        (seen.version, seen.expires) = (None, now + Duration::from_secs(LEASE_SECONDS));
        true
    }

    /// Who may be acting under the Lease.
    pub fn holder(&self, name: &str, now: Instant) -> Option<&str> {
        self.leases.get(name).filter(|seen| seen.expires > now)?.holder.as_deref()
    }

    /// The replicas that are known to be alive, and when each last showed it.
    pub fn replicas(&self, now: Instant) -> BTreeMap<String, Instant> {
        let replicas = self.leases.iter().filter(|(name, _)| name.starts_with(REPLICA_PREFIX));
        replicas
            .filter(|(_, seen)| seen.renewed && seen.expires > now)
            .filter_map(|(_, seen)| Some((seen.holder.clone()?, seen.changed)))
            .collect()
    }

    /// Names and versions of the expired Leases that are not `in_use`.
    pub fn litter(&self, in_use: &BTreeSet<String>, now: Instant) -> Vec<(String, String)> {
        let unused = self.leases.iter().filter(|(name, _)| is_elections(name) && !in_use.contains(*name));
        unused
            .filter(|(_, seen)| seen.expires <= now)
            .filter_map(|(name, seen)| Some((name.clone(), seen.version.clone()?)))
            .collect()
    }

    /// Whether a controller of a release without elections runs. It acts on everything.
    pub fn unelected_runs(&self, now: Instant) -> bool {
        self.unelected_seen.is_some_and(|seen| now < seen + UNELECTED_SILENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Observer(Sightings, Instant);

    impl Observer {
        fn new() -> Self {
            Self(Sightings::default(), Instant::now())
        }

        fn at(&self, second: u64) -> Instant {
            self.1 + Duration::from_secs(second)
        }

        fn sees(&mut self, second: u64, name: &str, version: u8, holder: &str) -> bool {
            self.0.saw(name, Some(version.to_string()), Some(holder.to_owned()), 1, self.at(second))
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
        observer.0.saw_gone("sna-leader", observer.at(21));
        assert_eq!((observer.holder(32), observer.holder(33)), (Some("a/1"), None));
        observer.sees(22, "sna-leader", 3, "");
        assert_eq!(observer.holder(22), None);
    }

    #[test]
    fn a_replica_counts_from_its_first_renewal_until_it_expires() {
        let mut observer = Observer::new();
        observer.sees(0, "sna-replica-1", 1, "dead/1");
        observer.sees(0, "sna-replica-2", 2, "live/2");
        observer.sees(0, "sna-controller", 3, "live/2");
        assert!(!observer.sees(0, "sna-host-n1", 4, "host/3"));
        observer.sees(2, "sna-replica-2", 5, "live/2");
        assert!(observer.0.replicas(observer.at(3)).keys().eq(["live/2"]));
        assert_eq!(
            observer.0.litter(&BTreeSet::new(), observer.at(13)),
            [("sna-replica-1".into(), "1".into())]
        );
        assert!(observer.0.replicas(observer.at(14)).is_empty());
    }

    #[test]
    fn a_controller_without_elections_is_waited_out() {
        let mut observer = Observer::new();
        observer.sees(0, "sna-controller", 1, "pod/1");
        assert!(!observer.0.unelected_runs(observer.at(0)));
        observer.sees(1, "sna-controller", 2, "pod");
        observer.sees(2, "sna-controller", 3, "pod/1");
        assert!(observer.0.unelected_runs(observer.at(15)) && !observer.0.unelected_runs(observer.at(16)));
    }
}
