//! Closing the node and opening it again.
//!
//! The reservation is ours alone, and stands for as long as any hold does. The node's state and reason
//! are shared with administrators and with Slurm, and only show why. Opening goes the other way round.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::holds::{DrainTiming, HoldCause};
use crate::node::ownership::{DrainOwner, OwnershipChange, OwnershipContext, SAVED_AFTER};
use crate::node::transient::FailedAttempts;
use crate::node::{Action, ActionQueue, Jobs, Leave, Power, Presence, ReservedBy, SlurmNode};
use crate::{BIRTH_REASON, Event, HoldSource, Phase};

/// DRAIN goes first, since it needs one request less. The reservation waits for it only this long.
pub const DRAIN_HEAD_START: Duration = Duration::from_millis(30);
const RECENT: Duration = Duration::from_secs(1);
/// Until the record names our reservation, it is looked up no more often than this.
const RESERVATION_TRUSTED: Duration = Duration::from_secs(2);

impl NodeReconciler<'_> {
    pub fn is_reserved(&self) -> bool {
        self.transient.reservation.presence == Presence::Present
    }

    /// Slurm would not make the reservation, so the node's state has to do alone.
    pub fn cannot_reserve(&self) -> bool {
        !self.is_reserved() && self.transient.reservation.not_made.is_some()
    }

    /// Slurm starts no new job here.
    pub fn is_closed(&self) -> bool {
        self.record().is_some_and(|record| record.closed() || self.is_reserved())
    }

    pub fn drain_owner(&self) -> Option<DrainOwner> {
        self.record().map(|record| self.saved.ownership.owner(record))
    }

    /// A job could start at this moment, against a hold that DRAIN can close the node for.
    pub fn drain_is_urgent(&self) -> bool {
        let open = self.record().is_some_and(|record| !record.closed()) && !self.is_reserved();
        let shows_at_once = self.holds.iter().any(|cause| cause.drain_timing() == DrainTiming::AtOnce);
        // No DRAIN is written while Slurm changes the host's power, so a mere poll need not hurry.
        let must_wait = self.record().is_some_and(|record| record.power.is_changing())
            && self.since(self.transient.active_at) >= RECENT;
        open && shows_at_once && !must_wait && self.name_is_ours()
    }

    /// A drain through Kubernetes is under way. Those come to many hosts at once, and each request slows them all.
    pub fn is_requested_drain(&self) -> bool {
        let was_ready = self.transient.status.as_ref().is_some_and(|status| status.phase == Phase::Ready);
        let is_asked = |cause: &HoldCause| cause.hold().source == HoldSource::Spec;
        let is_smooth = !self.slurm_is_away() && self.transient.commands.is_empty();
        was_ready && is_smooth && !self.holds.is_empty() && self.holds.iter().all(is_asked)
    }

    pub fn drain_has_head_start(&self) -> bool {
        self.drain_is_urgent()
            && self.transient.round.began.is_some_and(|at| self.since(at) < DRAIN_HEAD_START)
    }

    /// When the reservation is to be asked for, if it is.
    pub fn reserve_at(&self) -> Option<Duration> {
        let stays_drained = self.saved.leave == Some(Leave::BackOut { keep_record: true }) && self.drained();
        let guards_opening = self.pinned_address().is_some()
            && self.record().is_some_and(|record| self.lift(record).is_some());
        let is_gone = self.record_is_missing() || self.transient.deleting_record;
        let wanted = (!self.holds.is_empty() || guards_opening) && self.name_is_ours() && !stays_drained;
        if !wanted || is_gone || self.is_reserved() || self.is_running(ActionQueue::Reservation) {
            return None;
        }
        let drains_first = self.drain_is_urgent() && !self.observed.config.cluster.boots_nodes;
        let yields = drains_first && self.transient.round.changes == 0 || self.is_running(ActionQueue::Write);
        let head_start = self.transient.round.began.filter(|_| yields).map(|at| at + DRAIN_HEAD_START);
        Some(self.retry_at(self.transient.reservation.not_made).max(head_start.unwrap_or_default()))
    }

    fn retry_at(&self, failures: Option<FailedAttempts>) -> Duration {
        let Some(FailedAttempts { count, at }) = failures else { return Duration::ZERO };
        // While Slurm is away, the first to reach it again should be this request.
        let most = Duration::from_secs(if self.record().is_some() { 60 } else { 2 });
        at + (Duration::from_millis(125) * (1 << count.min(10))).min(most)
    }

    pub fn reserve_if_due(&mut self) {
        if self.reserve_at().is_some_and(|at| at <= self.now.uptime) {
            self.saved.ownership.reserved = true;
            self.start(Action::Reserve);
        }
    }

    /// Takes in a fresh reading.
    pub fn observe_reservation(&mut self) {
        let (read, is_changing) = (&self.transient.read, self.is_running(ActionQueue::Reservation));
        let (answer, asked) = (self.observed.slurm.reservation, read.query.reservation);
        let shows_ours = self.record().map(|record| record.reserved_by == Some(ReservedBy::Agent));
        let is_old = read.began >= self.transient.reservation.checked_at + RESERVATION_TRUSTED;
        let has_lasted =
            read.began >= self.transient.reservation.checked_at + Duration::from_secs(SAVED_AFTER);
        if read.overlapped || is_changing {
            return;
        }
        let (slurm_is_away, api_unreachable) = (self.slurm_is_away(), !self.hears_kubernetes());
        let (known, ownership) = (&mut self.transient.reservation, &mut self.saved.ownership);
        match (known.presence, shows_ours) {
            _ if answer != Presence::Unknown => {
                (known.presence, known.checked_at, known.is_saved) = (answer, self.now.uptime, false);
                let is_there = answer == Presence::Present;
                ownership.unaccounted |= is_there && !ownership.reserved && api_unreachable;
                ownership.reserved = is_there;
            }
            // slurmctld may come back from a crash without it.
            (Presence::Present, None) if slurm_is_away && !known.is_saved => {
                known.presence = Presence::Unknown
            }
            (Presence::Present, Some(true)) => known.is_saved |= has_lasted,
            (Presence::Present, Some(false)) if is_old && asked => known.presence = Presence::Unknown,
            (Presence::Present, Some(false)) if is_old => self.ask(|query| query.reservation = true),
            (Presence::Absent | Presence::Unknown, Some(true)) if asked => {
                (known.presence, known.is_saved) = (Presence::Present, false)
            }
            (Presence::Absent | Presence::Unknown, Some(true)) => self.ask(|query| query.reservation = true),
            _ => {}
        }
    }

    /// Takes in a fresh reading. Returns false if it cannot be judged without another.
    pub fn observe_ownership(&mut self, record: &SlurmNode) -> bool {
        let ownership = &mut self.saved.ownership;
        if ownership.may_be_rolled_back(record) {
            if !self.transient.read.query.slurmctld_start {
                self.ask(|query| (query.slurmctld_start, query.reservation) = (true, true));
                return false;
            }
            let started = self.observed.slurm.slurmctld_started;
            // A slurmctld that has only just started may not show when.
            self.transient.slurmctld_started = started.or(Some(record.read_at + 1));
            if started.is_none() || started >= ownership.unsaved_since {
                ownership.forget_change();
            }
        }
        let lifts_down = self.observed.config.cluster.registration_lifts_down;
        let will_register = !self.observed.host.slurmd.is_stopped() && self.admitted() && !self.registered();
        let context = OwnershipContext {
            wall: self.now.wall,
            registered: self.registered(),
            down_is_at_risk: lifts_down && will_register,
            write_is_out: self.transient.late_write.unanswered_until.is_some(),
            api_unreachable: !self.hears_kubernetes(),
        };
        match self.saved.ownership.observe(record, &context) {
            // The operator lifts drains as its pods come and go.
            Some(_) if self.is_sidecar() => {}
            Some(OwnershipChange::Resumed { shown }) => {
                self.transient.was_resumed = true;
                self.recheck(shown);
            }
            Some(OwnershipChange::GaveUp) => {
                self.events.push(Event::warning("NotResumed", self.gave_up_message()))
            }
            None => {}
        }
        true
    }

    /// Slurm's times are whole seconds. If a drain from the second of slurmctld's start went missing, a
    /// resume could not be told from another crash, so the reservation does alone until that second is over.
    pub fn slurmctld_has_just_started(&self) -> bool {
        let times = self.record().zip(self.transient.slurmctld_started);
        times.is_some_and(|(record, started)| (record.read_at..=record.read_at + 1).contains(&started))
    }

    /// An administrator has said "fixed".
    pub fn recheck(&mut self, up_to: u64) {
        self.saved.maintenance.forget_repairs();
        self.saved.history.open_mut().into_iter().for_each(|incident| incident.spent.clear());
        self.saved.tests.try_again();
        (self.transient.tests.tried_at, self.transient.tests.blocked) = Default::default();
        self.saved.recheck = self.saved.recheck.max(Some(up_to));
    }

    pub fn may_resume(&self) -> bool {
        // A long reboot of ours is no outage that the policy could mean.
        let allowed = self.observed.orders.resume_after_outage
            || self.saved.maintenance.has_caused(super::work::DOWN)
            || self.observed.orders.power.is_some();
        allowed && !self.saved.ownership.gave_up
    }

    /// The write that makes the node's state and reason what they should be.
    pub fn close(&mut self, record: &SlurmNode) -> Option<Action> {
        let (ownership, cluster) = (&self.saved.ownership, self.observed.config.cluster);
        let owner = ownership.owner(record);
        // Slurm's complaint is the more useful reason, and it would come back at once.
        if record.invalid_registration || record.power.is_changing() {
            return None;
        }
        let hides_foreign = ownership.is_slurms_drain(record)
            || ownership.has_replaced_foreign(&record.reason)
            || ownership.covers_foreign(record);
        let is_too_early = self.slurmctld_has_just_started() && !self.cannot_reserve();
        let action = match &ownership.foreign {
            // The reason that stands is ours, and would pass for our drain once we had forgotten why not.
            Some(foreign) if foreign.is_over_our_fail || hides_foreign => {
                Action::KeepForeign { reason: foreign.reason.clone() }
            }
            _ if owner == DrainOwner::Foreign => return None,
            // A DOWN is the operator's to lift, and so is a drain of theirs that Slurm has lost.
            _ if self.is_sidecar() && !matches!(owner, DrainOwner::Nobody | DrainOwner::Agent) => {
                return None;
            }
            Some(foreign) if !self.is_sidecar() || self.transient.late_write.until.is_some() => {
                Action::KeepForeign { reason: foreign.reason.clone() }
            }
            _ if owner == DrainOwner::Outage && !self.may_resume() => return None,
            _ if owner == DrainOwner::Nobody && is_too_early => return None,
            _ => self.show_holds(record, owner)?,
        };
        // Without the reservation, Slurm could start to boot the node for a job before this write lands.
        let could_boot = cluster.boots_nodes && !record.closed() && !self.holds.is_empty();
        if could_boot && !self.transient.read.was_reserved && !self.cannot_reserve() {
            // The end of that request brings a reading.
            if !self.is_running(ActionQueue::Reservation) {
                self.read_again();
            }
            return None;
        }
        Some(action)
    }

    fn show_holds(&mut self, record: &SlurmNode, owner: DrainOwner) -> Option<Action> {
        let soonest = self.holds_for_reason().map(HoldCause::drain_timing).max()?;
        let stands = owner == DrainOwner::Agent && (record.drain || record.fail);
        let has_jobs = record.busy || self.observed.steps == Jobs::Some;
        let is_idle = record.idle && self.observed.steps == Jobs::None;
        if soonest == DrainTiming::OnceIdle && !stands && !is_idle && !self.cannot_reserve() {
            return None;
        }
        let reason = self.drain_reason();
        let fails =
            self.observed.config.cluster.runs_epilog && !record.down && (has_jobs || record.fail && !is_idle);
        let ownership = &mut self.saved.ownership;
        // Until the checks have run, the standing reason may know of more holds than we do.
        let knows_more = !self.observed.checks.complete && self.observed.checks.findings.is_empty();
        if stands && record.fail == fails && ownership.shows(record, &reason) {
            if self.saved.recheck.is_none() {
                ownership.mark_shown(self.transient.read.sequence);
            }
            return None;
        }
        if stands && knows_more {
            return None;
        }
        Some(if fails { Action::Fail { reason } } else { Action::Drain { reason } })
    }

    /// Whether the host could run a job that Slurm gave it now.
    pub fn may_open(&self, record: &SlurmNode) -> bool {
        let is_new_record = record.drain && record.reason.starts_with(BIRTH_REASON);
        // A record that was made anew may be that of a host that was removed meanwhile.
        let unconfirmed = is_new_record && !self.hears_kubernetes();
        let may_be_held = unconfirmed || self.saved.ownership.unaccounted || self.awaits_kubernetes();
        let is_reachable = self.registered() && !record.invalid_registration && !self.is_misaddressed();
        let is_fit = self.holds.is_empty() && self.checks_passed() && self.observed.shutdown.is_none();
        is_fit && is_reachable && !may_be_held && self.saved.bookings.is_empty()
    }

    /// The address that we put back after each registration. Slurm asks for one when it is told to open the
    /// node, and would lose a job that it sent to the wrong address meanwhile, so the reservation covers that.
    pub fn pinned_address(&self) -> Option<String> {
        self.observed.network.pinned.filter(|_| !self.is_sidecar()).map(|address| address.to_string())
    }

    /// Whether the node has a state that is ours to lift.
    fn has_state_to_lift(&self, record: &SlurmNode) -> bool {
        let is_ours = match self.saved.ownership.owner(record) {
            DrainOwner::Agent => true,
            DrainOwner::Outage | DrainOwner::Registration => !self.is_sidecar(),
            DrainOwner::Nobody | DrainOwner::Foreign | DrainOwner::Reboot => false,
        };
        is_ours && (self.needs_resume(record) || record.drain)
    }

    /// UNDRAIN lifts neither DOWN nor FAIL.
    fn needs_resume(&self, record: &SlurmNode) -> bool {
        if record.down { self.may_resume() && !self.is_sidecar() } else { record.fail }
    }

    /// The write that lifts the node's state, once nothing is against that.
    fn lift(&self, record: &SlurmNode) -> Option<Action> {
        let waits = record.not_responding || record.power != Power::On;
        let blocked = waits || self.saved.ownership.foreign.is_some() && !self.is_sidecar();
        let action = if self.needs_resume(record) { Action::Resume } else { Action::Undrain };
        (self.may_open(record) && self.has_state_to_lift(record) && !blocked).then_some(action)
    }

    /// The next write toward an open node: the state first, and the reservation once that is seen to be right.
    pub fn release(&self, record: &SlurmNode) -> Option<Action> {
        let pinned = self.pinned_address();
        if self.has_state_to_lift(record) {
            let is_covered = pinned.is_none() || self.is_reserved() || self.cannot_reserve();
            return self.lift(record).filter(|_| is_covered);
        }
        let address_is_unsure =
            pinned.is_some_and(|pinned| record.awaits_registration || pinned != record.attributes.address);
        if !self.may_open(record) || address_is_unsure {
            return None;
        }
        let may_delete = self.transient.late_write.until.is_none()
            && !record.power.is_changing()
            && !self.is_running(ActionQueue::Reservation)
            && self.retry_at(self.transient.reservation.not_deleted) <= self.now.uptime;
        // The controller deletes its own, unless it is down or gone. A member that shows the reservation
        // is newer than the drain which it was made for.
        let is_orphan = record.reserved_by == Some(ReservedBy::Controller)
            && self.hears_kubernetes()
            && self.observed.kubernetes.mirror.record().is_some_and(|mirror| mirror.maintenance);
        let holder = if self.is_reserved() { ReservedBy::Agent } else { ReservedBy::Controller };
        (may_delete && (self.is_reserved() || is_orphan)).then_some(Action::Unreserve(holder))
    }
}
