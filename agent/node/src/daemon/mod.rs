//! The daemon's one loop: wait for news, then read, decide and act until nothing is left to do.

mod act;
mod configure;
mod diagnose;
mod folder_watch;
mod health;
mod inputs;
mod key_trial;
mod observe;
mod pace;
mod place;
mod report;
mod requests;
mod route;
mod work;

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use sna_api::events::Event;
use sna_api::member::Mode;
use sna_plan::{Facts, NodeLookup};
use sna_slurm::Node;
use tokio::signal::unix::Signal;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::configure::Configuration;
use self::folder_watch::FolderWatch;
use self::health::Health;
use self::key_trial::KeyTrial;
use self::pace::Pace;
use self::route::Route;
use self::work::Planned;
use crate::control::Report;
use crate::host::runner::Runner;
use crate::host::systemd::{Systemd, Unit};
use crate::link::{Cluster, KubeSync, Outgoing};
use crate::metrics::{Counters, StatusServer};
use crate::pod::sidecar;
use crate::state::{PoolConfig, State, Store};

/// Events beyond this many are dropped while Kubernetes is away; the journal has them all.
const QUEUED_EVENTS: usize = 32;

struct Daemon {
    store: Store,
    state: State,
    /// The state as it is on disk.
    saved: State,
    supply: Option<Arc<PoolConfig>>,
    supply_is_saved: bool,
    systemd: Systemd,
    slurmd: Runner,
    counters: Counters,
    cluster: Cluster,
    /// Ahead of `cluster` while the loop is at work.
    news: watch::Receiver<Cluster>,
    /// Tells the link whose bundle to follow.
    pool: watch::Sender<String>,
    planned: Planned,
    /// The host is powering off or rebooting.
    going_off: bool,
    /// The generation of the spec in `state`.
    generation: Option<i64>,
    health: Health,
    lookout: crate::place::NeighborWatcher,
    route: Route,
    configuration: Configuration,
    key_trial: KeyTrial,
    seen: Seen,
    problems: Problems,
    pace: Pace,
    reports: watch::Sender<Report>,
    outgoing: watch::Sender<Option<Outgoing>>,
    heartbeat: watch::Sender<Duration>,
    notes: mpsc::Sender<Event>,
}

/// The last observation.
#[derive(Default)]
struct Seen {
    facts: Facts,
    node: Option<Node>,
    /// slurmd's; `None` if systemd could not be asked.
    unit: Option<Unit>,
    /// Why Slurm could not be read.
    error: Option<String>,
    /// The jobs and reservations that keep the record from being deleted.
    claims: Vec<String>,
    /// False while `claims` only says that they could not be read.
    claims_known: bool,
    /// As in `facts`, for use while those are put together.
    registered: bool,
    slurmd_failed: bool,
    /// Why slurmd is not registered.
    diagnosis: Option<String>,
}

/// What is not as it should be, each with its cause and fix.
#[derive(Default)]
struct Problems {
    settings: Option<String>,
    storage: Option<String>,
    tuning: Option<String>,
    action: Option<String>,
    listening: Option<String>,
}

/// What the process is told from outside.
pub struct Signals {
    pub hangup: Signal,
    /// The host shuts down, and the process will end once the node is drained.
    pub shutdown: Arc<Notify>,
}

/// Returns once the host has left, or the process may stop. Dropping it touches nothing.
pub async fn serve(
    state: State,
    stand_in: bool,
    window: &StatusServer,
    signals: Signals,
) -> anyhow::Result<()> {
    let store = Store::system();
    let mended = store.mend().inspect_err(|error| tracing::warn!("{error:#}"));
    let supply = store.supply().inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten().map(Arc::new);
    let (cluster_sender, cluster) = watch::channel(Cluster {
        supply: supply.clone(),
        supply_pool: state.pool.clone(),
        ..Cluster::default()
    });
    let (notes, queued_notes) = mpsc::channel(QUEUED_EVENTS);
    let systemd = Systemd::default();
    let slurmd =
        if stand_in { Runner::StandIn(Arc::default()) } else { Runner::new(state.progress.mode, &systemd) };
    window.reports.send_modify(|report| report.node = state.node.to_string());
    let mut daemon = Daemon {
        saved: state.clone(),
        news: cluster.clone(),
        pool: watch::Sender::new(state.pool.clone()),
        planned: Planned::new(state.progress.mode, &systemd),
        going_off: false,
        supply,
        supply_is_saved: true,
        systemd,
        slurmd,
        counters: window.counters.clone(),
        cluster: Cluster::default(),
        generation: None,
        health: Health::default(),
        lookout: Default::default(),
        route: Route::default(),
        configuration: Configuration::default(),
        key_trial: KeyTrial::resume(&store),
        seen: Seen::default(),
        problems: Problems::default(),
        pace: Pace::default(),
        reports: window.reports.clone(),
        outgoing: watch::Sender::new(None),
        heartbeat: watch::Sender::new(state.progress.settings.heartbeat()),
        notes,
        state,
        store,
    };
    daemon.reload_settings();
    for name in mended.unwrap_or_default() {
        daemon.note(Event::warning(
            "StateRestored",
            format!("{name} was damaged, and its spare has replaced it."),
        ));
    }

    let link = KubeSync {
        node: daemon.state.node.clone(),
        pool: daemon.pool.subscribe(),
        store: daemon.store.clone(),
        cluster: cluster_sender,
        outgoing: daemon.outgoing.subscribe(),
        heartbeat: daemon.heartbeat.subscribe(),
    };
    tokio::spawn(link.run(queued_notes));
    let enrolled =
        sidecar::keep_enrolled(daemon.state.node.clone(), daemon.state.pool.clone(), cluster.clone());
    let is_sidecar = daemon.is_sidecar();
    tokio::select! {
        () = enrolled, if is_sidecar => anyhow::bail!("the link to Kubernetes has ended"),
        outcome = take_turns(daemon, cluster, window, signals) => outcome,
    }
}

