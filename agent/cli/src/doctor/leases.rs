//! Who is alive.

use std::collections::HashMap;

use kube::api::ListParams;
use kube::{Client, ResourceExt};
use sna_api::client::KubeError;
use sna_api::names::{CONTROLLER_LEASE, host_object};
use sna_controller::{CLUSTER_LEASE_PREFIX, NAMESPACE_LEASE};
use sna_doctor::{Verdict, ask};

use crate::beat::{self, Beat};

pub struct Leases {
    beats: HashMap<String, Beat>,
    now: i64,
}

impl Leases {
    pub async fn read(client: &Client, now: i64) -> Result<Self, KubeError> {
        let leases = ask(beat::leases(client).list(&ListParams::default())).await?;
        let beats = leases.iter().filter_map(|lease| Some((lease.name_any(), Beat::of(lease)?))).collect();
        Ok(Self { beats, now })
    }

    fn live(&self, name: &str) -> Option<Beat> {
        self.beats.get(name).copied().filter(|beat| beat.is_live_at(self.now))
    }

    /// `None` for a silent host.
    pub fn of_host(&self, node: &str) -> Option<Beat> {
        self.live(&host_object(node))
    }

    pub fn controller(&self) -> Verdict {
        let fix = "see its Deployment and log in this namespace; jobs run without it, but no host can join or be removed";
        match self.beats.get(CONTROLLER_LEASE) {
            Some(beat) if beat.is_live_at(self.now) => match self.leaderless_cluster() {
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
        self.live(NAMESPACE_LEASE)?;
        let expired = self.beats.iter().filter(|(_, beat)| !beat.is_live_at(self.now));
        expired.filter_map(|(name, _)| name.strip_prefix(CLUSTER_LEASE_PREFIX)).min()
    }
}
