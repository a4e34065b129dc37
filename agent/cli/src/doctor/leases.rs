//! Who is alive, by the API server's clock, with which it stamps each write to a Lease.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, ListParams, NotUsed, Object};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use sna_api::client::KubeError;
use sna_api::names::{CONTROLLER_LEASE, host_object};
use sna_controller::{CLUSTER_LEASE_PREFIX, NAMESPACE_LEASE};
use sna_node::doctor::{Verdict, ask};

/// Times stay text: a host writes them, and one that does not parse would spoil the list.
type Lease = Object<Timing, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Timing {
    lease_duration_seconds: i64,
    renew_time: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Beat {
    pub alive: bool,
    /// Seconds that the holder's clock was ahead of the API server's.
    pub skew: Option<i64>,
}

pub struct Leases(HashMap<String, Beat>);

impl Leases {
    pub async fn read(client: &Client, now: i64) -> Result<Self, KubeError> {
        let resource = ApiResource::erase::<k8s_openapi::api::coordination::v1::Lease>(&());
        let api = Api::<Lease>::default_namespaced_with(client.clone(), &resource);
        let leases = ask(api.list(&ListParams::default())).await?;
        Ok(Self(leases.iter().filter_map(|lease| Some((lease.name_any(), beat(lease, now)?))).collect()))
    }

    /// `None` if the agent has never renewed it.
    pub fn of_host(&self, node: &str) -> Option<Beat> {
        self.0.get(&host_object(node)).copied()
    }

    pub fn controller(&self) -> Verdict {
        let fix = "see its Deployment and log in this namespace; jobs run without it, but no host can join or be removed";
        match self.0.get(CONTROLLER_LEASE) {
            Some(beat) if beat.alive => match self.leaderless_cluster() {
                Some(cluster) => {
                    Verdict::failed(format!("no replica leads the Slurm cluster {cluster}"), fix)
                }
                None => Verdict::ok("renews its Lease"),
            },
            Some(_) => Verdict::failed("the controller has stopped renewing its Lease", fix),
            None => Verdict::failed("no controller has run in this namespace", format!("check -n, or {fix}")),
        }
    }

    fn leaderless_cluster(&self) -> Option<&str> {
        // After a return to a release without elections, these Leases are only left over.
        self.0.get(NAMESPACE_LEASE).filter(|beat| beat.alive)?;
        let expired = self.0.iter().filter(|(_, beat)| !beat.alive);
        expired.filter_map(|(name, _)| name.strip_prefix(CLUSTER_LEASE_PREFIX)).min()
    }
}

fn beat(lease: &Lease, now: i64) -> Option<Beat> {
    let claimed = lease.spec.renew_time.as_ref()?.parse::<Timestamp>().ok().map(Timestamp::as_second);
    let renewals = lease.managed_fields().iter().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer("/f:spec/f:renewTime").is_some())
    });
    let stamped = renewals.filter_map(|entry| Some(entry.time.as_ref()?.0.as_second())).max();
    Some(Beat {
        alive: now - stamped.or(claimed)? <= lease.spec.lease_duration_seconds,
        skew: claimed.zip(stamped).map(|(claimed, stamped)| claimed - stamped),
    })
}
