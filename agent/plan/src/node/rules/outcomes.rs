//! What is noted as an action starts, and what is learnt from how it ended.

use std::time::Duration;

use super::NodeReconciler;
use crate::Event;
use crate::node::ownership::MAY_STILL_LAND;
use crate::node::transient::{CheckRun, FailedAttempts};
use crate::node::{Action, ActionQueue, AttributeUpdate, Finished, Presence, ProbeResult, ReservedBy};

/// A write that took longer may have landed after a drain that the mirror has shown.
const LATE: Duration = Duration::from_millis(500);
/// Many times as long as a read takes while Slurm is at rest.
const BUSY: Duration = Duration::from_millis(200);
const EVENT_DELAY: Duration = Duration::from_secs(60);
/// `scontrol` tries for 9 s to reach a slurmctld that is away.
const SLOW_FAILURE: Duration = Duration::from_secs(5);
/// The controller reads Slurm every 2 s.
const MIRROR_LAG: Duration = Duration::from_secs(3);

impl NodeReconciler<'_> {
    pub fn note_start(&mut self, action: &Action) {
        let (observed, late) = (self.observed, &mut self.transient.late_write);
        if action.sets_state() {
            self.saved.ownership.in_memory.restored = None;
            if late.until.is_none() {
                late.foreign_drain_number = observed.kubernetes.foreign_drain.as_ref().map_or(0, |it| it.0);
            }
        }
        match action {
            Action::KeepForeign { reason } => self.saved.ownership.in_memory.restored = Some(reason.clone()),
            Action::Drain { .. } | Action::Fail { .. } => {
                self.saved.ownership.sending_drain();
                self.transient.sent_sequence =
                    self.saved.recheck.is_none().then_some(observed.checks.sequence);
            }
            Action::Undrain | Action::Resume => {
                self.saved.ownership.sending_release(self.now.wall);
                self.transient.released_at = Some(self.now.uptime);
            }
            Action::Unreserve(ReservedBy::Agent) | Action::DeleteRecord => {
                self.transient.reservation.presence = Presence::Unknown;
                self.transient.deleting_record = *action == Action::DeleteRecord;
            }
            Action::RunTest(_) => self.transient.tests.has_started = true,
            Action::ResetGpus(gpus) => self.note_reset(gpus),
            Action::StartSlurmd | Action::RestartSlurmd => {
                let slurmd = &mut self.transient.slurmd;
                (slurmd.starts, slurmd.started_at) = (slurmd.starts.saturating_add(1), Some(self.now.uptime));
                (slurmd.started_from, slurmd.unregistered_since) = (self.observed.network.source, None);
                (slurmd.is_starting, self.transient.record_is_gone) = (true, false);
                // A new record lacks what was set in the old one.
                let round = &mut self.transient.round;
                (round.sent_attributes, round.sent_topology, round.sent_mark) = (false, false, false);
            }
            _ => {}
        }
    }

    /// Returns whether it was a read of Slurm.
    pub fn handle_outcome(&mut self, Finished { action, result, took }: &Finished) -> bool {
        let Some(queue) = action.queue() else { return false };
        self.transient.running.remove(&queue);
        if matches!(action, Action::Undrain | Action::Resume) && (result.is_ok() || *took < LATE) {
            self.saved.ownership.unanswered_releases.pop();
        }
        if action.sets_state() && *took >= LATE {
            let (now, late) = (self.now.uptime, &mut self.transient.late_write);
            let may_land_until = result.is_err().then_some(now + Duration::from_secs(MAY_STILL_LAND));
            late.unanswered_until = late.unanswered_until.max(may_land_until);
            late.until = late.until.max(late.unanswered_until).max(Some(now + *took + MIRROR_LAG));
        }
        let error = result.as_ref().err();
        match (action, result) {
            (Action::ReadSlurm(_), _) => {
                self.transient.read.was_slow = *took >= LATE;
                let answered_in = if self.slurm_is_away() { Duration::ZERO } else { *took };
                self.transient.read_times = [self.transient.read_times[1], answered_in];
                // It has no answer that could be stale, and the next would take as long to fail.
                if *took >= SLOW_FAILURE && self.slurm_is_away() {
                    self.transient.read.host_was_ready =
                        self.transient.read.query.steps && self.host_is_ready();
                    self.transient.round.read_due = None;
                }
                return true;
            }
            (Action::InspectHost { .. }, _) => self.transient.slurmd.is_starting = false,
            (Action::WriteFiles(_), _) => {}
            (Action::LookUp, _) => {
                self.transient.looked_up = self.transient.lookup.map(|(version, _)| version)
            }
            (Action::Reserve | Action::Unreserve(_), _) => self.reservation_changed(action, error),
            (Action::UpdateRecord(update), _) => self.record_updated(update, error),
            (Action::Recheck { up_to }, _) => {
                self.saved.recheck.take_if(|wanted| wanted == up_to);
                self.begin_round();
            }
            (Action::RunChecks, _) => {
                self.transient.check_run.take_if(|run| *run == CheckRun::Running);
                self.begin_round();
            }
            (Action::AcceptHardware, _) => {
                self.hardware_was_read(error);
                self.begin_round();
            }
            (Action::StartHook(_) | Action::ResetHook(_) | Action::Reboot, _) => {
                self.work_step_ended(action, error)
            }
            (Action::RunTest(_) | Action::EndStrayTest, _) => self.test_ended(result),
            (Action::ResetGpus(_), _) => self.reset_ended(error),
            (Action::TellJobs(notice), _) => self.jobs_were_told(notice, result),
            (Action::FileTicket(ticket), _) => self.ticket_was_filed(ticket, error),
            (_, Ok(ProbeResult::Key(verdict))) => self.handle_key_verdict(*verdict),
            (_, Ok(ProbeResult::Diagnosis(cause))) => {
                self.transient.slurmd.diagnosis = self.transient.slurmd.diagnose_at.map(|_| cause.clone())
            }
            (_, Ok(ProbeResult::SlurmdHangs)) => {
                let log = self.observed.host.slurmd_log;
                let text = format!("slurmd runs but does not answer, so the agent restarts it. See {log}.");
                self.events.push(Event::warning("SlurmdHung", text));
                self.transient.slurmd.hangs = true;
                self.begin_round();
            }
            _ if queue == ActionQueue::Probe => {}
            (_, Ok(_)) => {
                self.performed(action);
                let ownership = &mut self.saved.ownership;
                if let Action::KeepForeign { reason } = action
                    && *took < LATE
                    && !ownership.has_replaced_foreign(reason)
                {
                    ownership.in_memory.restored = None;
                }
                self.begin_round();
            }
            (_, Err(error)) => {
                self.transient.deleting_record = false;
                self.transient.round.error = Some(error.clone());
            }
        }
        self.transient.host_is_known &=
            queue != ActionQueue::Host || matches!(action, Action::InspectHost { .. });
        false
    }

    /// No read runs beside a write, so the observation still has the record as it was before.
    fn performed(&mut self, action: &Action) {
        let (record, ownership) = (self.observed.slurm.node.record(), &mut self.saved.ownership);
        let event = match action {
            Action::Drain { reason } | Action::Fail { reason } => {
                ownership.drained(reason, record.map_or(0, |record| record.read_at));
                ownership.mark_shown(self.transient.sent_sequence.unwrap_or(0));
                self.holds = self.derive_holds();
                let is_for_tests = self.holds.iter().all(|cause| cause.hold().is_for_tests());
                if std::mem::take(&mut self.transient.was_resumed) && !is_for_tests {
                    let holds = self.holds_with_remedies();
                    let text = format!(
                        "The node was resumed in Slurm, but holds remain, so the agent has drained it \
                         again: {holds}."
                    );
                    Event::warning("DrainedAgain", text)
                } else {
                    let text = format!("The agent has drained the node, with the reason: {reason}");
                    // In a mass drain, the statuses that someone waits for go first.
                    let is_crowded = self.is_requested_drain() && self.transient.read_times[1] >= BUSY;
                    Event {
                        delay: if is_crowded { EVENT_DELAY } else { Duration::ZERO },
                        ..Event::normal("Draining", text)
                    }
                }
            }
            Action::KeepForeign { reason } => {
                ownership.note_foreign(reason, false);
                let text = format!(
                    "The agent has restored someone else's drain, which Slurm would have dropped: {reason}"
                );
                Event::normal("ForeignDrainKept", text)
            }
            Action::Undrain | Action::Resume => {
                self.transient.round.has_released = true;
                let resumed_at = (*action == Action::Resume).then_some(self.now.wall);
                record.into_iter().for_each(|record| ownership.released(record, resumed_at));
                Event::normal("Resumed", "No hold is left, so the node takes jobs.")
            }
            Action::SetDown { .. } => {
                Event::warning("Forced", "A forced removal has set the node DOWN, which kills its jobs.")
            }
            Action::StartSlurmd | Action::RestartSlurmd => {
                self.transient.slurmd.hangs = false;
                self.transient.slurmd.start_ended_at = Some(self.now.uptime);
                let text = match action {
                    Action::RestartSlurmd => "Restarted slurmd. Running jobs are not affected.",
                    _ => "Started slurmd.",
                };
                Event::normal("SlurmdStarted", text)
            }
            Action::DeleteRecord => {
                (ownership.reserved, self.transient.record_is_gone) = (false, true);
                self.transient.reservation.presence = Presence::Absent;
                Event::normal("RecordDeleted", "The agent has deleted the node in Slurm.")
            }
            Action::Rebook(names) => {
                self.saved.bookings.retain(|name| !names.contains(name));
                let names: Vec<_> =
                    names.iter().map(String::as_str).filter(|it| !it.ends_with('.')).collect();
                if names.is_empty() {
                    return;
                }
                let names = crate::one_line(&names.join(", "), 300);
                Event::normal("Rebooked", format!("The node is back in these reservations: {names}."))
            }
            _ => return,
        };
        self.events.push(event);
    }

    fn reservation_changed(&mut self, action: &Action, error: Option<&String>) {
        let (now, known) = (self.now.uptime, &mut self.transient.reservation);
        let failures = if *action == Action::Reserve { &mut known.not_made } else { &mut known.not_deleted };
        let count = failures.map_or(0, |failures| failures.count).saturating_add(1);
        *failures = error.map(|_| FailedAttempts { count, at: now });
        match (action, error) {
            (Action::Reserve, None) => {
                (known.presence, known.checked_at, known.is_saved) = (Presence::Present, now, false)
            }
            (Action::Unreserve(ReservedBy::Agent), None) => {
                (known.presence, self.saved.ownership.reserved) = (Presence::Absent, false)
            }
            (_, None) => {}
            (Action::Reserve, Some(error)) => {
                // The request may have landed all the same.
                known.presence = Presence::Unknown;
                if count > 2 || self.observed.slurm.node.record().is_none() {
                    return;
                }
                // The first failure may be Slurm's going away, which the status tells of.
                if count == 2 {
                    let text = format!(
                        "{error}. Until the agent can make its reservation, `scontrol update state=resume` lets \
                         jobs start on the node despite its holds."
                    );
                    self.events.push(Event::warning("NotReserved", text));
                }
            }
            (_, Some(error)) => return self.transient.round.error = Some(error.clone()),
        }
        self.read_again();
    }

    /// A refusal here holds up nothing else.
    fn record_updated(&mut self, update: &AttributeUpdate, error: Option<&String>) {
        match error {
            _ if update.instance_id.is_some() => {
                self.transient.mark_failed_at = error.map(|_| self.now.uptime)
            }
            Some(error) => {
                let what = match update.topology {
                    Some(_) => "topology, which topology.yaml must define,",
                    None => "settings",
                };
                self.transient.attribute_error = Some(format!("the node's {what} could not be set: {error}"));
            }
            None => {
                self.attributes_were_set(update);
                if let Some(features) = &update.features {
                    let text = format!("The node's features are now {}.", features.join(","));
                    self.events.push(Event::normal("FeaturesChanged", text));
                }
            }
        }
        self.read_again();
    }

    /// Slurm has no compare-and-swap, so a late write of ours replaces whatever was set meanwhile.
    pub fn follow_late_write(&mut self) {
        let (now, late) = (self.now.uptime, &mut self.transient.late_write);
        let Some(until) = late.until else { return };
        let newest = self.observed.kubernetes.foreign_drain.as_ref();
        if let Some((number, reason)) = newest.filter(|seen| seen.0 > late.foreign_drain_number) {
            late.foreign_drain_number = *number;
            self.saved.ownership.note_foreign(reason, true);
            self.begin_round();
        } else if until <= now && !self.transient.running.contains(&ActionQueue::Write) {
            // A release has waited for this moment. A drain that was answered has been read back already.
            let is_settled = late.unanswered_until.is_none() && !self.transient.requested.is_empty();
            (late.until, late.unanswered_until) = (None, None);
            if !is_settled {
                self.read_again();
            }
        }
    }
}
