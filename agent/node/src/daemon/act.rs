//! Reads, decides and acts, one action at a time.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use sna_api::events::Event;
use sna_plan::health::Finding;
use sna_plan::{Action, MAX_RECOVERIES, NodeLookup, Notice, Phase, decide};
use sna_slurm::{Node, NodeUpdate, StateChange};

use super::{Daemon, tell_systemd};
use crate::files::{self, PRIVATE};
use crate::paths::GATE;

/// More than any one change needs. It bounds a fight with another writer.
const MAX_STEPS: usize = 20;
/// Slurm's default KillWait is 30 s.
const KILL_PATIENCE: Duration = Duration::from_secs(35);
const STALE_AFTER: Duration = Duration::from_millis(5);
/// An administrator's resume leaves the node open this long at most while the checks run again.
const RECHECK_PATIENCE: Duration = Duration::from_millis(500);

impl Daemon {
    /// Returns whether the node is out of Slurm for good.
    pub(super) async fn converge(&mut self) -> anyhow::Result<bool> {
        self.sync_health();
        self.health.is_fresh = false;
        self.sync_place();
        // A drain does not wait for lookups, files or systemd; everything else does.
        let (mut configured, mut acted) = (false, false);
        let (mut tuned, mut key_tried, mut claims_read, mut resumed) = (false, false, false, false);
        self.problems.action = None;
        for _ in 0..MAX_STEPS {
            if self.state.progress.out_of_slurm {
                return Ok(true);
            }
            tell_systemd(&[NotifyState::Watchdog]);
            if !configured && (acted || !self.drain_is_due()) {
                self.configure().await;
                configured = true;
            }
            claims_read |= self.awaits_deletion();
            if configured {
                self.observe().await
            } else {
                self.observe_slurm().await
            }
            let now = sna_api::now();
            match self.state.progress.memory.observe(&self.seen.facts, now) {
                // The operator lifts drains and deletes records as its pods come and go.
                Some(_) if self.is_sidecar() => {}
                Some(Notice::ResumedInSlurm) => {
                    self.health.clear_latched(RECHECK_PATIENCE).await;
                    self.state.progress.agenda.forget_repairs();
                    resumed = true;
                    continue;
                }
                Some(Notice::RecordLost) => self.note(Event::warning(
                    "RecordLost",
                    "The node was deleted in Slurm; registering it again. Use `remove` to take a host out.",
                )),
                Some(Notice::GaveUp) => self.note(Event::warning("NotResumed", self.gave_up_message())),
                None => {}
            }
            if self.seen.facts.reading == NodeLookup::Missing && self.prepare_new_record() {
                configured = false;
                continue;
            }
            if self.reject_old_record() {
                continue;
            }

            let mut memory = self.state.progress.memory.clone();
            let action = decide(&mut memory, &self.seen.facts, now);
            if !matches!(
                action,
                Some(Action::Drain { .. } | Action::KeepForeign { .. } | Action::SetDown { .. })
            ) {
                if !configured {
                    self.configure().await;
                    configured = true;
                    continue;
                }
                if !std::mem::replace(&mut tuned, true) && self.tune().await {
                    continue;
                }
            }
            self.state.progress.memory = memory;
            let Some(action) = action else {
                if !std::mem::replace(&mut key_tried, true) && self.try_key().await {
                    configured = false;
                    continue;
                }
                if self.slurmd_hangs().await {
                    self.configuration.started_with = Some(String::new());
                    continue;
                }
                if self.awaits_deletion() && !claims_read {
                    continue;
                }
                if self.advance_work().await {
                    configured = false;
                    continue;
                }
                break;
            };
            if action == Action::DeleteRecord {
                self.keep_foreign_features();
            }
            if action.needs_saved_memory(&self.seen.facts) && !self.save_and_look_again().await {
                continue;
            }
            // Once the record is gone, only the saved state knows of another party's drain.
            let ends_record = matches!(action, Action::StopSlurmd | Action::DeleteRecord);
            if ends_record && self.seen.facts.leave.is_none() && self.state != self.saved {
                self.problems.action = Some("the record stays while the state cannot be saved".to_owned());
                break;
            }
            let outcome = self.perform(&action, std::mem::take(&mut resumed)).await;
            self.counters.acted(&action, outcome.is_ok());
            if let Err(error) = outcome {
                tracing::warn!(node = %self.state.node, "{error:#}");
                self.problems.action = Some(format!("{error:#}"));
                break;
            }
            self.state.progress.memory.performed(&action, now);
            acted = true;
            if matches!(action, Action::StartSlurmd | Action::RestartSlurmd) {
                // A new record lacks what was set in the old one.
                (tuned, self.state.progress.old_slurmd_runs) = (false, false);
            }
            self.pace.stir();
        }
        self.conclude().await;
        Ok(self.state.progress.out_of_slurm)
    }

    /// A busy disk can take seconds, in which an administrator may drain the node. Returns whether
    /// the reading still holds.
    async fn save_and_look_again(&mut self) -> bool {
        let started = std::time::Instant::now();
        self.save();
        if started.elapsed() < STALE_AFTER {
            return true;
        }
        let before = self.seen.node.as_ref().map(Node::record);
        self.read_node().await.ok().flatten().map(|node| node.record()) == before
    }

