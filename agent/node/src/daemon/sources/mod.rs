//! Everything that wakes the loop from outside, and how each change is taken in.

mod checks;
pub mod control;
mod folders;
mod kubernetes;
mod settings;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use sna_health::netlink::NetworkChanges;
use sna_plan::node::Wake;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Interval;

use self::checks::Checks;
use self::control::Call;
use self::folders::FolderWatch;
use super::{Daemon, Signals, tell_systemd};
use crate::host::runner::Runner;
use crate::host::steps;
use crate::link::Cluster;
use crate::metrics::StatusServer;
use crate::paths::{CONFIG_DIR, HOOKS_DIR, HOSTS};
use crate::place::NeighborWatcher;

pub struct Sources {
    /// What has been taken in of `updates`.
    pub cluster: Cluster,
    updates: watch::Receiver<Cluster>,
    pub checks: Checks,
    neighbors: NeighborWatcher,
    pub calls: mpsc::Receiver<Call>,
    last_call: u64,
    signals: Signals,
    slurmd: Arc<Notify>,
    files: FolderWatch,
    spool: FolderWatch,
    addresses: NetworkChanges,
    /// Why the metrics' port is not open.
    pub listening: watch::Receiver<Option<String>>,
    watchdog: Interval,
    pub settings_error: Option<String>,
    pub host_is_stopping: bool,
    /// See [`sna_plan::node::ConfigView`].
    pub version: u64,
    pub lookup_version: u64,
    /// The folders that `files` follows may have come or gone.
    files_changed: bool,
    watches_steps: bool,
}

pub enum Change {
    Kubernetes,
    /// Read from its source at every step.
    Observed,
    Files,
    Slurmd,
    Steps,
    Addresses,
    Call(Call),
    Shutdown,
}

impl Sources {
    pub fn start(
        updates: watch::Receiver<Cluster>,
        slurmd: &Runner,
        server: &StatusServer,
        signals: Signals,
    ) -> anyhow::Result<Self> {
        let (runner, changed) = (slurmd.clone(), Arc::new(Notify::new()));
        let sources = Self {
            cluster: Cluster::default(),
            updates,
            checks: Checks::default(),
            neighbors: NeighborWatcher::default(),
            calls: control::listen(server.reports.subscribe(), server.counters.clone())?,
            last_call: 0,
            signals,
            slurmd: changed.clone(),
            files: FolderWatch::default(),
            spool: FolderWatch::default(),
            addresses: NetworkChanges::of_addresses(),
            listening: server.problem.subscribe(),
            watchdog: tokio::time::interval(
                sd_notify::watchdog_enabled().map_or(Duration::from_secs(86_400), |limit| limit / 3),
            ),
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
    pub async fn next(&mut self) -> Change {
        loop {
            return tokio::select! {
                _ = self.watchdog.tick() => {
                    tell_systemd(&[NotifyState::Watchdog]);
                    continue;
                }
                Ok(()) = self.updates.changed() => Change::Kubernetes,
                Some(call) = self.calls.recv() => Change::Call(call),
                () = self.checks.changed() => Change::Observed,
                () = self.neighbors.changed() => Change::Observed,
                Ok(()) = self.listening.changed() => Change::Observed,
                () = self.slurmd.notified() => Change::Slurmd,
                () = self.spool.changed() => Change::Steps,
                () = self.files.changed() => Change::Files,
                _ = self.signals.hangup.recv() => Change::Files,
                () = self.addresses.next() => Change::Addresses,
                () = self.signals.shutdown.notified() => Change::Shutdown,
            };
        }
    }
}

impl Daemon<'_> {
    pub(super) fn take_change(&mut self, change: Change) -> Wake {
        match change {
            Change::Kubernetes => self.apply_update(),
            Change::Observed => {}
            Change::Shutdown => self.sources.host_is_stopping = true,
            Change::Addresses => self.read_addresses(),
            Change::Slurmd => return Wake::Host,
            Change::Files => {
                self.reload_settings();
                (self.sources.version, self.sources.files_changed) = (self.sources.version + 1, true);
                return Wake::Host;
            }
            Change::Steps => {
                self.answers.steps = self.read_steps();
                return Wake::Steps;
            }
            Change::Call((request, asker)) => {
                // A command may follow an edit so closely that the folder's event is still settling.
                self.reload_settings();
                self.sources.last_call += 1;
                self.askers.insert(self.sources.last_call, asker);
                return Wake::Request(self.sources.last_call, request);
            }
        }
        Wake::Input
    }

    /// Points the watches at what the step wants to hear of.
    pub(super) fn follow(&mut self, idle: Option<bool>, watch_steps: bool) {
        if let Some(idle) = idle {
            self.sources.checks.set_idle(idle);
        }
        let spool = self.pool_config.as_ref().map(|pool| steps::spool_dir(&pool.bundle, &self.state.node));
        let changed = std::mem::take(&mut self.sources.files_changed);
        if std::mem::replace(&mut self.sources.watches_steps, watch_steps) != watch_steps || changed {
            self.sources.spool.follow(spool.clone().filter(|_| watch_steps));
        }
        if changed {
            let slurmd = crate::host::programs::slurmd(&self.state.host.settings).ok();
            // Configuration management may write /etc/hosts anew, without our block.
            let always =
                [HOSTS.into(), CONFIG_DIR.into(), Path::new(CONFIG_DIR).join("conf.d"), HOOKS_DIR.into()];
            let others = [
                slurmd.and_then(|path| Some(path.parent()?.to_owned())),
                spool.map(|spool| spool.join(steps::CONF_CACHE)),
                self.reboot_required_file(),
            ];
            self.sources.files.follow(always.into_iter().chain(others.into_iter().flatten()));
        }
    }
}
