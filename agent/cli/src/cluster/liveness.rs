//! Whether an agent's word is fresh. The controller marks silent hosts, but may be down itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sna_api::client::{call, call_opt};
use sna_api::names::{Component, host_object};
use sna_doctor::server_time;

use crate::beat::{self, Beat, Lease};

/// For more hosts than this, one list is quicker than a request for each.
const FEW: usize = 32;
const LIST_LASTS: Duration = Duration::from_secs(30);

pub struct Liveness {
    api: Api<Lease>,
    /// Seconds that the API server's clock is ahead of ours.
    clock_offset: i64,
    listed: HashMap<String, Beat>,
    listed_at: Option<Instant>,
}

impl Liveness {
    pub async fn new(client: &Client) -> Self {
        let time = server_time(client).await.ok().flatten();
        let clock_offset = time.map_or(0, |time| time - sna_api::now().cast_signed());
        Self { api: beat::leases(client), clock_offset, listed: HashMap::new(), listed_at: None }
    }

    /// `awaited` is how many hosts may yet be asked about.
    pub async fn is_live(&mut self, node: &str, awaited: usize) -> anyhow::Result<bool> {
        if self.listed_at.is_none_or(|at| at.elapsed() > LIST_LASTS) {
            self.listed = if awaited > FEW { self.list().await } else { HashMap::new() };
            self.listed_at = Some(Instant::now());
        }
        let name = host_object(node);
        if self.listed.get(&name).is_some_and(|beat| beat.is_live_at(self.now())) {
            return Ok(true);
        }
        let lease = match call_opt(self.api.get(&name)).await {
            Err(error) if matches!(error.code(), Some(401 | 403)) => {
                return Err(error).context("--wait has to read the host's Lease");
            }
            lease => lease.ok().flatten(),
        };
        Ok(lease.as_ref().and_then(Beat::of).is_some_and(|beat| beat.is_live_at(self.now())))
    }

    /// Empty without the right to list, which `--wait` does not need.
    async fn list(&self) -> HashMap<String, Beat> {
        let leases = call(self.api.list(&ListParams::default().labels(&Component::Host.selector()))).await;
        leases.iter().flatten().filter_map(|lease| Some((lease.name_any(), Beat::of(lease)?))).collect()
    }

    fn now(&self) -> i64 {
        sna_api::now().cast_signed() + self.clock_offset
    }
}
