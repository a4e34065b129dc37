//! Whether a host's agent is running. The controller marks silent hosts, but may be down itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use kube::Client;
use kube::api::ListParams;
use sna_api::client::{call, call_opt};
use sna_api::lease::LeaseRenewal;
use sna_api::names::{Component, host_object};
use sna_doctor::server_time;

/// For more hosts than this, one list is quicker than a request for each.
const MAX_SINGLE_REQUESTS: usize = 32;
const LIST_MAX_AGE: Duration = Duration::from_secs(30);

pub struct Liveness {
    client: Client,
    /// Seconds that the API server's clock is ahead of ours.
    clock_offset: i64,
    listed: HashMap<String, LeaseRenewal>,
    listed_at: Option<Instant>,
}

impl Liveness {
    pub async fn new(client: &Client) -> Self {
        let time = server_time(client).await.ok().flatten();
        let clock_offset = time.map_or(0, |time| time - sna_api::now().cast_signed());
        Self { client: client.clone(), clock_offset, listed: HashMap::new(), listed_at: None }
    }

    /// `awaited` is how many hosts may yet be asked about.
    pub async fn is_live(&mut self, node: &str, awaited: usize) -> anyhow::Result<bool> {
        if self.listed_at.is_none_or(|at| at.elapsed() > LIST_MAX_AGE) {
            self.listed = if awaited > MAX_SINGLE_REQUESTS { self.list().await } else { HashMap::new() };
            self.listed_at = Some(Instant::now());
        }
        let name = host_object(node);
        if self.listed.get(&name).is_some_and(|renewal| renewal.is_live_at(self.now())) {
            return Ok(true);
        }
        let renewal = match call_opt(LeaseRenewal::get(&self.client, &name)).await {
            Err(error) if matches!(error.code(), Some(401 | 403)) => {
                return Err(error).context("--wait has to read the host's Lease");
            }
            renewal => renewal.ok().flatten().flatten(),
        };
        Ok(renewal.is_some_and(|renewal| renewal.is_live_at(self.now())))
    }

    /// Empty without the right to list, which `--wait` does not need.
    async fn list(&self) -> HashMap<String, LeaseRenewal> {
        let hosts = ListParams::default().labels(&Component::Host.selector());
        call(LeaseRenewal::list(&self.client, &hosts)).await.unwrap_or_default()
    }

    fn now(&self) -> i64 {
        sna_api::now().cast_signed() + self.clock_offset
    }
}
