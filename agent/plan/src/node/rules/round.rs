//! The order of things in a step. A round reads, changes one thing, and reads again until nothing is left.

use std::time::Duration;

use super::NodeReconciler;
use crate::Event;
use crate::node::ownership::DrainOwner;
use crate::node::transient::CheckRun;
use crate::node::{
    Action, ActionQueue, Jobs, NodeLookup, NodeStatus, Power, ReservedBy, Shutdown, SlurmQuery, Wake,
};

/// More than any one round needs. It bounds a fight with another writer.
const MAX_CHANGES: usize = 20;
/// How long a read of Slurm waits for the host, and a status for the end of the round.
pub const MAX_WAIT: Duration = Duration::from_secs(1);
/// How long a status waits for the end of a drain that came through Kubernetes.
const MAX_WAIT_FOR_DRAIN: Duration = Duration::from_secs(20);
/// Names, users and files are looked at no more often than this, however busy the node is.
const REFRESH: Duration = Duration::from_secs(30);

impl NodeReconciler<'_> {
    pub fn run(&mut self) {
        let has_read = self.handle_wake();
        if self.saved.out_of_slurm {
            return self.finish_leaving_once_saved();
        }
        self.presume_identity();
        self.handle_inputs();
        self.follow_incident();
        self.follow_late_write();
        self.declare_resources();
        if self.transient.poll_at.is_some_and(|at| at <= self.now.uptime) {
            self.poll();
        }
        let is_judged = has_read && self.observe();
        self.holds = self.derive_holds();
        if is_judged && self.transient.round.error.is_none() {
            self.decide();
        }
        self.reserve_if_due();
        self.stop_test_if_due();
        self.check_if_due();
        self.start_reads();
        self.test_key_if_due();
        self.send_notices();
    }

    fn check_if_due(&mut self) {
        if self.is_running(ActionQueue::Recheck) {
            return;
        }
        if let Some(up_to) = self.saved.recheck {
            self.start(Action::Recheck { up_to });
        } else if self.transient.check_run.is_some() {
            self.transient.check_run = Some(CheckRun::Running);
            self.start(Action::RunChecks);
        }
    }

    /// Returns whether a read of Slurm has ended.
    fn handle_wake(&mut self) -> bool {
        match &self.observed.wake {
            Wake::Finished(finished) => return self.handle_outcome(finished),
            Wake::Request(id, request) => self.handle_command(*id, request),
            Wake::Host => self.begin_round_with_inspection(),
            Wake::Steps => self.begin_round(),
            Wake::Timer | Wake::Input => {}
        }
        false
    }

    pub fn start(&mut self, action: Action) {
        self.transient.running.extend(action.queue());
        self.transient.read.overlapped |= action.queue() == Some(ActionQueue::Reservation);
        self.actions.push(action);
    }

    pub fn is_running(&self, queue: ActionQueue) -> bool {
        self.transient.running.contains(&queue)
    }

    /// Something has happened that may call for a change.
    pub fn begin_round(&mut self) {
        (self.transient.active_at, self.transient.round.error) = (self.now.uptime, None);
        self.read_again();
    }

    pub fn begin_round_with_inspection(&mut self) {
        self.transient.host_is_known = false;
        self.begin_round();
    }

    pub fn read_again(&mut self) {
        self.transient.poll_at = None;
        self.transient.round.began.get_or_insert(self.now.uptime);
        self.transient.round.read_due.get_or_insert(self.now.uptime);
    }

    pub fn ask(&mut self, add: impl FnOnce(&mut SlurmQuery)) {
        self.repeat_query();
        add(&mut self.transient.round.asks);
        self.read_again();
    }

    /// Readings that each lack a part of what a decision needs would follow one another without end.
    fn repeat_query(&mut self) {
        let (asks, last) = (&mut self.transient.round.asks, self.transient.read.query);
        asks.reservation |= last.reservation;
        asks.claims |= last.claims;
        asks.slurmctld_start |= last.slurmctld_start;
        asks.other_slurmd |= last.other_slurmd;
    }

    fn poll(&mut self) {
        let config = &self.observed.config;
        let retries = config.lookup_error.is_some() || matches!(config.destination, Some(Err(_)));
        let life = if retries { MAX_WAIT * 2 } else { REFRESH };
        let is_old = self.transient.lookup.is_some_and(|(_, at)| self.since(at) >= life);
        if is_old && !self.is_running(ActionQueue::LookUp) {
            self.transient.lookup = None;
        }
        let files_are_old = self.transient.files.as_ref().is_some_and(|(.., at)| self.since(*at) >= REFRESH);
        if config.write_error.is_some() || files_are_old {
            self.transient.files = None;
        }
        self.transient.host_is_known = false;
        self.read_again();
    }

    /// Takes in a fresh reading. Returns false if it cannot be judged without another.
    fn observe(&mut self) -> bool {
        let lookup = &self.observed.slurm.node;
        (self.transient.deleting_record, self.transient.round.has_released) = (false, false);
        if *lookup != NodeLookup::Unknown {
            let is_stopped = self.observed.host.slurmd.is_stopped() && self.transient.read.host_was_ready;
            self.transient.record_is_gone = *lookup == NodeLookup::Missing && is_stopped;
        }
        // What failed only because Slurm or the record was away says nothing of what it can do.
        let was_away = std::mem::replace(&mut self.transient.slurm_was_away, *lookup == NodeLookup::Unknown);
        if was_away && self.record().is_some() || self.record_is_missing() {
            self.transient.reservation.not_made = None;
        }
        if self.observed.shutdown == Some(Shutdown::Host) && self.transient.round.read_due.is_none() {
            let by_slurm = self.record().is_some_and(|record| record.power.is_changing());
            self.transient.slurm_shuts_down.get_or_insert(by_slurm);
        }
        self.observe_identity();
        self.observe_slurmd();
        if !self.name_is_ours() {
            return self.transient.round.asks == SlurmQuery::default();
        }
        self.observe_reservation();
        if self.transient.read.host_was_ready {
            self.review_tests();
            self.review_work();
            self.review_power();
            self.compare_accepted_hardware();
        }
        match lookup {
            NodeLookup::Found(record) => {
                self.observe_old_record(record);
                self.book_new_record(record);
                return self.observe_ownership(record);
            }
            NodeLookup::Missing if self.transient.read.host_was_ready => self.observe_missing_record(),
            NodeLookup::Missing | NodeLookup::Unknown => {}
        }
        true
    }

    /// Closing comes first, and opening last.
    fn decide(&mut self) {
        let is_ours = self.name_is_ours();
        let record = self.record().filter(|_| is_ours);
        if let Some(action) = record.and_then(|it| self.kill_jobs(it).or_else(|| self.close(it))) {
            return self.change(action);
        }
        self.transient.generation = self.transient.read.generation;
        if !(self.transient.read.host_was_ready && self.host_is_ready()) {
            self.transient.round.undecided = true;
            return;
        }
        // This reading may be older than what has asked for another.
        if self.transient.round.read_due.is_some() {
            return;
        }
        let action = self
            .drop_orphaned_reservation()
            .or_else(|| self.leave())
            .or_else(|| self.stop_container())
            .or_else(|| self.stop_slurmd_if_name_is_taken())
            .or_else(|| self.rebuild(record?));
        // A delete is near. The other rules would start slurmd again, and forget what was kept.
        if action.is_none() && self.transient.round.asks.claims {
            return;
        }
        let action = action
            .or_else(|| self.update_attributes(record?))
            .or_else(|| self.mark_record(record?))
            .or_else(|| is_ours.then(|| self.run_slurmd()).flatten())
            .or_else(|| record.and(self.rebook()))
            .or_else(|| self.release(record?))
            .or_else(|| is_ours.then(|| self.advance_work()).flatten())
            .or_else(|| self.reset_gpus().filter(|_| is_ours))
            .or_else(|| is_ours.then(|| self.run_test()).flatten());
        // While Slurm is slow to fail, every reading may end in another start.
        if action.is_none() || action == Some(Action::StartSlurmd) && self.transient.slurmd.starts > 0 {
            self.probe_slurmd();
        }
        action.into_iter().for_each(|action| self.change(action));
    }

    /// A record can be deleted in the seconds before Slurm marks it as reserved.
    fn drop_orphaned_reservation(&self) -> Option<Action> {
        let may_delete = self.is_reserved() && self.transient.reservation.not_deleted.is_none();
        (self.record_is_missing() && may_delete).then_some(Action::Unreserve(ReservedBy::Agent))
    }

    /// The container has been told to stop, and no job would end with it.
    fn stop_container(&self) -> Option<Action> {
        let never_served = self.record_is_missing() || !self.admitted() || self.name_is_taken();
        let may_stop = self.drained() || never_served && self.observed.steps == Jobs::None;
        self.once_stopped(Action::Exit)
            .filter(|_| self.observed.shutdown == Some(Shutdown::Container) && may_stop)
    }

    /// Whether what the step has learnt must be on disk first, since the agent may die in the action.
    fn needs_stored_state(&self, action: &Action) -> bool {
        match action {
            // Writing over a closed node replaces the reason, which may be all that says who closed it.
            Action::Drain { .. } | Action::Fail { .. } | Action::KeepForeign { .. } => {
                !matches!(self.drain_owner(), None | Some(DrainOwner::Nobody | DrainOwner::Agent))
            }
            Action::Undrain | Action::Resume | Action::Unreserve(_) | Action::UpdateRecord(_) => false,
            _ => true,
        }
    }

    fn change(&mut self, action: Action) {
        if self.needs_stored_state(&action) && !self.is_stored() {
            self.transient.round.undecided = true;
            self.repeat_query();
            return;
        }
        // A drain that someone has set since Slurm answered would be overwritten or lifted.
        let may_be_stale = action.sets_state() && self.transient.read.was_slow && !self.drain_is_urgent();
        self.transient.round.has_reread = may_be_stale && !self.transient.round.has_reread;
        if self.transient.round.has_reread {
            self.repeat_query();
            return self.read_again();
        }
        self.transient.round.changes += 1;
        if self.transient.round.changes > MAX_CHANGES {
            let error = "something else keeps changing the node in Slurm, such as a script that runs \
                         `scontrol update`";
            self.transient.round.error = Some(error.to_owned());
        } else if action == Action::FinishLeaving {
            self.saved.out_of_slurm = true;
        } else {
            self.note_start(&action);
            self.start(action);
        }
    }

    fn finish_leaving_once_saved(&mut self) {
        let changes_host = [ActionQueue::Files, ActionQueue::Host, ActionQueue::Test]
            .into_iter()
            .any(|queue| self.is_running(queue));
        if self.is_stored() && !changes_host {
            self.start(Action::FinishLeaving);
        }
    }

    /// Ends the round if nothing is left to do, and says how the node is unless it is in mid-change.
    pub fn finish(&mut self) -> Option<NodeStatus> {
        if self.saved.out_of_slurm {
            return None;
        }
        let runs = |queues: &[ActionQueue]| queues.iter().any(|queue| self.is_running(*queue));
        let talks_to_slurm = runs(&[ActionQueue::Read, ActionQueue::Write, ActionQueue::Reservation])
            || self.transient.round.read_due.is_some();
        let waits_for_host = self.transient.round.undecided || runs(&[ActionQueue::Host, ActionQueue::Files]);
        if self.observed.shutdown == Some(Shutdown::Host) && !talks_to_slurm && self.may_power_off() {
            self.start(Action::Exit);
        }
        if self.transient.round.began.is_some() && !talks_to_slurm && !waits_for_host {
            self.end_round();
        }
        let began = self.transient.round.began;
        if began.is_some_and(|at| self.since(at) < self.status_wait()) || self.transient.round.has_released {
            return None;
        }
        self.answer_commands(talks_to_slurm);
        Some(self.publish())
    }

    pub fn status_wait(&self) -> Duration {
        if self.is_requested_drain() { MAX_WAIT_FOR_DRAIN } else { MAX_WAIT }
    }

    fn may_power_off(&self) -> bool {
        let is_left_to_slurm = self.transient.slurm_shuts_down == Some(true) || !self.name_is_ours();
        let is_closed = self.record().is_none_or(|record| record.closed() || record.power != Power::On);
        self.is_stored() && self.saved.tests.running.is_none() && (is_left_to_slurm || is_closed)
    }

    fn end_round(&mut self) {
        self.transient.action_error = std::mem::take(&mut self.transient.round).error;
        if self.holds.is_empty() {
            (self.transient.reservation.not_made, self.transient.was_resumed) = (None, false);
        }
        // A delete whose reply was lost has landed.
        if !self.is_reserved() && self.record().is_some_and(|record| record.reserved_by.is_none()) {
            self.transient.reservation.not_deleted = None;
        }
        if !self.saved.joined && self.has_joined() {
            self.saved.joined = true;
            let text = format!("The host has joined the NodeSet {}.", self.observed.pool);
            self.events.push(Event::normal("Joined", text));
        }
        self.transient.poll_at = Some(self.now.uptime + self.poll_interval());
    }
}
