//! What a decision waits for: the host's inspection, its lookups and files, and the read of Slurm.

use super::NodeReconciler;
use super::round::MAX_WAIT;
use crate::node::transient::LastSlurmRead;
use crate::node::{Action, ActionQueue, FilesRequest, Presence, Storage};

impl NodeReconciler<'_> {
    fn wanted_files(&self) -> FilesRequest {
        FilesRequest {
            resources: self.saved.resources.clone(),
            key: self.saved.key,
            keep_gres: self.must_keep_gres(),
            clear_the_way: !self.saved.joined,
            restarts: self.saved.maintenance.restarts,
        }
    }

    pub fn files_are_current(&self) -> bool {
        let Some((version, files, _)) = &self.transient.files else { return self.is_sidecar() };
        let is_current = *version == self.observed.config.version && *files == self.wanted_files();
        self.is_sidecar() || is_current && !self.is_running(ActionQueue::Files)
    }

    fn is_looked_up(&self) -> bool {
        self.is_sidecar() || self.transient.looked_up == Some(self.observed.config.lookup_version)
    }

    pub fn host_is_known(&self) -> bool {
        self.transient.host_is_known && !self.is_running(ActionQueue::Host)
    }

    /// The state is on disk, or could not be put there. A full disk must not stop the work.
    pub fn is_stored(&self) -> bool {
        self.observed.storage != Storage::Saving && self.saved == *self.before
    }

    /// All but closing the node waits for this.
    pub fn host_is_ready(&self) -> bool {
        let is_prepared = self.host_is_known() && self.is_looked_up() && self.files_are_current();
        is_prepared && !self.is_running(ActionQueue::Reservation)
    }

    /// Starts whatever the next decision has to wait for.
    pub fn start_reads(&mut self) {
        if self.transient.round.began.is_none() {
            return;
        }
        let urgent = self.drain_is_urgent();
        // On a busy host, each of these would cost the drain a millisecond.
        if !self.drain_has_head_start() || self.transient.round.undecided {
            self.refresh_host();
        }
        let (round, is_ready) = (&self.transient.round, self.host_is_ready());
        let is_due = round.read_due.is_some_and(|since| is_ready || urgent || self.since(since) >= MAX_WAIT)
            || round.undecided && is_ready && self.is_stored();
        // The DRAIN is through, and the end of the first try at the reservation brings a read.
        let awaits_reservation = round.changes > 0
            && self.is_requested_drain()
            && self.is_running(ActionQueue::Reservation)
            && self.transient.reservation.not_made.is_none();
        if !is_due
            || awaits_reservation
            || self.is_running(ActionQueue::Read)
            || self.is_running(ActionQueue::Write)
        {
            return;
        }
        let mut query = std::mem::take(&mut self.transient.round.asks);
        (query.urgent, query.steps) = (urgent, !urgent || is_ready && self.transient.round.undecided);
        query.reservation |= !urgent && self.transient.reservation.presence == Presence::Unknown;
        query.claims |= !urgent
            && self.transient.work.claims.as_ref().is_some_and(|claims| claims.next_poll <= self.now.uptime);
        self.transient.read = LastSlurmRead {
            began: self.now.uptime,
            query,
            host_was_ready: is_ready && query.steps,
            was_reserved: self.is_reserved(),
            was_slow: false,
            overlapped: self.is_running(ActionQueue::Reservation),
            sequence: self.observed.checks.sequence,
            generation: self.member().map_or(self.transient.generation, |member| member.generation),
        };
        (self.transient.round.read_due, self.transient.round.undecided) = (None, false);
        self.start(Action::ReadSlurm(query));
    }

    fn refresh_host(&mut self) {
        let (config, now) = (&self.observed.config, self.now.uptime);
        if !self.transient.host_is_known && !self.is_running(ActionQueue::Host) {
            self.transient.host_is_known = true;
            self.start(Action::InspectHost { hooks: self.hooks_in_use() });
        }
        if self.is_sidecar() {
            return;
        }
        let is_old = self.transient.lookup.is_none_or(|(version, _)| version != config.lookup_version);
        if is_old && !self.is_running(ActionQueue::LookUp) {
            self.transient.lookup = Some((config.lookup_version, now));
            self.start(Action::LookUp);
        }
        if self.is_looked_up() && !self.files_are_current() && !self.is_running(ActionQueue::Files) {
            let files = self.wanted_files();
            self.transient.files = Some((config.version, files.clone(), now));
            self.start(Action::WriteFiles(files));
        }
    }
}
