//! Starts the daemon, and runs its loop: observe, step, save, execute, publish.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sd_notify::NotifyState;
use sna_api::member::Mode;
use sna_host::burn_in::TestRunner;
use sna_host::hooks::Hooks;
use sna_host::machine;
use sna_host::paths::STATE_UNSAVED;
use sna_host::runner::SlurmdRunner;
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::Systemd;
use sna_plan::Event;
use sna_plan::node::{self, Action, Machine, Now, Wake};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::answers::Answers;
use crate::daemon::{Daemon, ToKubernetes};
use crate::kube_sync::{KubeCache, KubeSync};
use crate::pod::sidecar;
use crate::saver::Saver;
use crate::signals::{Signals, send_if_new, tell_systemd};
use crate::sources::Sources;
use crate::status_server::StatusServer;

/// Events beyond this many are dropped while Kubernetes is away; the journal has them all.
const QUEUED_EVENTS: usize = 32;

/// Returns once the host has left, or the process may stop. Dropping it touches nothing.
pub async fn serve(
    state: StateFile,
    stand_in: bool,
    server: &StatusServer,
    signals: Signals,
) -> anyhow::Result<()> {
    let store = StateStore::system();
    let mended = store.mend().inspect_err(|error| tracing::warn!("{error:#}"));
    let pool_config =
        store.pool_config().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten().map(Arc::new);
    let previous_key = store.previous_key().ok().flatten();
    let (cluster_sender, cluster) = watch::channel(KubeCache {
        pool_config: pool_config.clone(),
        config_pool: state.pool.clone(),
        ..KubeCache::default()
    });
    let (events, queued_events) = mpsc::channel(QUEUED_EVENTS);
    let to_kubernetes = ToKubernetes {
        pool: watch::Sender::new(state.pool.clone()),
        status: watch::Sender::new(None),
        history: watch::Sender::new(None),
        heartbeat: watch::Sender::new(state.host.settings.fixed_heartbeat()),
        may_write: watch::Sender::new(false),
        events,
    };
    let kube_sync = KubeSync {
        node: state.node.clone(),
        pool: to_kubernetes.pool.subscribe(),
        store: store.clone(),
        cluster: cluster_sender,
        outgoing: to_kubernetes.status.subscribe(),
        history: to_kubernetes.history.subscribe(),
        heartbeat: to_kubernetes.heartbeat.subscribe(),
        may_write: to_kubernetes.may_write.subscribe(),
    };
    let (systemd, mode) = (Systemd::default(), state.host.mode);
    let slurmd =
        if stand_in { SlurmdRunner::StandIn(Arc::default()) } else { SlurmdRunner::new(mode, &systemd) };
    server.reports.send_modify(|report| report.node = state.node.to_string());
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
        responders: BTreeMap::new(),
        hooks: Hooks::new((mode == Mode::Systemd).then(|| systemd.clone())),
        tests: TestRunner::new((mode == Mode::Systemd).then(|| systemd.clone())),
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
    tokio::spawn(kube_sync.run(queued_events));
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("Starting")]);
    let restored = mended.unwrap_or_default().into_iter().map(|name| {
        let message = format!("{name} was damaged, and has been restored from its spare copy.");
        Event::warning("StateRestored", message)
    });
    tokio::select! {
        () = enrolled, if mode == Mode::External => anyhow::bail!("the task that follows Kubernetes has ended"),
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

            send_if_new(&self.to_kubernetes.may_write, step.may_write_member);
            events.extend(step.events);
            self.saver.set_paused(step.is_urgent);
            if !step.is_urgent {
                events.drain(..).for_each(|event| self.announce(event));
                self.publish_history();
            }
            // Before the actions, one of which may be the answer that a command prints this status with.
            step.status.into_iter().for_each(|status| self.publish(status));
            self.follow(step.idle, step.watch_steps);
            for action in step.actions {
                match action {
                    Action::Exit => return,
                    Action::FinishLeaving => return self.finish_leave().await,
                    action => self.execute(action),
                }
            }

            wake = tokio::select! {
                biased;
                Some(ended) = self.running.next() => self.take_result(ended),
                change = self.sources.next() => self.take_change(change),
                Some(()) = self.saver.changed() => Wake::Input,
                () = sleep_until(due) => Wake::Timer,
            };
        }
    }
}