async fn take_turns(
    mut daemon: Daemon,
    mut cluster: watch::Receiver<Cluster>,
    window: &StatusServer,
    Signals { mut hangup, shutdown }: Signals,
) -> anyhow::Result<()> {
    let slurmd_changed = Arc::new(Notify::new());
    tokio::spawn({
        let (slurmd, changed) = (daemon.slurmd.clone(), slurmd_changed.clone());
        async move { slurmd.follow(&changed).await }
    });
    let mut requests = requests::listen(daemon.reports.subscribe(), daemon.counters.clone())?;
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("Starting")]);

    inputs::first_news(&mut cluster).await;
    daemon.take_in(cluster.borrow_and_update().clone());
    let (mut settings_watch, mut steps_watch) = (FolderWatch::default(), FolderWatch::default());
    let mut watchdog = tokio::time::interval(
        sd_notify::watchdog_enabled().map_or(Duration::from_secs(86_400), |limit| limit / 3),
    );
    let (mut asker, mut listening) = (None, window.problem.subscribe());
    loop {
        settings_watch.follow(inputs::watched_paths().into_iter().chain(daemon.paths_of_work()));
        daemon.reload_settings();
        window.apply(&daemon.state.progress.settings);
        daemon.problems.listening = listening.borrow_and_update().clone();
        if daemon.converge().await? {
            return daemon.part(asker, requests).await;
        }
        if let Some(asker) = asker.take() {
            daemon.answer(asker);
        }
        if daemon.may_shut_down() {
            return daemon.slurmd.stop().await;
        }
        if daemon.going_off && daemon.seen.facts.reading.record().is_none_or(|record| record.closed()) {
            return Ok(());
        }
        steps_watch.follow(daemon.awaited_spool_dir());

        let due = Instant::now() + daemon.pause();
        loop {
            tokio::select! {
                () = sleep_until(due) => break,
                _ = watchdog.tick() => { tell_systemd(&[NotifyState::Watchdog]); continue }
                Ok(()) = cluster.changed() => if !daemon.take_in(cluster.borrow_and_update().clone()) {
                    daemon.publish();
                    continue;
                },
                Some(call) = requests.recv() => asker = daemon.accept(call).await,
                () = daemon.health.changed() => {}
                () = daemon.lookout.changed() => {}
                () = slurmd_changed.notified() => {}
                () = steps_watch.changed() => {}
                () = settings_watch.changed() => {}
                _ = listening.changed() => {}
                _ = hangup.recv() => {}
                () = shutdown.notified() => daemon.going_off = true,
            }
            daemon.pace.stir();
            break;
        }
    }
}

pub fn tell_systemd(states: &[NotifyState]) {
    // Outside systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}

impl Daemon {
    fn is_sidecar(&self) -> bool {
        self.state.progress.mode == Mode::External
    }

    /// The container has been told to stop, and no job would end with it.
    fn may_shut_down(&self) -> bool {
        let facts = &self.seen.facts;
        let never_served = facts.reading == NodeLookup::Missing || !facts.admitted_this_boot;
        facts.shutting_down && !self.going_off && (facts.drained() || never_served && !self.has_steps())
    }

    fn note(&self, note: Event) {
        note.log(self.state.node.as_str());
        let _ = self.notes.try_send(note);
    }

    /// A full disk must not stop a drain, so a failure is reported and the work goes on.
    fn save(&mut self) -> bool {
        self.problems.storage = self.save_what_has_changed().err().map(|error| format!("{error:#}"));
        self.state == self.saved
    }

    fn save_what_has_changed(&mut self) -> anyhow::Result<()> {
        // A write that failed half way may have left one copy ahead.
        if self.state != self.saved || self.problems.storage.is_some() {
            self.store.save_state(&self.state)?;
            self.saved = self.state.clone();
        }
        self.save_supply()
    }

    fn save_supply(&mut self) -> anyhow::Result<()> {
        if let Some(supply) = self.supply.as_ref().filter(|_| !self.supply_is_saved) {
            // A new key must never be on disk without the one to return to.
            self.key_trial.save(&self.store)?;
            self.store.save_supply(supply)?;
            self.supply_is_saved = true;
        }
        Ok(())
    }
}