    pub(super) fn drain_is_due(&self) -> bool {
        let progress = &self.state.progress;
        let due = |finding: &Finding| finding.drains && !(finding.budgeted && self.planned.deferred);
        let fault = self.health.findings().is_some_and(|findings| findings.iter().any(due));
        let open = self.seen.facts.reading.record().is_some_and(|record| !record.closed());
        open && (fault || !progress.spec.drain.is_empty() || !progress.holds.is_empty())
    }

    async fn conclude(&mut self) {
        self.review_diagnosis().await;
        if self.has_come_to_rest() && !std::mem::replace(&mut self.state.progress.joined, true) {
            self.note(Event::normal(
                "Joined",
                format!("The host has joined the NodeSet {}.", self.state.pool),
            ));
        }
        self.save();
        self.publish();
    }

    /// Slurm has confirmed the record, or a fault keeps the host from going further.
    fn has_come_to_rest(&self) -> bool {
        let facts = &self.seen.facts;
        if self.is_sidecar() {
            return facts.findings.is_some();
        }
        let down_yet_answering =
            facts.reading.record().is_some_and(|record| record.down && !record.not_responding);
        let settled =
            matches!(self.phase(), Phase::Ready | Phase::Drained | Phase::Draining) || down_yet_answering;
        let confirmed = facts.registered && settled && self.invalid_registration().is_none();
        let held_back =
            !facts.admitted_this_boot && !facts.checks_passed() && facts.reading != NodeLookup::Unknown;
        facts.findings.is_some() && (confirmed || held_back) && self.setup_faults().is_empty()
    }

    pub(super) fn gave_up_message(&self) -> String {
        format!(
            "The host went down more than {MAX_RECOVERIES} times in an hour, so it stays down. Find the cause, then run \
             `scontrol update nodename={} state=resume`.",
            self.state.node
        )
    }

    async fn perform(&mut self, action: &Action, after_resume: bool) -> anyhow::Result<()> {
        let note = match action {
            Action::Drain { reason } => {
                self.set_state(StateChange::Drain, Some(reason)).await?;
                if after_resume {
                    Event::warning(
                        "DrainedAgain",
                        format!(
                            "The node was resumed in Slurm, but holds remain: {}.",
                            self.holds_with_remedies()
                        ),
                    )
                } else {
                    Event::normal("Draining", format!("Set to drain: {reason}"))
                }
            }
            Action::KeepForeign { reason } => {
                self.set_state(StateChange::Drain, Some(reason)).await?;
                Event::normal(
                    "ForeignDrainKept",
                    format!("Kept another party's drain, which Slurm would have dropped: {reason}"),
                )
            }
            Action::Undrain | Action::Resume => {
                self.set_state(
                    if *action == Action::Resume { StateChange::Resume } else { StateChange::Undrain },
                    None,
                )
                .await?;
                Event::normal("Resumed", "No hold is left, so the node takes jobs.")
            }
            Action::SetDown { reason } => {
                self.set_state(StateChange::Down, Some(reason)).await?;
                Event::warning("Forced", "Set DOWN by a forced removal, which kills the node's jobs.")
            }
            Action::StartSlurmd | Action::RestartSlurmd => {
                self.start_slurmd(*action == Action::RestartSlurmd).await?;
                Event::normal(
                    "SlurmdStarted",
                    if *action == Action::StartSlurmd {
                        "Started slurmd."
                    } else {
                        "Restarted slurmd; jobs go on."
                    },
                )
            }
            Action::StopSlurmd => {
                self.await_killed_steps().await;
                return self.slurmd.stop().await;
            }
            Action::DeleteRecord => {
                let slurm = self.route.last.as_ref().context("Slurm cannot be reached")?;
                slurm.delete(&self.state.node).await.context("the node could not be deleted in Slurm")?;
                Event::normal("RecordDeleted", "Deleted the node's record in Slurm.")
            }
            Action::FinishLeaving => {
                self.state.progress.out_of_slurm = true;
                self.save();
                return Ok(());
            }
        };
        self.note(note);
        Ok(())
    }

    /// It is slurmd that kills the jobs of a forced leave, so stopping it at once would orphan them.
    async fn await_killed_steps(&self) {
        let started = std::time::Instant::now();
        let told_to_kill = self.seen.facts.reading.record().is_some_and(|record| record.down);
        while told_to_kill && started.elapsed() < KILL_PATIENCE && self.has_steps() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn set_state(&self, state: StateChange, reason: Option<&String>) -> anyhow::Result<()> {
        let slurm = self.route.last.as_ref().context("Slurm cannot be reached")?;
        let updated =
            slurm.update(&self.state.node, &NodeUpdate::state(state, reason.map(String::as_str))).await;
        updated.with_context(|| format!("the node could not be set to {state:?} in Slurm"))
    }

    async fn start_slurmd(&mut self, again: bool) -> anyhow::Result<()> {
        let gate = Path::new(GATE);
        if !gate.exists() {
            files::write(gate, b"", PRIVATE)?;
        }
        self.slurmd.start(again || self.seen.slurmd_failed).await?;
        let inputs = self
            .configuration
            .started_with
            .insert(self.configuration.start_inputs.clone().unwrap_or_default());
        files::write(gate, inputs.as_bytes(), PRIVATE).map(drop)
    }
}
