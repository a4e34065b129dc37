//! Closing the node and opening it again.
//!
//! The reservation is ours alone, and stands for as long as any hold does. The node's state and reason
//! are shared with administrators and with Slurm, and only show why. Opening goes the other way round.

use std::time::Duration;

use super::holds::{HoldCause, Shown};
use super::identity::Identity;
use super::ownership::{Context, Notice, Owner};
use super::state::Failures;
use super::{
    Action, ActionQueue, Jobs, KubeContact, Leave, NodeLookup, Pass, Power, Presence, ReservedBy, SlurmNode,
};
use crate::{BIRTH_REASON, Event, Hold, drain_reason};

/// DRAIN goes first, since it needs one request less. The reservation waits for it only this long.
pub(super) const DRAIN_HEAD_START: Duration = Duration::from_millis(30);
/// Until the record names our reservation, it is looked up no more often than this.
const RESERVATION_TRUSTED: Duration = Duration::from_secs(2);

impl Pass<'_> {
    pub(super) fn is_reserved(&self) -> bool {
        self.session.reservation.presence == Presence::Present
    }

    /// Slurm would not make the reservation, so the node's state has to do alone.
    pub(super) fn cannot_reserve(&self) -> bool {
        !self.is_reserved() && self.session.reservation.not_made.is_some()
    }

    /// Slurm starts no new job here.
    pub(super) fn is_closed(&self) -> bool {
        self.record().is_some_and(|record| record.closed() || self.is_reserved())
    }

    /// A job could start at this moment, against a hold that DRAIN can close the node for.
    pub(super) fn drain_is_urgent(&self) -> bool {
        let open = self.record().is_some_and(|record| !record.closed()) && !self.is_reserved();
        let shows_at_once = self.holds.iter().any(|cause| cause.shown() == Shown::AtOnce);
        open && shows_at_once && self.session.identity == Identity::Ours
    }

    /// When the reservation is to be asked for, if it is.
    pub(super) fn reserve_at(&self) -> Option<Duration> {
        let record_stays_drained =
            self.saved.leave == Some(Leave::BackOut { keep_record: true }) && self.drained();
        let wanted = !self.holds.is_empty()
            && self.session.identity == Identity::Ours
            && self.seen.slurm.node != NodeLookup::Missing
            && !record_stays_drained
            && !self.session.deleting_record;
        if !wanted || self.is_reserved() || self.is_running(ActionQueue::Reservation) {
            return None;
        }
        let head_start = self.session.round.began.filter(|_| {
            self.drain_is_urgent() && !self.seen.config.cluster.boots_nodes && self.session.round.changes == 0
                || self.is_running(ActionQueue::Write)
        });
        Some(
            self.retry_at(self.session.reservation.not_made)
                .max(head_start.map_or(Duration::ZERO, |at| at + DRAIN_HEAD_START)),
        )
    }

    fn retry_at(&self, failures: Option<Failures>) -> Duration {
        let Some(Failures { count, at }) = failures else { return Duration::ZERO };
        // While Slurm is away, the first to reach it again should be this request.
        let most = Duration::from_secs(if self.record().is_some() { 60 } else { 2 });
        at + (Duration::from_millis(125) * (1 << count.min(10))).min(most)
    }

    pub(super) fn reserve_if_due(&mut self) {
        if self.reserve_at().is_some_and(|at| at <= self.now.uptime) {
            self.saved.ownership.reserved = true;
            self.start(Action::Reserve);
        }
    }

    /// Takes in a fresh reading.
    pub(super) fn observe_reservation(&mut self) {
        let (read, is_changing) = (&self.session.read, self.is_running(ActionQueue::Reservation));
        let (answer, asked) = (self.seen.slurm.reservation, read.query.reservation);
        let shows_ours = self.record().map(|record| record.reserved_by == Some(ReservedBy::Agent));
        let is_old = self.since(self.session.reservation.checked_at) >= RESERVATION_TRUSTED;
        if read.overlapped || is_changing {
            return;
        }
        let known = &mut self.session.reservation;
        match (known.presence, shows_ours) {
            _ if answer != Presence::Unknown => {
                (known.presence, known.checked_at) = (answer, self.now.uptime);
                let ownership = &mut self.saved.ownership;
                let cut_off = self.seen.kubernetes.contact != KubeContact::Current;
                ownership.unaccounted |= answer == Presence::Present && !ownership.reserved && cut_off;
                ownership.reserved = answer == Presence::Present;
            }
            // slurmctld may come back from a crash without it.
            (Presence::Present, None) if self.seen.slurm.node == NodeLookup::Unknown => {
                known.presence = Presence::Unknown
            }
            (Presence::Present, Some(false)) if is_old && asked => known.presence = Presence::Unknown,
            (Presence::Present, Some(false)) if is_old => self.ask(|query| query.reservation = true),
            (Presence::Absent | Presence::Unknown, Some(true)) if asked => known.presence = Presence::Present,
            (Presence::Absent | Presence::Unknown, Some(true)) => self.ask(|query| query.reservation = true),
            _ => {}
        }
    }

    /// Takes in a fresh reading. Returns false if it cannot be judged without another.
    pub(super) fn observe_ownership(&mut self, record: &SlurmNode) -> bool {
        let ownership = &mut self.saved.ownership;
        if ownership.may_be_rolled_back(record) {
            if !self.session.read.query.slurmctld_start {
                self.ask(|query| (query.slurmctld_start, query.reservation) = (true, true));
                return false;
            }
            let started = self.seen.slurm.slurmctld_started;
            // Times are whole seconds, so a start that is known from before the change may look later.
            let is_new = started > self.session.slurmctld_started;
            // A slurmctld that has only just started may not show when.
            self.session.slurmctld_started = started.or(Some(record.read_at + 1));
            if started.is_none() || is_new && started >= ownership.unsaved_since {
                ownership.forget_change();
            }
        }
        let context = Context {
            wall: self.now.wall,
            registered: self.registered(),
            down_is_at_risk: self.seen.config.cluster.registration_lifts_down
                && !self.seen.host.slurmd.is_stopped()
                && self.admitted()
                && !self.registered(),
            write_is_out: self.session.late_write.unanswered_until.is_some(),
            cut_off: self.seen.kubernetes.contact != KubeContact::Current,
        };
        match self.saved.ownership.observe(record, &context) {
            // The operator lifts drains as its pods come and go.
            Some(_) if self.is_sidecar() => {}
            Some(Notice::Resumed { shown }) => {
                self.session.was_resumed = true;
                self.recheck(shown);
            }
            Some(Notice::GaveUp) => self.events.push(Event::warning("NotResumed", self.gave_up_message())),
            None => {}
        }
        true
    }

    /// An administrator has said "fixed".
    pub(super) fn recheck(&mut self, up_to: u64) {
        self.saved.maintenance.forget_repairs();
        self.saved.recheck = self.saved.recheck.max(Some(up_to));
    }

    pub(super) fn may_resume(&self) -> bool {
        // A long reboot of ours is no outage that the policy could mean.
        let allowed =
            self.seen.orders.resume_after_outage || self.saved.maintenance.has_caused(super::work::DOWN);
        allowed && !self.saved.ownership.gave_up
    }

    /// The write that makes the node's state and reason what they should be.
    pub(super) fn close(&mut self, record: &SlurmNode) -> Option<Action> {
        let ownership = &self.saved.ownership;
        let owner = ownership.owner(record);
        // Slurm's complaint is the more useful reason, and it would come back at once.
        if record.invalid_registration || record.power.is_changing() {
            return None;
        }
        let action = match &ownership.foreign {
            // The reason that stands is ours, and would pass for our drain once we had forgotten why not.
            Some(foreign)
                if ownership.is_slurms_drain(record) || ownership.has_replaced_foreign(&record.reason) =>
            {
                Action::KeepForeign { reason: foreign.reason.clone() }
            }
            _ if owner == Owner::Foreign => return None,
            // A DOWN is the operator's to lift, and so is a drain of theirs that Slurm has lost.
            _ if self.is_sidecar() && !matches!(owner, Owner::Nobody | Owner::Agent) => return None,
            Some(foreign) if !self.is_sidecar() || self.session.late_write.until.is_some() => {
                Action::KeepForeign { reason: foreign.reason.clone() }
            }
            _ if owner == Owner::Outage && !self.may_resume() => return None,
            _ => self.show_holds(record, owner)?,
        };
        // Without the reservation, Slurm could start to boot the node for a job before this write lands.
        let could_boot = self.seen.config.cluster.boots_nodes && !record.closed() && !self.holds.is_empty();
        if could_boot && !self.session.read.was_reserved && !self.cannot_reserve() {
            // The end of that request brings a reading.
            if !self.is_running(ActionQueue::Reservation) {
                self.read_again();
            }
            return None;
        }
        Some(action)
    }

    fn show_holds(&mut self, record: &SlurmNode, owner: Owner) -> Option<Action> {
        let soonest = self.holds_for_reason().map(HoldCause::shown).max()?;
        let stands = owner == Owner::Agent && (record.drain || record.fail);
        let has_jobs = record.busy || self.seen.steps == Jobs::Some;
        let is_idle = record.idle && self.seen.steps == Jobs::None;
        if soonest == Shown::OnceIdle && !stands && !is_idle && !self.cannot_reserve() {
            return None;
        }
        let holds: Vec<Hold> = self.holds_for_reason().map(HoldCause::hold).collect();
        let reason = drain_reason(&holds);
        let fails =
            self.seen.config.cluster.runs_epilog && !record.down && (has_jobs || record.fail && !is_idle);
        let ownership = &mut self.saved.ownership;
        // Until the checks have run, the standing reason may know of more holds than we do.
        let knows_more = !self.seen.checks.complete && self.seen.checks.findings.is_empty();
        if stands && record.fail == fails && ownership.shows(record, &reason) {
            if self.saved.recheck.is_none() {
                ownership.mark_shown(self.session.read.sequence);
            }
            return None;
        }
        if stands && knows_more {
            return None;
        }
        Some(if fails { Action::Fail { reason } } else { Action::Drain { reason } })
    }

    /// Whether the host could run a job that Slurm gave it now.
    pub(super) fn is_fit(&self, record: &SlurmNode) -> bool {
        let is_newborn = record.drain && record.reason.starts_with(BIRTH_REASON);
        // A record that was made anew may be that of a host that was removed meanwhile.
        let unconfirmed = is_newborn && self.seen.kubernetes.contact != KubeContact::Current;
        self.holds.is_empty()
            && self.checks_passed()
            && self.registered()
            && !record.invalid_registration
            && !self.is_misaddressed()
            && !unconfirmed
            && !self.saved.ownership.unaccounted
            && !self.awaits_kubernetes()
            && self.seen.shutdown.is_none()
    }

    /// The next write toward an open node: the state first, and the reservation once that is seen to be right.
    pub(super) fn release(&self, record: &SlurmNode) -> Option<Action> {
        let ownership = &self.saved.ownership;
        let owner = ownership.owner(record);
        let is_ours = match owner {
            Owner::Agent => true,
            Owner::Outage | Owner::Registration => !self.is_sidecar(),
            Owner::Nobody | Owner::Foreign | Owner::Reboot => false,
        };
        if !self.is_fit(record) {
            return None;
        }
        let resumes = record.down && self.may_resume() && !self.is_sidecar();
        if is_ours && (resumes || record.drain || record.fail && !record.down) {
            let waits = record.not_responding || record.power != Power::On;
            let blocked = waits || ownership.foreign.is_some() && !self.is_sidecar();
            // UNDRAIN does not lift FAIL.
            let action =
                if resumes || record.fail && !record.down { Action::Resume } else { Action::Undrain };
            return (!blocked).then_some(action);
        }
        let may_delete = self.session.late_write.until.is_none()
            && !record.power.is_changing()
            && !self.is_running(ActionQueue::Reservation)
            && self.retry_at(self.session.reservation.not_deleted) <= self.now.uptime;
        // The controller deletes its own, unless it is down or gone. A member that shows the reservation
        // is newer than the drain which it was made for.
        let is_orphan = record.reserved_by == Some(ReservedBy::Controller)
            && self.seen.kubernetes.contact == KubeContact::Current
            && self.seen.kubernetes.mirror.record().is_some_and(|mirror| mirror.maintenance);
        let holder =
            self.is_reserved().then_some(ReservedBy::Agent).or(is_orphan.then_some(ReservedBy::Controller));
        holder.filter(|_| may_delete).map(Action::Unreserve)
    }
}
