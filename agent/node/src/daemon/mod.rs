//! The daemon's loop: observe, step, save, execute, publish. It decides nothing and waits for nothing slow.
//!
//! `sources` keep the newest of every input and wake the loop. `observe` lays them side by side for
//! [`sna_plan::node::step`]. `execute` starts the step's `actions`, each as a future of its own, whose
//! end wakes the loop in turn. `saver` writes the state on a thread.

mod actions;
mod execute;
mod observe;
mod parting;
mod publish;
mod saver;
mod sources;
mod unwatched;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sd_notify::NotifyState;
use sna_api::member::Mode;
use sna_plan::Event;
use sna_plan::node::{self, Action, Machine, Now, Wake};
use tokio::signal::unix::Signal;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::execute::{Answers, Running};
use self::saver::Saver;
use self::sources::Sources;
use self::sources::control::Asker;
pub use self::unwatched::close_unwatched;
use crate::control::Report;
use crate::host::hooks::Hooks;
use crate::host::machine;
use crate::host::runner::Runner;
use crate::host::systemd::Systemd;
use crate::link::{Cluster, KubeSync, Outgoing};
use crate::metrics::StatusServer;
use crate::paths::STATE_UNSAVED;
use crate::pod::sidecar;
use crate::state::{PoolConfig, State, Store};

/// Events beyond this many are dropped while Kubernetes is away; the journal has them all.
const QUEUED_EVENTS: usize = 32;

struct Daemon<'a> {
    state: State,
    pool_config: Option<Arc<PoolConfig>>,
    /// The last slurm.key that slurmctld took, while the pool has another.
    previous_key: Option<Vec<u8>>,
    machine: Machine,
    started: Instant,
    store: Store,
    saver: Saver,
    sources: Sources,
    /// What the finished actions have brought back.
    answers: Answers,
    running: FuturesUnordered<Running>,
    askers: BTreeMap<u64, Asker>,
    systemd: Systemd,
    slurmd: Runner,
    hooks: Hooks,
    server: &'a StatusServer,
    to_kubernetes: ToKubernetes,
}

/// What the link to Kubernetes is told.
struct ToKubernetes {
    /// Whose bundle to follow.
    pool: watch::Sender<String>,
    status: watch::Sender<Option<Outgoing>>,
    heartbeat: watch::Sender<Duration>,
    speaks: watch::Sender<bool>,
    events: mpsc::Sender<Event>,
}

/// What the process is told from outside.
pub struct Signals {
    pub hangup: Signal,
    /// The host shuts down, and the process will end once the node is closed.
    pub shutdown: Arc<Notify>,
}

/// Returns once the host has left, or the process may stop. Dropping it touches nothing.
pub async fn serve(
    state: State,
    stand_in: bool,
    server: &StatusServer,
    signals: Signals,
) -> anyhow::Result<()> {
    let store = Store::system();
    let mended = store.mend().inspect_err(|error| tracing::warn!("{error:#}"));
    let pool_config =
        store.supply().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten().map(Arc::new);
    let previous_key = store.previous_key().ok().flatten();
    let (cluster_sender, cluster) = watch::channel(Cluster {
        supply: pool_config.clone(),
        supply_pool: state.pool.clone(),
        ..Cluster::default()
    });
    let (events, queued_events) = mpsc::channel(QUEUED_EVENTS);
    let to_kubernetes = ToKubernetes {
        pool: watch::Sender::new(state.pool.clone()),
        status: watch::Sender::new(None),
        heartbeat: watch::Sender::new(state.host.settings.heartbeat()),
        speaks: watch::Sender::new(false),
        events,
    };
    let link = KubeSync {
        node: state.node.clone(),
        pool: to_kubernetes.pool.subscribe(),
        store: store.clone(),
        cluster: cluster_sender,
        outgoing: to_kubernetes.status.subscribe(),
        heartbeat: to_kubernetes.heartbeat.subscribe(),
        speaks: to_kubernetes.speaks.subscribe(),
    };
    let (systemd, mode) = (Systemd::default(), state.host.mode);
    let slurmd = if stand_in { Runner::StandIn(Arc::default()) } else { Runner::new(mode, &systemd) };
    server.reports.send_modify(|report: &mut Report| report.node = state.node.to_string());
    let enrolled = sidecar::keep_enrolled(state.node.clone(), state.pool.clone(), cluster.clone());
    let daemon = Daemon {
        machine: Machine {
            id: machine::fingerprint(),
            from_firmware: machine::board_uuid().is_some(),
            boot_id: machine::boot_id(),
        },
        started: Instant::now(),
        saver: Saver::start(store.clone(), &state, &pool_config, &previous_key),
        sources: Sources::start(cluster, &slurmd, server, signals)?,
        answers: Answers::default(),
        running: FuturesUnordered::new(),
        askers: BTreeMap::new(),
        hooks: Hooks::new((mode == Mode::Systemd).then(|| systemd.clone())),
        state,
        pool_config,
        previous_key,
        store,
        systemd,
        slurmd,
        server,
        to_kubernetes,
    };
    // It first runs once the loop waits, and so after the first step has said whether it may write.
    tokio::spawn(link.run(queued_events));
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("Starting")]);
    let restored = mended.unwrap_or_default().into_iter().map(|name| {
        Event::warning("StateRestored", format!("{name} was damaged, and its spare has replaced it."))
    });
    tokio::select! {
        () = enrolled, if mode == Mode::External => anyhow::bail!("the link to Kubernetes has ended"),
        () = daemon.run_loop(restored.collect()) => Ok(()),
    }
}

impl Daemon<'_> {
    async fn run_loop(mut self, mut events: Vec<Event>) {
        self.reload_settings();
        if Path::new(STATE_UNSAVED).exists() {
            self.state.plan.mark_outdated();
        }
        let known = self.state.host.health.findings(&self.policy(), self.state.node.as_str());
        let (mut state, mut wake) = (node::StepState::new(self.state.plan.clone(), known), Wake::Timer);
        loop {
            let observation = self.observe(wake);
            let now = Now { wall: sna_api::now(), uptime: self.started.elapsed() };
            let step = node::step(&state, &observation, now);
            let due = Instant::now() + step.requeue_after;
            state = step.state;
            self.state.plan.clone_from(&state.saved);
            self.save();

            self.to_kubernetes
                .speaks
                .send_if_modified(|old| std::mem::replace(old, step.speaks_for_member) != *old);
            events.extend(step.events);
            events.drain(..).for_each(|event| self.announce(event));
            // Before the actions, one of which may be the answer that a command prints this status with.
            step.status.into_iter().for_each(|status| self.publish(status));
            self.follow(step.idle, step.watch_steps);
            for action in step.actions {
                match action {
                    Action::Exit => return,
                    Action::FinishLeaving => return self.part().await,
                    action => self.execute(action),
                }
            }

            wake = tokio::select! {
                biased;
                Some(ended) = self.running.next() => self.take_result(ended),
                change = self.sources.next() => self.take_change(change),
                () = self.saver.changed() => Wake::Input,
                () = sleep_until(due) => Wake::Timer,
            };
        }
    }

    fn is_sidecar(&self) -> bool {
        self.state.host.mode == Mode::External
    }

    fn save(&mut self) {
        self.saver.save(&self.state, &self.pool_config, &self.previous_key);
    }
}

pub fn tell_systemd(states: &[NotifyState]) {
    // Outside systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}
