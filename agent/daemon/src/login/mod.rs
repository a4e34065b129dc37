//! The daemon on a login host. It keeps sackd running with the cluster's key and address, and has no node.

mod host;
mod report;
mod step;

use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use sna_api::conditions;
use sna_host::settings::Settings;
use sna_host::state::{StateFile, StateStore};
use sna_join::login::sackd;
use sna_plan::node::HostCommand;
use sna_plan::{Leave, Phase};
use tokio::signal::unix::Signal;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use self::host::SackdKeeper;
use self::step::{KeyInUse, LoginObservation, SlurmctldReply};
use crate::kube_sync::{KubeCache, KubeSync, StatusUpdate};
use crate::signals::{send_if_new, tell_systemd};
use crate::sources::control::{self, ControlCall, Responder};
use crate::status_server::StatusServer;

const IDLE_INTERVAL: Duration = Duration::from_secs(300);
const QUICKEST_LOOK: Duration = Duration::from_secs(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(10);
const LEAVE_RETRY: Duration = Duration::from_secs(30);
const NO_NODE: &str =
    "this is a login host, which has no Slurm node to drain or resume, and no hardware baseline";

struct LoginDaemon<'a> {
    keeper: SackdKeeper,
    server: &'a StatusServer,
    cluster: watch::Receiver<KubeCache>,
    status: watch::Sender<Option<StatusUpdate>>,
    heartbeat: watch::Sender<Option<Duration>>,
    calls: mpsc::Receiver<ControlCall>,
}

/// Returns once the host has left. Dropping it touches nothing.
pub async fn serve(state: StateFile, server: &StatusServer, hangup: Signal) -> anyhow::Result<()> {
    let store = StateStore::system();
    let _ = store.mend().inspect_err(|error| tracing::warn!("{error:#}"));
    let keeper = SackdKeeper::new(state, store.clone());
    let (state, systemd) = (&keeper.state, keeper.systemd.clone());
    let (cluster_sender, cluster) = watch::channel(KubeCache {
        pool_config: keeper.pool_config.clone(),
        config_pool: state.pool.clone(),
        ..KubeCache::default()
    });
    let (status, heartbeat) =
        (watch::Sender::new(None), watch::Sender::new(state.host.settings.fixed_heartbeat()));
    let kube_sync = KubeSync {
        history: watch::channel(None).1,
        node: state.node.clone(),
        pool: watch::channel(state.pool.clone()).1,
        store,
        cluster: cluster_sender,
        outgoing: status.subscribe(),
        heartbeat: heartbeat.subscribe(),
        may_write: watch::channel(true).1,
    };
    let (_events, queued_events) = mpsc::channel(1);
    server.reports.send_modify(|report| report.node = state.node.to_string());
    let calls = control::listen(server.reports.subscribe(), server.counters.clone())?;
    tokio::spawn(kube_sync.run(queued_events));
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("Starting")]);
    let sackd_changed = Notify::new();
    let daemon = LoginDaemon { keeper, server, cluster, status, heartbeat, calls };
    tokio::select! {
        () = systemd.follow(sackd::UNIT, &sackd_changed) => {}
        () = daemon.run_loop(&sackd_changed, hangup) => {}
    }
    Ok(())
}

