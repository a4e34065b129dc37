//! Starts each action, and takes in what it brings back. Nothing here chooses what to do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{FutureExt, TryFutureExt};
use sna_host::pool_config::PoolConfig;
use sna_plan::Event;
use sna_plan::node::{Action, Finished, Jobs, ProbeResult, Wake};
use sna_slurm::{NodeUpdate, StateChange};
use tokio::time::{Instant, timeout};

use crate::answers::{ActionFuture, ActionOutput, FinishedAction, without_output};
use crate::daemon::Daemon;

const DISCOVERY_PATIENCE: Duration = Duration::from_secs(75);

impl Daemon<'_> {
    pub fn execute(&mut self, action: Action) {
        let state = |state, reason: &String| NodeUpdate::state(state, Some(reason));
        let (hooks, systemd, slurmd) = (self.hooks.clone(), self.systemd.clone(), self.slurmd.clone());
        let work = match action.clone() {
            Action::ReadSlurm(query) => self.read_slurm(query),
            Action::Reserve => self.reserve(),
            Action::Unreserve(holder) => self.unreserve(holder),
            Action::Drain { reason } | Action::KeepForeign { reason } => {
                self.update(state(StateChange::Drain, &reason))
            }
            Action::Fail { reason } => self.update(state(StateChange::Fail, &reason)),
            Action::SetDown { reason } => self.update(state(StateChange::Down, &reason)),
            Action::Undrain => self.update(NodeUpdate::state(StateChange::Undrain, None)),
            Action::Resume => self.update(NodeUpdate::state(StateChange::Resume, None)),
            Action::UpdateRecord(attributes) => {
                self.update(NodeUpdate { attributes: *attributes, ..NodeUpdate::default() })
            }
            Action::DeleteRecord => self.delete_record(),
            Action::Rebook(reservations) => self.rebook(reservations),
            Action::InspectHost { hooks } => self.inspect_host(hooks),
            Action::StartSlurmd | Action::RestartSlurmd => self.start_slurmd(action == Action::RestartSlurmd),
            Action::StopSlurmd => without_output(async move { slurmd.stop().await }),
            Action::StartHook(hook) => {
                let seconds = self.rollout().and_then(|rollout| rollout.hook_timeout_seconds).unwrap_or(3600);
                let (node, limit) = (self.state.node.to_string(), Duration::from_secs(seconds.max(1).into()));
                without_output(async move { hooks.start(hook, node, limit).await })
            }
            Action::ResetHook(hook) => without_output(async move { hooks.reset(hook).await }),
            Action::Reboot => without_output(async move { systemd.reboot().await }),
            Action::LookUp => self.look_up(),
            Action::WriteFiles(files) => self.write_files(files),
            Action::TestKey => self.test_key(),
            Action::ProbeSlurmd => self.probe_slurmd(),
            Action::Diagnose => self.diagnose(),
            Action::Recheck { up_to } => {
                let monitor = self.sources.checks.monitor();
                without_output(async move {
                    monitor.context("the checks have not started")?.clear_latched(up_to).await;
                    Ok(())
                })
            }
            Action::RunChecks => {
                let monitor = self.sources.checks.monitor();
                without_output(async move {
                    monitor.context("the checks have not started")?.run_all().await;
                    Ok(())
                })
            }
            Action::AcceptHardware => self.accept_hardware(),
            Action::RunTest(run) => self
                .tests
                .run(*run)
                .map_ok(|outcome| ActionOutput::Reply(ProbeResult::Test(outcome)))
                .boxed_local(),
            Action::StopTest => return self.tests.stop(),
            Action::EndStrayTest => {
                let tests = self.tests.clone();
                without_output(async move { tests.end_stray().await })
            }
            Action::ResetGpus(gpus) => self.reset_gpus(gpus),
            Action::TellJobs(notice) => self.tell_jobs(notice),
            Action::FileTicket(ticket) => self.file_ticket(*ticket),
            Action::ForgetPreviousKey => return self.changed_at_once(|daemon| daemon.previous_key = None),
            Action::EnterPool => return self.changed_at_once(Self::enter_pool),
            Action::Answer { id, result } => {
                if let Some(responder) = self.responders.remove(&id) {
                    let _ = responder.send(result);
                }
                return;
            }
            Action::FinishLeaving | Action::Exit => return,
        };
        let began = Instant::now();
        let finished = move |output| FinishedAction { action, output, took: began.elapsed() };
        self.running.push(work.map(finished).boxed_local());
    }

    /// The next step must see the change, so the loop is woken.
    fn changed_at_once(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        self.sources.version += 1;
        self.save();
    }

    fn accept_hardware(&self) -> ActionFuture {
        let monitor = self.sources.checks.monitor();
        without_output(async move {
            let monitor = monitor.context("the checks have not started yet")?;
            let accepted = timeout(DISCOVERY_PATIENCE, monitor.accept_hardware()).await.unwrap_or(false);
            ensure!(accepted, "the hardware cannot be read just now: see `slurm-node-agent status`");
            Ok(())
        })
    }

    /// The pool that `spec.nodeSet` names, while the host is in another.
    pub fn destination(&self) -> Option<&Result<Arc<PoolConfig>, String>> {
        let (pool, config) = self.answers.lookups.destination.as_ref()?;
        (*pool == self.state.host.spec.node_set && *pool != self.state.pool).then_some(config)
    }

    fn enter_pool(&mut self) {
        let Some(Ok(pool_config)) = self.destination().cloned() else { return };
        let pool = self.state.host.spec.node_set.clone();
        self.adopt(pool_config);
        let from = std::mem::replace(&mut self.state.pool, pool.clone());
        let message = format!("The host has moved from the NodeSet {from} to {pool}.");
        self.announce(Event::normal("Moved", message));
        self.to_kubernetes.pool.send_replace(pool);
    }

    pub fn take_result(&mut self, FinishedAction { action, output, took }: FinishedAction) -> Wake {
        let result =
            output.map(|output| self.take_output(&action, output)).map_err(|error| format!("{error:#}"));
        let has_read = !matches!(action, Action::ReadSlurm(_)) || self.answers.slurm.view.error.is_none();
        self.server.counters.acted(&action, result.is_ok() && has_read);
        match &result {
            Err(error) => tracing::warn!(node = %self.state.node, "{error}"),
            Ok(_) => tracing::debug!(node = %self.state.node, ?action, ?took, "done"),
        }
        Wake::Finished(Box::new(Finished { action, result, took }))
    }

    fn take_output(&mut self, action: &Action, output: ActionOutput) -> ProbeResult {
        match output {
            ActionOutput::Reply(reply) => return reply,
            ActionOutput::Slurm(answer) => {
                let wants_steps = matches!(action, Action::ReadSlurm(query) if query.steps);
                // After Slurm, so that a job that it has just started is found in one or the other.
                self.answers.steps = if wants_steps { self.read_steps() } else { Jobs::Unknown };
                self.answers.routes.note(&answer);
                self.answers.slurm = *answer;
            }
            ActionOutput::Host(inspection) => {
                self.sources.version += u64::from(inspection.fetched != self.answers.host.fetched);
                self.answers.host = *inspection;
                self.read_addresses();
            }
            ActionOutput::Started(inputs) => self.answers.host.started_with = Some(inputs),
            ActionOutput::Lookups(mut lookups) => {
                if lookups.names.is_some() && lookups.names != self.state.host.names {
                    self.state.host.names = lookups.names.take();
                    self.sources.version += 1;
                }
                self.answers.lookups = *lookups;
                self.read_addresses();
            }
            ActionOutput::Files(mut written) => {
                if let Some(changes) = written.claims.take() {
                    self.state.host.changes = changes;
                    self.sources.version += 1;
                }
                self.answers.files = *written;
            }
        }
        ProbeResult::Done
    }
}
