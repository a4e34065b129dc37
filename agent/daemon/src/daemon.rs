//! Everything that the daemon's loop holds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use sna_api::Bundle;
use sna_api::history::HistorySpec;
use sna_api::member::Mode;
use sna_host::burn_in::TestRunner;
use sna_host::hooks::Hooks;
use sna_host::pool_config::PoolConfig;
use sna_host::runner::SlurmdRunner;
use sna_host::state::{StateFile, StateStore};
use sna_host::steps;
use sna_host::systemd::Systemd;
use sna_plan::Event;
use sna_plan::node::Machine;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::answers::{Answers, RunningAction};
use crate::kube_sync::StatusUpdate;
use crate::saver::Saver;
use crate::sources::Sources;
use crate::sources::control::Responder;
use crate::status_server::StatusServer;

pub struct Daemon<'a> {
    pub state: StateFile,
    pub pool_config: Option<Arc<PoolConfig>>,
    /// The last slurm.key that slurmctld took, while the pool has another.
    pub previous_key: Option<Vec<u8>>,
    pub machine: Machine,
    pub started: Instant,
    pub store: StateStore,
    pub saver: Saver,
    pub sources: Sources,
    /// What the finished actions have brought back.
    pub answers: Answers,
    pub running: FuturesUnordered<RunningAction>,
    pub responders: BTreeMap<u64, Responder>,
    pub systemd: Systemd,
    pub slurmd: SlurmdRunner,
    pub hooks: Hooks,
    pub tests: TestRunner,
    pub server: &'a StatusServer,
    pub to_kubernetes: ToKubernetes,
}

/// What the task that follows Kubernetes is told.
pub struct ToKubernetes {
    /// Whose bundle to follow.
    pub pool: watch::Sender<String>,
    pub status: watch::Sender<Option<StatusUpdate>>,
    pub history: watch::Sender<Option<HistorySpec>>,
    pub heartbeat: watch::Sender<Option<Duration>>,
    pub may_write: watch::Sender<bool>,
    pub events: mpsc::Sender<Event>,
}

impl Daemon<'_> {
    pub fn is_sidecar(&self) -> bool {
        self.state.host.mode == Mode::External
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        self.pool_config.as_ref().map(|pool| &pool.bundle)
    }

    /// slurmd's spool folder.
    pub fn spool(&self) -> Option<PathBuf> {
        Some(steps::spool_dir(self.bundle()?, &self.state.node))
    }

    pub fn save(&mut self) {
        self.saver.save(&self.state, &self.pool_config, &self.previous_key);
    }
}
