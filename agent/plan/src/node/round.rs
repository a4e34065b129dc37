//! The order of things in a step. A round reads, changes one thing, and reads again until nothing is left.

use std::time::Duration;

use super::close::DRAIN_HEAD_START;
use super::identity::Identity;
use super::ownership::Owner;
use super::state::{Read, Round};
use super::{
    Action, ActionQueue, FilesRequest, Jobs, NodeLookup, NodeStatus, Pass, Power, Presence, Shutdown,
    SlurmQuery, Storage, Wake,
};
use crate::Event;

/// More than any one round needs. It bounds a fight with another writer.
const MAX_CHANGES: usize = 20;
/// How long a read of Slurm waits for the host, and a status for the end of the round.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// Names, users and files are looked at no more often than this, however busy the node is.
const REFRESH: Duration = Duration::from_secs(30);

impl Pass<'_> {
    pub(super) fn run(&mut self) {
        let has_read = match &self.seen.wake {
            Wake::Finished(finished) => self.take_outcome(finished),
            wake => self.take_wake(wake),
        };
        if self.saved.out_of_slurm {
            return self.finish_leaving_once_saved();
        }
        self.presume_identity();
        self.take_inputs();
        self.follow_late_write();
        self.declare_resources();
        if self.session.poll_at.is_some_and(|at| at <= self.now.uptime) {
            self.poll();
        }
        let is_judged = has_read && self.observe();
        self.holds = self.derive_holds();
        if is_judged && self.session.round.error.is_none() {
            self.decide();
        }
        self.reserve_if_due();
        if let Some(up_to) = self.saved.recheck.filter(|_| !self.is_running(ActionQueue::Recheck)) {
            self.start(Action::Recheck { up_to });
        }
        self.look();
        self.test_key_if_due();
    }

    fn take_wake(&mut self, wake: &Wake) -> bool {
        match wake {
            Wake::Request(id, request) => self.take_request(*id, request),
            Wake::Host => {
                self.session.host_is_known = false;
                self.begin_round();
            }
            Wake::Steps => self.begin_round(),
            Wake::Timer | Wake::Input | Wake::Finished(_) => {}
        }
        false
    }

    pub(super) fn start(&mut self, action: Action) {
        self.session.running.extend(action.lane());
        self.session.read.overlapped |= action.lane() == Some(ActionQueue::Reservation);
        self.actions.push(action);
    }

    pub(super) fn is_running(&self, lane: ActionQueue) -> bool {
        self.session.running.contains(&lane)
    }

    /// Something has happened that may call for a change.
    pub(super) fn begin_round(&mut self) {
        (self.session.active_at, self.session.round.error) = (self.now.uptime, None);
        self.read_again();
    }

    pub(super) fn read_again(&mut self) {
        self.session.poll_at = None;
        self.session.round.began.get_or_insert(self.now.uptime);
        self.session.round.read_due.get_or_insert(self.now.uptime);
    }

    pub(super) fn ask(&mut self, add: impl FnOnce(&mut SlurmQuery)) {
        self.repeat_query();
        add(&mut self.session.round.asks);
        self.read_again();
    }

    /// Readings that each lack a part of what a decision needs would follow one another without end.
    fn repeat_query(&mut self) {
        let (asks, last) = (&mut self.session.round.asks, self.session.read.query);
        asks.reservation |= last.reservation;
        asks.claims |= last.claims;
        asks.slurmctld_start |= last.slurmctld_start;
        asks.other_slurmd |= last.other_slurmd;
    }

    fn poll(&mut self) {
        let config = &self.seen.config;
        let retries = config.lookup_error.is_some() || matches!(config.destination, Some(Err(_)));
        let life = if retries { PATIENCE * 2 } else { REFRESH };
        if self.session.lookup.is_some_and(|(_, at)| self.since(at) >= life)
            && !self.is_running(ActionQueue::LookUp)
        {
            self.session.lookup = None;
        }
        if config.write_error.is_some()
            || self.session.files.as_ref().is_some_and(|(.., at)| self.since(*at) >= REFRESH)
        {
            self.session.files = None;
        }
        self.session.host_is_known = false;
        self.read_again();
    }

    fn wanted_files(&self) -> FilesRequest {
        FilesRequest {
            resources: self.saved.resources.clone(),
            key: self.saved.key,
            keep_gres: self.lacks_declared_hardware(),
            clear_the_way: !self.saved.joined,
            restarts: self.saved.maintenance.restarts,
        }
    }

    pub(super) fn files_are_current(&self) -> bool {
        let is_current = |(version, files, _): &(u64, FilesRequest, Duration)| {
            *version == self.seen.config.version && *files == self.wanted_files()
        };
        self.is_sidecar()
            || self.session.files.as_ref().is_some_and(is_current) && !self.is_running(ActionQueue::Files)
    }

    fn is_looked_up(&self) -> bool {
        self.is_sidecar() || self.session.looked_up == Some(self.seen.config.lookup_version)
    }

    pub(super) fn host_is_known(&self) -> bool {
        self.session.host_is_known && !self.is_running(ActionQueue::Host)
    }

    /// The state is on disk, or could not be put there. A full disk must not stop the work.
    pub(super) fn is_stored(&self) -> bool {
        self.seen.storage != Storage::Saving && self.saved == *self.before
    }

    /// All but closing the node waits for this.
    pub(super) fn host_is_ready(&self) -> bool {
        self.host_is_known()
            && self.is_looked_up()
            && self.files_are_current()
            && !self.is_running(ActionQueue::Reservation)
    }

    /// Starts whatever the next decision has to wait for.
    fn look(&mut self) {
        let Some(began) = self.session.round.began else { return };
        let urgent = self.drain_is_urgent();
        // On a busy host, each of these would cost the drain a millisecond.
        if !(urgent && !self.session.round.undecided && self.since(began) < DRAIN_HEAD_START) {
            self.look_at_host();
        }
        let (round, is_ready) = (&self.session.round, self.host_is_ready());
        let is_due = round.read_due.is_some_and(|since| is_ready || urgent || self.since(since) >= PATIENCE)
            || round.undecided && is_ready && self.is_stored();
        if !is_due || self.is_running(ActionQueue::Read) || self.is_running(ActionQueue::Write) {
            return;
        }
        let mut query = std::mem::take(&mut self.session.round.asks);
        (query.urgent, query.steps) = (urgent, !urgent || is_ready && self.session.round.undecided);
        query.reservation |= !urgent && self.session.reservation.presence == Presence::Unknown;
        query.claims |= !urgent
            && self.session.work.claims.as_ref().is_some_and(|claims| claims.next_look <= self.now.uptime);
        self.session.read = Read {
            query,
            host_was_ready: is_ready && query.steps,
            was_reserved: self.is_reserved(),
            overlapped: self.is_running(ActionQueue::Reservation),
            sequence: self.seen.checks.sequence,
            generation: self
                .seen
                .kubernetes
                .member
                .as_ref()
                .map_or(self.session.generation, |member| member.generation),
        };
        (self.session.round.read_due, self.session.round.undecided) = (None, false);
        self.start(Action::ReadSlurm(query));
    }

    fn look_at_host(&mut self) {
        let (config, now) = (&self.seen.config, self.now.uptime);
        if !self.session.host_is_known && !self.is_running(ActionQueue::Host) {
            self.session.host_is_known = true;
            self.start(Action::InspectHost { hooks: self.hooks_in_use() });
        }
        if self.is_sidecar() {
            return;
        }
        let is_old = self.session.lookup.is_none_or(|(version, _)| version != config.lookup_version);
        if is_old && !self.is_running(ActionQueue::LookUp) {
            self.session.lookup = Some((config.lookup_version, now));
            self.start(Action::LookUp);
        }
        if self.is_looked_up() && !self.files_are_current() && !self.is_running(ActionQueue::Files) {
            let files = self.wanted_files();
            self.session.files = Some((config.version, files.clone(), now));
            self.start(Action::WriteFiles(files));
        }
    }

    /// Takes in a fresh reading. Returns false if it cannot be judged without another.
    fn observe(&mut self) -> bool {
        let lookup = &self.seen.slurm.node;
        (self.session.deleting_record, self.session.round.has_released) = (false, false);
        if *lookup != NodeLookup::Unknown {
            let slurmd_is_stopped = self.seen.host.slurmd.is_stopped() && self.session.read.host_was_ready;
            self.session.record_is_gone = *lookup == NodeLookup::Missing && slurmd_is_stopped;
        }
        // What failed only because Slurm or the record was away says nothing of what it can do.
        if std::mem::replace(&mut self.session.slurm_was_away, *lookup == NodeLookup::Unknown)
            && self.record().is_some()
            || *lookup == NodeLookup::Missing
        {
            self.session.reservation.not_made = None;
        }
        if self.seen.shutdown == Some(Shutdown::Host) && self.session.round.read_due.is_none() {
            let by_slurm = self.record().is_some_and(|record| record.power.is_changing());
            self.session.slurm_shuts_down.get_or_insert(by_slurm);
        }
        self.observe_identity();
        self.observe_slurmd();
        if self.session.identity != Identity::Ours {
            return self.session.round.asks == SlurmQuery::default();
        }
        self.observe_reservation();
        if self.session.read.host_was_ready {
            self.review_work();
            self.compare_accepted_hardware();
        }
        match lookup {
            NodeLookup::Found(record) => {
                self.observe_old_record(record);
                return self.observe_ownership(record);
            }
            NodeLookup::Missing if self.session.read.host_was_ready => self.observe_missing_record(),
            NodeLookup::Missing | NodeLookup::Unknown => {}
        }
        true
    }

    /// Closing comes first, and opening last.
    fn decide(&mut self) {
        let is_ours = self.session.identity == Identity::Ours;
        let record = self.record().filter(|_| is_ours);
        if let Some(action) = record.and_then(|record| self.kill_jobs(record).or_else(|| self.close(record)))
        {
            return self.change(action);
        }
        self.session.generation = self.session.read.generation;
        if !(self.session.read.host_was_ready && self.host_is_ready()) {
            self.session.round.undecided = true;
            return;
        }
        // This reading may be older than what has asked for another.
        if self.session.round.read_due.is_some() {
            return;
        }
        let action = self
            .drop_orphaned_reservation()
            .or_else(|| self.leave())
            .or_else(|| self.stop_container())
            .or_else(|| self.stop_displaced_slurmd())
            .or_else(|| self.rebuild(record?));
        // A delete is near. The other rules would start slurmd again, and forget what was kept.
        if action.is_none() && self.session.round.asks.claims {
            return;
        }
        let action = action
            .or_else(|| self.update_attributes(record?))
            .or_else(|| self.mark_record(record?))
            .or_else(|| is_ours.then(|| self.run_slurmd()).flatten())
            .or_else(|| self.release(record?))
            .or_else(|| is_ours.then(|| self.advance_work()).flatten());
        // While Slurm is slow to fail, every reading may end in another start.
        if action.is_none() || action == Some(Action::StartSlurmd) && self.session.slurmd.starts > 0 {
            self.probe_slurmd();
        }
        action.into_iter().for_each(|action| self.change(action));
    }

    /// A record can be deleted in the seconds before Slurm marks it as reserved.
    fn drop_orphaned_reservation(&self) -> Option<Action> {
        let is_orphan = self.seen.slurm.node == NodeLookup::Missing && self.is_reserved();
        (is_orphan && self.session.reservation.not_deleted.is_none())
            .then_some(Action::Unreserve(super::ReservedBy::Agent))
    }

    /// The container has been told to stop, and no job would end with it.
    fn stop_container(&self) -> Option<Action> {
        let never_served =
            self.seen.slurm.node == NodeLookup::Missing || !self.admitted() || self.is_displaced();
        let may_stop = self.drained() || never_served && self.seen.steps == Jobs::None;
        self.once_stopped(Action::Exit)
            .filter(|_| self.seen.shutdown == Some(Shutdown::Container) && may_stop)
    }

    /// Whether what the step has learnt must be on disk first, since the agent may die in the action.
    fn needs_stored_state(&self, action: &Action) -> bool {
        match action {
            // Writing over a closed node replaces the reason, which may be all that says who closed it.
            Action::Drain { .. } | Action::Fail { .. } | Action::KeepForeign { .. } => {
                self.record().is_some_and(|record| {
                    !matches!(self.saved.ownership.owner(record), Owner::Nobody | Owner::Agent)
                })
            }
            Action::Undrain | Action::Resume | Action::Unreserve(_) | Action::UpdateRecord(_) => false,
            _ => true,
        }
    }

    fn change(&mut self, action: Action) {
        if self.needs_stored_state(&action) && !self.is_stored() {
            self.session.round.undecided = true;
            self.repeat_query();
            return;
        }
        self.session.round.changes += 1;
        if self.session.round.changes > MAX_CHANGES {
            self.session.round.error = Some("something else keeps changing the node".to_owned());
        } else if action == Action::FinishLeaving {
            self.saved.out_of_slurm = true;
        } else {
            self.intend(&action);
            self.start(action);
        }
    }

    fn finish_leaving_once_saved(&mut self) {
        let changes_host = self.is_running(ActionQueue::Files) || self.is_running(ActionQueue::Host);
        if self.is_stored() && !changes_host {
            self.start(Action::FinishLeaving);
        }
    }

    /// Ends the round if nothing is left to do, and says how the node is unless it is in mid-change.
    pub(super) fn conclude(&mut self) -> Option<NodeStatus> {
        if self.saved.out_of_slurm {
            return None;
        }
        let talks_to_slurm = [ActionQueue::Read, ActionQueue::Write, ActionQueue::Reservation]
            .iter()
            .any(|lane| self.is_running(*lane))
            || self.session.round.read_due.is_some();
        let waits_for_host = self.session.round.undecided
            || self.is_running(ActionQueue::Host)
            || self.is_running(ActionQueue::Files);
        if self.seen.shutdown == Some(Shutdown::Host) && !talks_to_slurm && self.may_power_off() {
            self.start(Action::Exit);
        }
        if self.session.round.began.is_some() && !talks_to_slurm && !waits_for_host {
            self.rest();
        }
        let began = self.session.round.began;
        if began.is_some_and(|at| self.since(at) < PATIENCE) || self.session.round.has_released {
            return None;
        }
        self.answer_requests(talks_to_slurm);
        Some(self.publish())
    }

    fn may_power_off(&self) -> bool {
        let is_left_to_slurm =
            self.session.slurm_shuts_down == Some(true) || self.session.identity != Identity::Ours;
        let is_closed = self.record().is_none_or(|record| record.closed() || record.power != Power::On);
        self.is_stored() && (is_left_to_slurm || is_closed)
    }

    fn rest(&mut self) {
        self.session.action_error = std::mem::take::<Round>(&mut self.session.round).error;
        if self.holds.is_empty() {
            (self.session.reservation.not_made, self.session.was_resumed) = (None, false);
        }
        // A delete whose reply was lost has landed.
        if !self.is_reserved() && self.record().is_some_and(|record| record.reserved_by.is_none()) {
            self.session.reservation.not_deleted = None;
        }
        if !self.saved.joined && self.has_joined() {
            self.saved.joined = true;
            self.events.push(Event::normal(
                "Joined",
                format!("The host has joined the NodeSet {}.", self.seen.pool),
            ));
        }
        self.session.poll_at = Some(self.now.uptime + self.pause());
    }
}
