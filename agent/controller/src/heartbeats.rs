//! Which hosts are alive. Silence is timed by our clock, so a host's wrong clock cannot fake it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::watcher;
use sna_api::client::{KubeError, call_opt};
use sna_api::lease::Lease;
use sna_api::names::{Component, host_object};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::context::ControllerContext;
use crate::election::Leadership;
use crate::watching;

const DEFAULT_LEASE_SECONDS: i32 = 90;

/// Whether an agent has ever run under the host's present identity.
pub async fn ever_renewed(context: &ControllerContext, node: &str) -> Result<bool, KubeError> {
    Ok(call_opt(context.api::<Lease>().get(&host_object(node)))
        .await?
        .is_some_and(|lease| lease.spec.renew_time.is_some()))
}

pub struct Heartbeats(Mutex<Beats>);

struct Beats {
    by_lease: HashMap<String, Beat>,
    leadership: watch::Receiver<Leadership>,
    /// An outage of the API server ends every term, and no host could beat during it.
    leading_since: Instant,
}

struct Beat {
    version: Option<String>,
    seen: Instant,
    lasts: Duration,
}

impl Heartbeats {
    pub fn new(leadership: watch::Receiver<Leadership>) -> Self {
        Self(Mutex::new(Beats { by_lease: HashMap::new(), leadership, leading_since: Instant::now() }))
    }

    fn beats(&self) -> MutexGuard<'_, Beats> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, lease: &Lease) {
        let seconds = lease.spec.lease_duration_seconds.unwrap_or(DEFAULT_LEASE_SECONDS);
        let lasts = Duration::from_secs(seconds.clamp(1, 3600).unsigned_abs().into());
        let beats = &mut self.beats().by_lease;
        if beats.get(&lease.name_any()).is_none_or(|beat| beat.version != lease.metadata.resource_version) {
            beats.insert(
                lease.name_any(),
                Beat { version: lease.resource_version(), seen: Instant::now(), lasts },
            );
        }
    }

    fn remaining(&self, lease: &str) -> Option<Duration> {
        let mut beats = self.beats();
        if beats.leadership.borrow_and_update().has_changed() {
            beats.leading_since = Instant::now();
        }
        let beat = beats.by_lease.get(lease)?;
        beat.lasts.checked_sub(beat.seen.max(beats.leading_since).elapsed())
    }
}

/// How long the host's Lease still runs, or `None` for a silent host.
pub async fn alive_for(context: &ControllerContext, node: &str) -> Result<Option<Duration>, KubeError> {
    let name = host_object(node);
    if context.heartbeats.remaining(&name).is_none() {
        // The silence could be our own watch's.
        if let Some(lease) = call_opt(context.api::<Lease>().get(&name)).await? {
            context.heartbeats.record(&lease);
        }
    }
    Ok(context.heartbeats.remaining(&name))
}

pub async fn run(context: &ControllerContext) {
    let ours = watcher::Config::default().labels(&Component::Host.selector());
    let mut events = watching::events(context.api::<Lease>(), ours).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(lease) | watcher::Event::InitApply(lease)) => {
                context.heartbeats.record(&lease)
            }
            Ok(watcher::Event::Delete(lease)) => {
                drop(context.heartbeats.beats().by_lease.remove(&lease.name_any()))
            }
            Ok(watcher::Event::Init | watcher::Event::InitDone) => {}
            Err(error) => tracing::debug!(%error, "the Lease watch failed"),
        }
    }
}