impl LoginDaemon<'_> {
    async fn run_loop(mut self, sackd_changed: &Notify, mut hangup: Signal) {
        let limit = sd_notify::watchdog_enabled().map_or(IDLE_INTERVAL, |limit| limit / 3);
        let mut watchdog = tokio::time::interval(limit);
        let (mut due, mut unsettled_since, mut responder) = (Instant::now(), None::<Instant>, None);
        let mut last: Option<(LoginObservation, Option<String>)> = None;
        loop {
            let cluster = self.cluster.borrow_and_update().clone();
            if cluster.member().is_some_and(|member| member.leave_order().is_some()) {
                self.keeper.state.plan.leave.get_or_insert(Leave::Graceful);
            }
            if self.keeper.state.plan.leave.is_some() {
                return self.leave(responder).await;
            }
            if due <= Instant::now() {
                let (observed, problem, has_acted) = self.reconcile(&cluster).await;
                let is_settled = problem.is_none()
                    && (&observed.slurmctld, observed.key) == (&SlurmctldReply::Answers, KeyInUse::Only);
                unsettled_since = (!is_settled).then(|| unsettled_since.unwrap_or_else(Instant::now));
                let pause = match unsettled_since {
                    _ if has_acted => Duration::ZERO,
                    Some(since) => (since.elapsed() / 60).clamp(QUICKEST_LOOK, SLOWEST_LOOK),
                    None => IDLE_INTERVAL,
                };
                due = Instant::now() + pause;
                last = Some((observed, problem));
            }
            if let Some((observed, problem)) = &last {
                self.publish(observed, &cluster, problem.as_deref());
            }
            tokio::select! {
                biased;
                _ = watchdog.tick() => tell_systemd(&[NotifyState::Watchdog]),
                Some((command, caller)) = self.calls.recv() => match command {
                    HostCommand::Leave(how) => (self.keeper.state.plan.leave, responder) = (Some(how), Some(caller)),
                    HostCommand::CancelLeave => _ = caller.send(Ok(())),
                    _ => _ = caller.send(Err(NO_NODE.to_owned())),
                },
                Ok(()) = self.cluster.changed() => {
                    if self.cluster.borrow().pool_config != self.keeper.pool_config {
                        due = Instant::now();
                    }
                }
                () = sackd_changed.notified() => due = due.min(Instant::now() + QUICKEST_LOOK / 10),
                _ = hangup.recv() => due = Instant::now(),
                () = sleep_until(due) => {}
            }
        }
    }

    /// Returns what it saw, what went wrong, and whether it has changed anything since.
    async fn reconcile(&mut self, cluster: &KubeCache) -> (LoginObservation, Option<String>, bool) {
        // The paths stay as they were at the join, since the ledger names them.
        let settings = Settings::system().context("the host's settings are not valid");
        if let Ok(settings) = &settings {
            send_if_new(&self.heartbeat, settings.fixed_heartbeat());
            self.server.apply(settings);
        }
        let keeper = &mut self.keeper;
        let saved = keeper.take_pool_config(cluster.pool_config.as_ref());
        let (found, written) = (keeper.follow_addresses().await, keeper.write_files().await);
        let observed = keeper.observe().await;
        // Without its files, the unit may still be the site's own.
        let acted = match step::step(&observed).filter(|_| written.is_ok()) {
            Some(action) => keeper.execute(action).await.map(|()| true),
            None => Ok(false),
        };
        let mut noted = Ok(());
        if observed.slurmctld == SlurmctldReply::Answers && !keeper.state.plan.joined {
            keeper.state.plan.joined = true;
            noted = keeper.store.save_state(&keeper.state);
            keeper.state.plan.joined = noted.is_ok();
        }
        let has_acted = matches!(acted, Ok(true));
        let errors = [written.err(), acted.err(), saved.err(), noted.err(), found.err(), settings.err()];
        (observed, errors.into_iter().flatten().next().map(|error| format!("{error:#}")), has_acted)
    }

    fn publish(&self, observed: &LoginObservation, cluster: &KubeCache, problem: Option<&str>) {
        let (state, old) = (&self.keeper.state, self.server.reports.borrow().clone());
        let mut report =
            report::report(state, observed, cluster, problem.or(cluster.bundle_problem.as_deref()));
        let generation = cluster.member().and_then(|member| member.metadata.generation);
        conditions::carry_over(&mut report.conditions, &old.conditions, generation);
        let revision = self.keeper.pool_config.as_ref().map_or("", |pool| &pool.bundle.revision);
        let status = report::member_status(state, &report, revision);
        send_if_new(&self.status, Some(StatusUpdate { status, generation }));
        if report.summary() != old.summary() {
            tracing::info!(node = report.node, phase = %report.phase, "{}", report.summary());
            tell_systemd(&[NotifyState::Status(&report.headline())]);
        }
        send_if_new(&self.server.reports, report);
    }

    async fn leave(mut self, mut responder: Option<Responder>) {
        // No status may be written over the goodbye.
        self.status.send_replace(None);
        let (SackdKeeper { state, store, systemd, .. }, reports) = (&mut self.keeper, &self.server.reports);
        // With this, `leave` can finish without an agent.
        state.plan.out_of_slurm = true;
        let _ = store.save_state(state).inspect_err(|error| tracing::warn!("{error:#}"));
        let advice = loop {
            let client = store.connect().await.ok();
            let cause =
                match sna_join::leave::finish_leave(state, None, client.as_ref(), systemd, store).await {
                    Ok(advice) => break advice,
                    Err(error) => format!("{error:#}. The agent tries again until that is fixed"),
                };
            tracing::warn!("{cause}");
            reports.send_modify(|report| (report.phase, report.blocker) = (Phase::Leaving, Some(cause)));
            responder.into_iter().for_each(|caller| _ = caller.send(Ok(())));
            tell_systemd(&[NotifyState::Watchdog]);
            responder =
                timeout(LEAVE_RETRY, self.calls.recv()).await.ok().flatten().map(|(_, caller)| caller);
        };
        tracing::info!(node = %state.node, "The host has left. {}", advice.join(" "));
        reports.send_modify(|report| (report.left, report.blocker) = (Some(advice), None));
        responder.into_iter().for_each(|caller| _ = caller.send(Ok(())));
        drop(self.calls);
        let _ = timeout(Duration::from_secs(2), reports.closed()).await;
        let _ = std::fs::remove_dir_all(sna_host::paths::RUN_DIR);
    }
}
