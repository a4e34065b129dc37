//! When to look again if nothing happens: quickly after a change, then ever more rarely.

use std::time::Duration;

use super::NodeReconciler;
use super::close::DRAIN_HEAD_START;
use super::commands::ANSWER_TIMEOUT;
use super::round::MAX_WAIT;
use super::slurmd::KUBERNETES_TIMEOUT;
use crate::node::holds::HoldCause;
use crate::node::ownership::SAVED_AFTER;
use crate::node::{ActionQueue, Jobs, KubeContact, Phase, Storage};

const SECOND: Duration = Duration::from_secs(1);
const QUICKEST: Duration = Duration::from_millis(20);
const SLOWEST_WHILE_WAITING: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(300);
/// With Kubernetes away, no mirror tells us of changes in Slurm.
const IDLE_WITHOUT_KUBERNETES: Duration = Duration::from_secs(60);
/// A job of several nodes has no step on most of them at first.
const IDLE_SCRIPTS_WITHOUT_KUBERNETES: Duration = Duration::from_secs(5);
const REST_FOR_A_READ: u32 = 40;
const LONGEST_REST: Duration = Duration::from_secs(60);
const WINDOW_POLL: Duration = Duration::from_secs(60);

impl NodeReconciler<'_> {
    /// From the end of one round to the next.
    pub fn poll_interval(&self) -> Duration {
        let (observed, quiet_for) = (self.observed, self.since(self.transient.active_at));
        let waiting = |least: Duration, share: u32| (quiet_for / share).clamp(least, SLOWEST_WHILE_WAITING);
        let failing = self.transient.action_error.is_some()
            || self.transient.reservation.not_deleted.is_some()
            || matches!(observed.storage, Storage::Failed(_))
            || self.files_problem().is_some()
            || self.slurm_is_away();
        let is_claimed = observed.slurm.claims.as_ref().is_some_and(|claims| *claims != Ok(Vec::new()));
        let unsettled = !self.registered() || self.record().is_some_and(|record| record.not_responding);
        let lacks_kubernetes = !self.hears_kubernetes();
        let pause = match self.phase() {
            _ if self.slurm_is_away() && self.holds.is_empty() && self.sits_out_outage() => {
                self.idle_without_kubernetes()
            }
            _ if failing => waiting(SECOND, 4),
            // Each look reads all of Slurm's jobs or reservations.
            _ if is_claimed && self.drained() => (quiet_for / 4).clamp(SECOND, IDLE),
            _ if !observed.checks.complete => waiting(SECOND, 2),
            Phase::Joining => waiting(QUICKEST, 12),
            // Slurm can take a second to complete a job whose steps have gone, and nothing signals it.
            Phase::Draining if observed.steps == Jobs::None => waiting(QUICKEST * 2, 4),
            Phase::Draining | Phase::Leaving => waiting(QUICKEST * 2, 2),
            _ if self.work_needs_polling() => waiting(QUICKEST * 5, 4),
            _ if unsettled || self.is_rebuilding() => waiting(SECOND / 4, 4),
            // A change and its undoing may both fall between two of the mirror's reads.
            _ if self.mirror_disagrees() => waiting(SECOND, 1).max(self.rest_for_slurm(SECOND * 2)),
            _ if lacks_kubernetes && observed.checks.has_idle_scripts => IDLE_SCRIPTS_WITHOUT_KUBERNETES,
            _ if self.sits_out_outage() => self.idle_without_kubernetes(),
            _ if lacks_kubernetes => IDLE_WITHOUT_KUBERNETES,
            _ => IDLE,
        };
        self.deadlines().fold(pause.mul_f64(0.85 + observed.jitter.clamp(0.0, 1.0) * 0.3), Duration::min)
    }

    /// Kubernetes is away for a whole large fleet, and this host has nothing to hurry for.
    pub fn sits_out_outage(&self) -> bool {
        let (observed, status) = (self.observed, self.transient.status.as_ref());
        let is_away = observed.kubernetes.fleet_heartbeat.is_some()
            && observed.kubernetes.contact == KubeContact::Unreachable;
        is_away
            && self.transient.slurmd.registered == Some(observed.host.slurmd)
            && !observed.checks.has_idle_scripts
            && status.is_some_and(|it| it.holds.is_empty())
    }

    /// A large fleet asks Slurm no more often than it would renew its Leases.
    fn idle_without_kubernetes(&self) -> Duration {
        self.observed.kubernetes.fleet_heartbeat.unwrap_or_default().clamp(IDLE_WITHOUT_KUBERNETES, IDLE)
    }

    pub fn poll_at_random(&mut self) {
        let at =
            self.now.uptime + self.idle_without_kubernetes().mul_f64(self.observed.jitter.clamp(0.0, 1.0));
        self.transient.poll_at = self.transient.poll_at.map(|due| due.min(at));
    }

    fn has_fault(&self) -> bool {
        self.holds.iter().any(|cause| matches!(cause, HoldCause::Fault(_)))
    }

    /// When many hosts act at once, Slurm slows down, and polls that only confirm must not slow it further.
    fn rest_for_slurm(&self, least: Duration) -> Duration {
        let read = self.transient.read_times.into_iter().min().filter(|_| !self.has_fault());
        (read.unwrap_or_default() * REST_FOR_A_READ).clamp(least, LONGEST_REST)
    }

    /// What must be looked at by a certain time, however quiet the node is.
    fn deadlines(&self) -> impl Iterator<Item = Duration> {
        let (now, work) = (self.now.uptime, &self.transient.work);
        let quiet_for = self.since(self.transient.active_at);
        let has_fault = self.has_fault();
        let record = self.record().filter(|_| !self.name_is_taken());
        let is_unflagged = self.is_reserved() && record.is_some_and(|record| !record.maintenance);
        let unsaved = self.saved.ownership.unsaved_since.filter(|_| record.is_some());
        let deadlines = [
            // A crash of slurmctld in these seconds opens the node.
            unsaved.map(|_| {
                if has_fault { SECOND * 2 } else { self.rest_for_slurm(Duration::from_secs(SAVED_AFTER + 1)) }
            }),
            (record.is_some() && self.slurmctld_has_just_started()).then_some(SECOND / 4),
            // The mirror cannot show that a reservation has gone before it has shown it at all.
            is_unflagged.then(|| quiet_for.min(SLOWEST_WHILE_WAITING).max(self.rest_for_slurm(SECOND * 3))),
            self.transient.kept_until.and_then(|at| at.checked_sub(now)).map(|left| left + SECOND),
            // The mirror, which tells of a resume, stops with the controller.
            has_fault.then_some(SLOWEST_WHILE_WAITING),
            self.awaits_kubernetes().then(|| KUBERNETES_TIMEOUT.saturating_sub(now)),
            self.transient.vacant_since.map(|_| SECOND * 2),
            self.next_idle_test(),
            self.transient.tests.idle_test_since.map(|_| SECOND * 10),
            work.next_due.map(|at| Duration::from_secs(at.saturating_sub(self.now.wall).max(1))),
            (work.needs.reboot && work.needs.window_shut).then_some(WINDOW_POLL),
            work.claims.as_ref().map(|claims| claims.next_poll.saturating_sub(now).max(SECOND)),
        ];
        deadlines.into_iter().flatten()
    }

    pub fn requeue_after(&self) -> Duration {
        let (transient, now) = (&self.transient, self.now.uptime);
        if self.saved.out_of_slurm {
            return SECOND;
        }
        let round = [
            transient.round.began.map(|at| at + DRAIN_HEAD_START),
            transient.round.began.map(|at| at + self.status_wait()),
            transient.round.read_due.map(|at| at + MAX_WAIT),
        ];
        let answers = transient.commands.iter().map(|command| command.since + ANSWER_TIMEOUT);
        // What has passed waits for an action, whose end wakes the daemon.
        let ahead = round.into_iter().flatten().chain(answers).filter(|at| *at > now);
        let late_write = transient.late_write.until.filter(|_| !self.is_running(ActionQueue::Write));
        let due = [transient.poll_at, self.reserve_at(), self.key_test_at(), late_write];
        due.into_iter().flatten().chain(ahead).min().map_or(IDLE, |at| at.saturating_sub(now))
    }

    /// No job is here or on its way, by the host's own steps and by all that is known of Slurm.
    pub fn is_idle(&self) -> bool {
        let (observed, mirror) = (self.observed, self.observed.kubernetes.mirror.record());
        let in_slurm = self.record().is_some_and(|record| record.idle)
            && !(self.hears_kubernetes() && mirror.is_some_and(|mirror| mirror.busy));
        let is_in_use =
            observed.orders.lent || self.saved.tests.running.is_some() || self.is_running(ActionQueue::Test);
        !is_in_use && (!self.admitted() || in_slurm && observed.steps == Jobs::None)
    }

    pub fn watches_steps(&self) -> bool {
        self.observed.checks.has_idle_scripts
            || self.saved.tests.running.is_some()
            || self.is_closed() && !self.drained()
    }
}
