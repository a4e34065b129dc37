//! Which hosts are alive, going by their Leases.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use sna_api::client::{KubeError, call_opt};
use sna_api::lease::{BEATS_PER_LEASE, HEARTBEAT_SECONDS, Lease, LeaseTracker};
use sna_api::names::{Component, PACED_ANNOTATION, host_object};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::shared::election::Leadership;
use crate::shared::watching;

const DEFAULT_LEASE_SECONDS: u64 = HEARTBEAT_SECONDS as u64 * BEATS_PER_LEASE as u64;
/// For a live agent to see that Slurm misses its node, which brings a beat at once.
const TO_ANSWER: Duration = Duration::from_secs(15);

pub struct Heartbeats {
    api: Api<Lease>,
    state: Mutex<HeartbeatState>,
}

struct HeartbeatState {
    leases: LeaseTracker,
    /// The Leases that are long only because the fleet is large.
    paced: HashSet<String>,
    leadership: watch::Receiver<Leadership>,
    /// An outage of the API server ends every term, and no host could renew its Lease during it.
    leading_since: Instant,
}

impl Heartbeats {
    pub fn new(client: &Client, leadership: watch::Receiver<Leadership>) -> Self {
        let state = HeartbeatState {
            leases: LeaseTracker::default(),
            paced: HashSet::new(),
            leadership,
            leading_since: Instant::now(),
        };
        Self { api: Api::default_namespaced(client.clone()), state: Mutex::new(state) }
    }

    pub async fn watch(&self) {
        let ours = watcher::Config::default().labels(&Component::Host.selector());
        let mut events = watching::events(self.api.clone(), ours).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(lease) | Event::InitApply(lease)) => self.record(&lease),
                Ok(Event::Delete(lease)) => {
                    let (mut state, name) = (self.state(), lease.name_any());
                    state.leases.by_name.remove(&name);
                    state.paced.remove(&name);
                }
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

    /// Slurm does not hear from the node, so its host gets no more time than it would in a small fleet.
    pub fn doubt(&self, node: &str) {
        let (mut state, name) = (self.state(), host_object(node));
        let since = state.leading_since;
        if state.paced.remove(&name)
            && let Some(lease) = state.leases.by_name.get_mut(&name)
        {
            let enough = lease.changed.max(since).elapsed() + TO_ANSWER;
            lease.duration = lease.duration.min(enough.max(Duration::from_secs(DEFAULT_LEASE_SECONDS)));
        }
    }

    fn state(&self) -> MutexGuard<'_, HeartbeatState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, lease: &Lease) {
        let duration = lease.spec.duration(DEFAULT_LEASE_SECONDS, 1..=3600);
        let mut state = self.state();
        if state.leases.observe(lease, duration, Instant::now()) {
            match lease.annotations().contains_key(PACED_ANNOTATION) {
                true => state.paced.insert(lease.name_any()),
                false => state.paced.remove(&lease.name_any()),
            };
        }
    }

    fn time_left(&self, lease: &str) -> Option<Duration> {
        let mut state = self.state();
        if state.leadership.borrow_and_update().has_changed() {
            state.leading_since = Instant::now();
        }
        state.leases.by_name.get(lease)?.time_left(state.leading_since)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_fleets_lease_runs_no_longer_than_the_usual_once_slurm_misses_the_node() {
        #[allow(deprecated, reason = "the product's own choice")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let leadership = watch::Sender::default();
        let heartbeats = Heartbeats::new(&client, leadership.subscribe());
        for (node, annotations) in
            [("early", PACED_ANNOTATION), ("late", PACED_ANNOTATION), ("fixed", "other")]
        {
            let metadata =
                json!({"name": host_object(node), "resourceVersion": "1", "annotations": {annotations: ""}});
            let lease = json!({"metadata": metadata, "spec": {"leaseDurationSeconds": 720}});
            heartbeats.record(&serde_json::from_value(lease).unwrap());
        }
        let left_in_doubt = |node| {
            heartbeats.doubt(node);
            heartbeats.time_left(&host_object(node)).map(|left| left.as_secs())
        };
        assert_eq!(left_in_doubt("early"), Some(90));
        advance(Duration::from_secs(200)).await;
        assert_eq!(["early", "late", "fixed"].map(left_in_doubt), [None, Some(15), Some(520)]);
        advance(Duration::from_secs(16)).await;
        assert_eq!(left_in_doubt("late"), None);
    }
}
