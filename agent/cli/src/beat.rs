//! Reads a Lease by the API server's clock, with which that stamps each write. Its holder's may be wrong.

use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, NotUsed, Object};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

/// Times stay text: a host writes them, and one that does not parse would spoil a list.
pub type Lease = Object<Timing, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Timing {
    lease_duration_seconds: i32,
    renew_time: Option<String>,
}

pub fn leases(client: &Client) -> Api<Lease> {
    let resource = ApiResource::erase::<k8s_openapi::api::coordination::v1::Lease>(&());
    Api::default_namespaced_with(client.clone(), &resource)
}

#[derive(Clone, Copy)]
pub struct Beat {
    expires: i64,
    /// Seconds that the holder's clock was ahead of the API server's.
    pub skew: Option<i64>,
}

impl Beat {
    /// `None` if it has never been renewed.
    pub fn of(lease: &Lease) -> Option<Self> {
        let claimed = lease.spec.renew_time.as_ref()?.parse::<Timestamp>().ok().map(Timestamp::as_second);
        let renewals = lease.managed_fields().iter().filter(|entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer("/f:spec/f:renewTime").is_some())
        });
        let stamped = renewals.filter_map(|entry| Some(entry.time.as_ref()?.0.as_second())).max();
        Some(Self {
            expires: stamped.or(claimed)? + i64::from(lease.spec.lease_duration_seconds),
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
    fn the_holders_clock_decides_nothing() {
        let stamp = "2026-01-01T12:00:00Z";
        let written = stamp.parse::<Timestamp>().unwrap().as_second();
        for claimed in ["2026-01-01T09:00:00.000000Z", "2026-01-01T15:00:00.000000Z", "soon"] {
            let lease = json!({
                "metadata": {"managedFields": [{"time": stamp, "fieldsV1": {"f:spec": {"f:renewTime": {}}}}]},
                "spec": {"renewTime": claimed, "leaseDurationSeconds": 90},
            });
            let beat = Beat::of(&serde_json::from_value(lease).unwrap()).unwrap();
            assert_eq!([90, 91].map(|later| beat.is_live_at(written + later)), [true, false], "{claimed}");
        }
    }
}
