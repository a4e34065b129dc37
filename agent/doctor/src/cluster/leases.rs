//! Whether the controller and the hosts renew their Leases.

use std::collections::HashMap;

use kube::Client;
use kube::api::ListParams;
use sna_api::client::KubeError;
use sna_api::lease::{CLUSTER_LEASE_PREFIX, LeaseRenewal, NAMESPACE_LEASE};
use sna_api::names::{CONTROLLER_LEASE, host_object};

use crate::{Verdict, ask};

pub struct Leases {
    renewals: HashMap<String, LeaseRenewal>,
    now: i64,
}

impl Leases {
    pub async fn read(client: &Client, now: i64) -> Result<Self, KubeError> {
        Ok(Self { renewals: ask(LeaseRenewal::list(client, &ListParams::default())).await?, now })
    }

    fn live(&self, name: &str) -> Option<LeaseRenewal> {
        self.renewals.get(name).copied().filter(|renewal| renewal.is_live_at(self.now))
    }

    /// `None` for a silent host.
    pub fn of_host(&self, node: &str) -> Option<LeaseRenewal> {
        self.live(&host_object(node))
    }

    pub fn controller(&self) -> Verdict {
        let fix = "check the controller's Deployment and log in this namespace. Jobs keep running without it, but no host can join or be removed";
        match self.renewals.get(CONTROLLER_LEASE) {
            Some(renewal) if renewal.is_live_at(self.now) => match self.leaderless_cluster() {
                Some(name) => Verdict::failed(format!("no replica leads the Slurm cluster {name}"), fix),
                None => Verdict::ok("renews its Lease"),
            },
            Some(_) => Verdict::failed("the controller has stopped renewing its Lease", fix),
            None => Verdict::failed("no controller has run in this namespace", format!("check -n, or {fix}")),
        }
    }

    fn leaderless_cluster(&self) -> Option<&str> {
        // While the whole controller restarts, no cluster is singled out. Its own Lease soon tells if it stays away.
        self.live(NAMESPACE_LEASE)?;
        let expired = self.renewals.iter().filter(|(_, renewal)| !renewal.is_live_at(self.now));
        expired.filter_map(|(name, _)| name.strip_prefix(CLUSTER_LEASE_PREFIX)).min()
    }
}
