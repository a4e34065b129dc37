//! When to look again if nothing happens: quickly after a change, then ever more rarely.

use std::time::Duration;

use super::close::DRAIN_HEAD_START;
use super::holds::HoldCause;
use super::ownership::SAVED_AFTER;
use super::requests::ANSWER_PATIENCE;
use super::round::PATIENCE;
use super::slurmd::KUBERNETES_PATIENCE;
use super::{ActionQueue, Jobs, KubeContact, NodeLookup, Pass, Phase, Storage};

const SECOND: Duration = Duration::from_secs(1);
const QUICKEST: Duration = Duration::from_millis(20);
const SLOWEST_WHILE_WAITING: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(300);
/// With Kubernetes away, no mirror tells us of changes in Slurm.
const IDLE_ALONE: Duration = Duration::from_secs(60);
/// A job of several nodes has no step on most of them at first.
const IDLE_SCRIPTS_ALONE: Duration = Duration::from_secs(5);
const WINDOW_POLL: Duration = Duration::from_secs(60);

impl Pass<'_> {
    /// From the end of one round to the next.
    pub(super) fn pause(&self) -> Duration {
        let (seen, quiet_for) = (self.seen, self.since(self.session.active_at));
        let waiting = |least: Duration, share: u32| (quiet_for / share).clamp(least, SLOWEST_WHILE_WAITING);
        let failing = self.session.action_error.is_some()
            || self.session.reservation.not_deleted.is_some()
            || matches!(seen.storage, Storage::Failed(_))
            || self.files_problem().is_some()
            || seen.slurm.node == NodeLookup::Unknown;
        let is_claimed = seen.slurm.claims.as_ref().is_some_and(|claims| *claims != Ok(Vec::new()));
        let unsettled = !self.registered() || self.record().is_some_and(|record| record.not_responding);
        let is_alone = seen.kubernetes.contact != KubeContact::Current;
        let pause = match self.phase() {
            _ if failing => waiting(SECOND, 4),
            // Each look reads all of Slurm's jobs or reservations.
            _ if is_claimed && self.drained() => (quiet_for / 4).clamp(SECOND, IDLE),
            _ if !seen.checks.complete => waiting(SECOND, 2),
            Phase::Joining => waiting(QUICKEST, 12),
            // Slurm can take a second to complete a job whose steps have gone, and nothing signals it.
            Phase::Draining if seen.steps == Jobs::None => waiting(QUICKEST * 2, 4),
            Phase::Draining | Phase::Leaving => waiting(QUICKEST * 2, 2),
            _ if self.work_is_in_flux() => waiting(QUICKEST * 5, 4),
            _ if unsettled || self.is_rebuilding() => waiting(SECOND / 4, 4),
            // A change and its undoing may both fall between two of the mirror's reads.
            _ if self.mirror_disagrees() => waiting(SECOND * 2, 1),
            _ if is_alone && seen.checks.has_idle_scripts => IDLE_SCRIPTS_ALONE,
            _ if is_alone => IDLE_ALONE,
            _ => IDLE,
        };
        self.deadlines().fold(pause.mul_f64(0.85 + seen.jitter.clamp(0.0, 1.0) * 0.3), Duration::min)
    }

    /// What must be looked at by a certain time, however quiet the node is.
    fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let work = &self.session.work;
        let has_fault = self.holds.iter().any(|cause| matches!(cause, HoldCause::Fault(_)));
        let record = self.record().filter(|_| !self.is_displaced());
        let is_unflagged = self.is_reserved() && record.is_some_and(|record| !record.maintenance);
        let unsaved = self.saved.ownership.unsaved_since.filter(|_| record.is_some());
        [
            // A crash of slurmctld in these seconds opens the node.
            unsaved.map(|_| if has_fault { SECOND * 2 } else { Duration::from_secs(SAVED_AFTER + 1) }),
            // The mirror cannot show that a reservation has gone before it has shown it at all.
            is_unflagged.then(|| self.since(self.session.active_at).clamp(SECOND * 3, SLOWEST_WHILE_WAITING)),
            self.session.kept_until.and_then(|at| at.checked_sub(self.now.uptime)).map(|left| left + SECOND),
            // The mirror, which tells of a resume, stops with the controller.
            has_fault.then_some(SLOWEST_WHILE_WAITING),
            self.awaits_kubernetes().then(|| KUBERNETES_PATIENCE.saturating_sub(self.now.uptime)),
            work.next_due.map(|at| Duration::from_secs(at.saturating_sub(self.now.wall).max(1))),
            (work.needs.reboot && work.needs.window_shut).then_some(WINDOW_POLL),
            work.claims.as_ref().map(|claims| claims.next_look.saturating_sub(self.now.uptime).max(SECOND)),
        ]
        .into_iter()
        .flatten()
    }

    pub(super) fn requeue_after(&self) -> Duration {
        let (session, now) = (&self.session, self.now.uptime);
        if self.saved.out_of_slurm {
            return SECOND;
        }
        let round = [
            session.round.began.map(|at| at + DRAIN_HEAD_START),
            session.round.began.map(|at| at + PATIENCE),
            session.round.read_due.map(|at| at + PATIENCE),
        ];
        let answers = session.waiting.iter().map(|waiting| waiting.since + ANSWER_PATIENCE);
        // What has passed waits for an action, whose end wakes the daemon.
        let ahead = round.into_iter().flatten().chain(answers).filter(|at| *at > now);
        let late_write = session.late_write.until.filter(|_| !self.is_running(ActionQueue::Write));
        let due = [session.poll_at, self.reserve_at(), self.key_test_at(), late_write];
        due.into_iter().flatten().chain(ahead).min().map_or(IDLE, |at| at.saturating_sub(now))
    }

    /// No job is here or on its way, by the host's own steps and by all that is known of Slurm.
    pub(super) fn is_idle(&self) -> bool {
        let (seen, mirror) = (self.seen, self.seen.kubernetes.mirror.record());
        let in_slurm = self.record().is_some_and(|record| record.idle)
            && !(seen.kubernetes.contact == KubeContact::Current && mirror.is_some_and(|mirror| mirror.busy));
        !seen.orders.lent && (!self.admitted() || in_slurm && seen.steps == Jobs::None)
    }

    pub(super) fn watches_steps(&self) -> bool {
        self.seen.checks.has_idle_scripts || self.is_closed() && !self.drained()
    }
}
