//! Everything that wakes the loop from outside.

pub mod checks;
pub mod control;
mod folders;
pub mod neighbors;

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use sna_health::netlink::NetworkChanges;
use sna_host::runner::SlurmdRunner;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Interval;

use self::checks::HealthChecks;
use self::control::ControlCall;
use self::folders::FolderWatch;
use self::neighbors::NeighborWatcher;
use crate::kube_sync::KubeCache;
use crate::signals::{Signals, tell_systemd};
use crate::status_server::StatusServer;

pub struct Sources {
    /// What has been taken in of `updates`.
    pub kube: KubeCache,
    pub updates: watch::Receiver<KubeCache>,
    pub checks: HealthChecks,
    pub neighbors: NeighborWatcher,
    pub calls: mpsc::Receiver<ControlCall>,
    pub last_call: u64,
    pub signals: Signals,
    pub slurmd: Arc<Notify>,
    pub files: FolderWatch,
    pub spool: FolderWatch,
    pub addresses: NetworkChanges,
    /// Why the metrics' port is not open.
    pub listening: watch::Receiver<Option<String>>,
    pub watchdog: Interval,
    pub settings_error: Option<String>,
    pub host_is_stopping: bool,
    /// See [`sna_plan::node::ConfigView`].
    pub version: u64,
    pub lookup_version: u64,
    /// The folders that `files` follows may have come or gone.
    pub files_changed: bool,
    pub watches_steps: bool,
}

pub enum SourceChange {
    Kubernetes,
    /// Read from its source at every step.
    Observed,
    Files,
    Slurmd,
    Steps,
    Addresses,
    Call(ControlCall),
    Shutdown,
}

impl Sources {
    pub fn start(
        updates: watch::Receiver<KubeCache>,
        slurmd: &SlurmdRunner,
        server: &StatusServer,
        signals: Signals,
    ) -> anyhow::Result<Self> {
        let (runner, changed) = (slurmd.clone(), Arc::new(Notify::new()));
        let watchdog = sd_notify::watchdog_enabled().map_or(Duration::from_secs(86_400), |limit| limit / 3);
        let sources = Self {
            kube: KubeCache::default(),
            updates,
            checks: HealthChecks::default(),
            neighbors: NeighborWatcher::default(),
            calls: control::listen(server.reports.subscribe(), server.counters.clone())?,
            last_call: 0,
            signals,
            slurmd: changed.clone(),
            files: FolderWatch::default(),
            spool: FolderWatch::default(),
            addresses: NetworkChanges::of_addresses(),
            listening: server.problem.subscribe(),
            watchdog: tokio::time::interval(watchdog),
            settings_error: None,
            host_is_stopping: false,
            version: 0,
            lookup_version: 0,
            files_changed: true,
            watches_steps: false,
        };
        tokio::spawn(async move { runner.follow(&changed).await });
        Ok(sources)
    }

    /// It may be dropped at any time.
    pub async fn next(&mut self) -> SourceChange {
        loop {
            return tokio::select! {
                _ = self.watchdog.tick() => {
                    tell_systemd(&[NotifyState::Watchdog]);
                    continue;
                }
                Ok(()) = self.updates.changed() => SourceChange::Kubernetes,
                Some(call) = self.calls.recv() => SourceChange::Call(call),
                Some(()) = self.checks.changed() => SourceChange::Observed,
                Some(()) = self.neighbors.changed() => SourceChange::Observed,
                Ok(()) = self.listening.changed() => SourceChange::Observed,
                () = self.slurmd.notified() => SourceChange::Slurmd,
                () = self.spool.changed() => SourceChange::Steps,
                () = self.files.changed() => SourceChange::Files,
                _ = self.signals.hangup.recv() => SourceChange::Files,
                () = self.addresses.next() => SourceChange::Addresses,
                () = self.signals.shutdown.notified() => SourceChange::Shutdown,
            };
        }
    }
}
