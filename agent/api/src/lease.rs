//! Leases, and whether their holders are alive.
//!
//! A holder's clock may be wrong, so the time that it writes decides nothing. A program that watches
//! Leases times their changes itself, with [`LeaseTracker`]. A command that looks only once goes by the
//! API server's clock, with [`LeaseRenewal`].

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::api::coordination::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, ListParams, NotUsed, Object};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Held by the controller replica that leads whatever belongs to no Slurm cluster.
pub const NAMESPACE_LEASE: &str = "sna-leader";
/// The name of the Slinky Controller follows.
pub const CLUSTER_LEASE_PREFIX: &str = "sna-leader-";
/// The seconds between a host's heartbeats, unless its settings or the size of the fleet say otherwise.
pub const HEARTBEAT_SECONDS: u16 = 30;
pub const BEATS_PER_LEASE: u32 = 3;
const SLOWEST_HEARTBEAT: u16 = 480;
const FLEET_BEATS_A_SECOND: usize = 50;
/// A host can write any holder into its Lease.
const MAX_HOLDER_CHARS: usize = 128;

/// The heartbeat of a fleet, or `None` for the usual. It is slow to speed up again, since every host hears of a change.
pub fn fleet_heartbeat(hosts: usize, present: Option<u16>) -> Option<u16> {
    let needed_by = |hosts: usize| {
        let mut steps = (0..).map(|step| HEARTBEAT_SECONDS << step).take_while(|it| *it < SLOWEST_HEARTBEAT);
        steps
            .find(|seconds| hosts <= usize::from(*seconds) * FLEET_BEATS_A_SECOND)
            .unwrap_or(SLOWEST_HEARTBEAT)
    };
    let seconds = present.unwrap_or_default().clamp(needed_by(hosts), needed_by(hosts + hosts / 4));
    (seconds > HEARTBEAT_SECONDS).then_some(seconds)
}

/// Its times stay text: one that does not parse would end a watch for all.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = v1::Lease)]
pub struct Lease {
    #[serde(deserialize_with = "crate::lenient::PlainMetadata::deserialize")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaseSpec {
    pub holder_identity: Option<String>,
    pub lease_duration_seconds: Option<i32>,
    pub renew_time: Option<String>,
}

impl LeaseSpec {
    pub fn renewed_now(holder: Option<&str>, seconds: u64) -> Self {
        Self {
            holder_identity: holder.map(str::to_owned),
            lease_duration_seconds: seconds.try_into().ok(),
            renew_time: Some(format!("{:.6}", Timestamp::now())),
        }
    }

    /// The Lease's duration, kept within `limits`. All are in seconds.
    pub fn duration(&self, default: u64, limits: RangeInclusive<u64>) -> Duration {
        let seconds = self.lease_duration_seconds.map_or(default, |given| given.try_into().unwrap_or(0));
        Duration::from_secs(seconds.clamp(*limits.start(), *limits.end()))
    }
}

/// When each Lease last changed, by our own clock.
#[derive(Clone, Default)]
pub struct LeaseTracker {
    pub by_name: BTreeMap<String, ObservedLease>,
}

#[derive(Clone)]
pub struct ObservedLease {
    pub version: Option<String>,
    pub holder: Option<String>,
    pub changed: Instant,
    pub duration: Duration,
    /// It has changed since it was first seen, so it is not just left over.
    pub renewed: bool,
}

impl LeaseTracker {
    /// Returns whether the Lease is new or has changed.
    pub fn observe(&mut self, lease: &Lease, duration: Duration, now: Instant) -> bool {
        let (name, version) = (lease.name_any(), lease.resource_version());
        let old = self.by_name.get(&name);
        if old.is_some_and(|old| old.version == version) {
            return false;
        }
        let holder = lease.spec.holder_identity.as_ref().filter(|holder| !holder.is_empty());
        let holder = holder.map(|holder| holder.chars().take(MAX_HOLDER_CHARS).collect());
        self.by_name
            .insert(name, ObservedLease { version, holder, changed: now, duration, renewed: old.is_some() });
        true
    }
}

impl ObservedLease {
    pub fn is_live(&self, now: Instant) -> bool {
        now < self.changed + self.duration
    }

    /// How long it still runs, if it could not have been renewed before `reachable_since`.
    pub fn time_left(&self, reachable_since: Instant) -> Option<Duration> {
        self.duration.checked_sub(self.changed.max(reachable_since).elapsed())
    }
}

/// A Lease's last renewal, at the time that the API server recorded in its managedFields.
#[derive(Clone, Copy)]
pub struct LeaseRenewal {
    expires: i64,
    /// Seconds that the holder's clock was ahead of the API server's.
    pub skew: Option<i64>,
}

/// Unlike [`Lease`], this keeps the managedFields.
type LeaseWithFields = Object<LeaseSpec, NotUsed>;

impl LeaseRenewal {
    /// `None` if the Lease has never been renewed.
    pub async fn get(client: &Client, name: &str) -> kube::Result<Option<Self>> {
        Ok(Self::of(&Self::api(client).get(name).await?))
    }

    /// By Lease name, without those that have never been renewed.
    pub async fn list(client: &Client, params: &ListParams) -> kube::Result<HashMap<String, Self>> {
        let leases = Self::api(client).list(params).await?;
        Ok(leases.iter().filter_map(|lease| Some((lease.name_any(), Self::of(lease)?))).collect())
    }

    fn api(client: &Client) -> Api<LeaseWithFields> {
        Api::default_namespaced_with(client.clone(), &ApiResource::erase::<v1::Lease>(&()))
    }

    fn of(lease: &LeaseWithFields) -> Option<Self> {
        let claimed = lease.spec.renew_time.as_ref()?.parse::<Timestamp>().ok().map(Timestamp::as_second);
        let renewals = lease.managed_fields().iter().filter(|entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer("/f:spec/f:renewTime").is_some())
        });
        let stamped = renewals.filter_map(|entry| Some(entry.time.as_ref()?.0.as_second())).max();
        Some(Self {
            expires: stamped.or(claimed)? + i64::from(lease.spec.lease_duration_seconds.unwrap_or(0)),
            skew: claimed.zip(stamped).map(|(claimed, stamped)| claimed - stamped),
        })
    }

    pub fn is_live_at(self, server_time: i64) -> bool {
        server_time <= self.expires
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_heartbeat_slows_as_the_fleet_grows_and_does_not_flap() {
        let mut present = None;
        let paces = [0, 1500, 1501, 1499, 1201, 1200, 5000, 10_000, 50_000, 9].map(|hosts| {
            present = fleet_heartbeat(hosts, present);
            present.unwrap_or(HEARTBEAT_SECONDS)
        });
        assert_eq!(paces, [30, 30, 60, 60, 60, 30, 120, 240, 480, 30]);
    }

    #[test]
    fn the_holders_clock_decides_nothing() {
        let stamp = "2026-01-01T12:00:00Z";
        let written = stamp.parse::<Timestamp>().unwrap().as_second();
        for claimed in ["2026-01-01T09:00:00.000000Z", "2026-01-01T15:00:00.000000Z", "soon"] {
            let lease = json!({
                "metadata": {"managedFields": [{"time": stamp, "fieldsV1": {"f:spec": {"f:renewTime": {}}}}]},
                "spec": {"renewTime": claimed, "leaseDurationSeconds": 90},
            });
            let renewal = LeaseRenewal::of(&serde_json::from_value(lease).unwrap()).unwrap();
            assert_eq!([90, 91].map(|later| renewal.is_live_at(written + later)), [true, false], "{claimed}");
        }
    }
}
