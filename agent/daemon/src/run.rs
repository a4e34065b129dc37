//! `run` and `sidecar`: join if need be, then be the daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sd_notify::NotifyState;
use sna_api::member::Mode;
use sna_api::names::NodeName;
use sna_host::files::{self, PRIVATE};
use sna_host::paths::{CLOSED_UNWATCHED, JOIN_PROBLEM};
use sna_host::settings::Settings;
use sna_host::state::{NotJoined, StateFile, StateStore};
use sna_host::systemd::Systemd;
use sna_metrics::Listen;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::retry::retry_pauses;
use crate::serve::serve;
use crate::signals::{Signals, stop_signal, tell_systemd};
use crate::status_server::StatusServer;
use crate::unwatched::close_unwatched;
use crate::{container, login, pod};

const SHUTDOWN_QUESTION: Duration = Duration::from_secs(2);
/// How long a shutdown waits for the node to be closed in Slurm.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(15);

pub enum Role {
    Host {
        /// In place of `join.token_file`.
        token_file: Option<PathBuf>,
        /// A container's init has started this process.
        supervised: bool,
    },
    Sidecar {
        pool: String,
        name: Option<NodeName>,
    },
    /// One of the scale benchmark's hosts, which have no slurmd. No command gives this role.
    StandIn,
}

/// Whether `run` has something to do or to say, so that its unit should start.
pub fn is_wanted() -> bool {
    !matches!(StateStore::system().state(), Ok(None))
        || !Settings::system().is_ok_and(|settings| settings.join.token_file.is_none())
}

/// Runs until the host has left, or the process is told to stop. Returns the exit status.
pub async fn run(role: Role, listen: Option<Listen>) -> anyhow::Result<u8> {
    sna_host::control::require_root()?;
    let state = match StateStore::system().state() {
        Ok(state) => state,
        Err(error) => {
            let closed = close_unwatched().await;
            closed.unwrap_or_else(|error| tracing::warn!("the node could not be closed: {error:#}"));
            return Err(error);
        }
    };
    let _ = std::fs::remove_file(CLOSED_UNWATCHED);
    let settings = match (Settings::system(), &state) {
        (Err(_), Some(state)) => state.host.settings.clone(),
        (settings, _) => settings.context("the host's settings are not valid")?,
    };
    let mode = state.as_ref().map_or(settings.mode(), |state| state.host.mode);
    let is_login = state.as_ref().is_some_and(|state| state.host.login.is_some());
    let mut joins_itself = true;
    if let Role::Host { token_file, supervised } = &role {
        joins_itself = token_file.is_some() || settings.join.token_file.is_some();
        ensure!(state.is_some() || joins_itself, NotJoined);
        if mode == Mode::Child && !supervised {
            ensure!(
                std::env::var_os("NOTIFY_SOCKET").is_none(),
                "with slurm.mode = \"child\", stopping this unit would kill jobs: remove that setting"
            );
            return container::run().await;
        }
    }
    // A process started through /proc/self/exe would go by the name "exe".
    let _ = nix::sys::prctl::set_name(c"slurm-node-agent");
    let _lock = files::lock("agent.lock")?.context("another slurm-node-agent is running on this host")?;
    let server = StatusServer::new(listen, &settings)?;
    let (stop, hangup) = (stop_signal()?, signal(SignalKind::hangup())?);
    let shutdown = Arc::new(Notify::new());
    let signals = Signals { hangup, shutdown: shutdown.clone() };
    let stop = async {
        stop.await;
        // A stop of the agent alone drains nothing.
        let systemd = Systemd::default();
        let has_node = mode == Mode::Systemd && !is_login;
        if has_node && timeout(SHUTDOWN_QUESTION, systemd.is_shutting_down()).await == Ok(true) {
            shutdown.notify_one();
            tokio::time::sleep(SHUTDOWN_PATIENCE).await;
        }
    };
    let work = async {
        let state = match state {
            Some(state) if state.plan.joined || state.plan.leave.is_some() || !joins_itself => state,
            _ => join_unattended(&role).await,
        };
        if state.host.login.is_some() {
            return login::serve(state, &server, signals.hangup).await;
        }
        // A new container has its state in a volume, and the image's own slurm user.
        if let Some(change) = state.host.changes.user.filter(|_| state.host.mode == Mode::Child)
            && let Err(error) = change.apply().await
        {
            tracing::warn!("{error:#}");
        }
        serve(state, matches!(role, Role::StandIn), &server, signals).await
    };
    tokio::select! {
        outcome = work => outcome?,
        () = server.serve() => {}
        () = stop => {}
    }
    Ok(0)
}

/// Nobody is there to try again, so this does, until the cause is mended.
async fn join_unattended(role: &Role) -> StateFile {
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("Joining")]);
    let attempts = async {
        let (mut pauses, mut last) = (retry_pauses(Duration::from_secs(20)), String::new());
        loop {
            let cause = match attempt(role).await {
                Ok(state) => return state,
                Err(error) => sna_plan::one_line(&format!("{error:#}"), 1000),
            };
            if cause != last {
                tracing::warn!("not joined yet: {cause}");
                tell_systemd(&[NotifyState::Status(&format!("Not joined yet: {cause}"))]);
                let _ = files::write(JOIN_PROBLEM, cause.as_bytes(), PRIVATE);
                last = cause;
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    };
    let mut attempts = std::pin::pin!(attempts);
    loop {
        // A migration waits for jobs, for days if need be.
        if let Ok(state) = timeout(Duration::from_secs(10), &mut attempts).await {
            let _ = std::fs::remove_file(JOIN_PROBLEM);
            return state;
        }
        tell_systemd(&[NotifyState::Watchdog]);
    }
}

async fn attempt(role: &Role) -> anyhow::Result<StateFile> {
    match role {
        Role::Host { token_file, .. } => sna_join::unattended::join_unattended(token_file.as_deref()).await,
        Role::StandIn => sna_join::unattended::join_unattended(None).await,
        Role::Sidecar { pool, name } => match (StateStore::system().state()?, name) {
            (Some(state), _) => Ok(state),
            (None, Some(name)) => pod::sidecar::join_unattended(name, pool).await,
            (None, None) => {
                let host = nix::unistd::gethostname()?;
                let name =
                    host.to_string_lossy().parse().context("give the pod's name in Slurm with --name")?;
                pod::sidecar::join_unattended(&name, pool).await
            }
        },
    }
}
