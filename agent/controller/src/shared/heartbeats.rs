//! Which hosts are alive, going by their Leases.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use sna_api::client::{KubeError, call_opt};
use sna_api::lease::{Lease, LeaseTracker};
use sna_api::names::{Component, host_object};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::shared::election::Leadership;
use crate::shared::watching;

const DEFAULT_LEASE_SECONDS: u64 = 90;

pub struct Heartbeats {
    api: Api<Lease>,
    state: Mutex<HeartbeatState>,
}

struct HeartbeatState {
    leases: LeaseTracker,
    leadership: watch::Receiver<Leadership>,
    /// An outage of the API server ends every term, and no host could renew its Lease during it.
    leading_since: Instant,
}

impl Heartbeats {
    pub fn new(client: &Client, leadership: watch::Receiver<Leadership>) -> Self {
        let state =
            HeartbeatState { leases: LeaseTracker::default(), leadership, leading_since: Instant::now() };
        Self { api: Api::default_namespaced(client.clone()), state: Mutex::new(state) }
    }

    pub async fn watch(&self) {
        let ours = watcher::Config::default().labels(&Component::Host.selector());
        let mut events = watching::events(self.api.clone(), ours).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(lease) | Event::InitApply(lease)) => self.record(&lease),
                Ok(Event::Delete(lease)) => _ = self.state().leases.by_name.remove(&lease.name_any()),
                Ok(Event::Init | Event::InitDone) => {}
                Err(error) => tracing::debug!(%error, "Cannot watch the hosts' Leases."),
            }
        }
    }

    /// Whether an agent has ever run under the host's present identity.
    pub async fn ever_renewed(&self, node: &str) -> Result<bool, KubeError> {
        let lease = call_opt(self.api.get(&host_object(node))).await?;
        Ok(lease.is_some_and(|lease| lease.spec.renew_time.is_some()))
    }

    /// How long the host's Lease still runs, or `None` for a silent host.
    pub async fn alive_for(&self, node: &str) -> Result<Option<Duration>, KubeError> {
        let name = host_object(node);
        // The silence could be our own watch's.
        if self.time_left(&name).is_none()
            && let Some(lease) = call_opt(self.api.get(&name)).await?
        {
            self.record(&lease);
        }
        Ok(self.time_left(&name))
    }

    fn state(&self) -> MutexGuard<'_, HeartbeatState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, lease: &Lease) {
        let duration = lease.spec.duration(DEFAULT_LEASE_SECONDS, 1..=3600);
        self.state().leases.observe(lease, duration, Instant::now());
    }

    fn time_left(&self, lease: &str) -> Option<Duration> {
        let mut state = self.state();
        if state.leadership.borrow_and_update().has_changed() {
            state.leading_since = Instant::now();
        }
        state.leases.by_name.get(lease)?.time_left(state.leading_since)
    }
}
