//! What an administrator's "fixed, please check" does to the tracker.

use super::{
    FaultTracker, LogPosition, MAX_PER_CHECK,
    entry::{TrackedFault, UnsavedState},
};

impl FaultTracker {
    /// Marks what had occurred by sequence `up_to`. Latches still show until
    /// [`FaultTracker::finish_resume`], so that the node never looks healthy before the probes have run again.
    pub fn begin_resume(&mut self, up_to: u64) {
        for entry in self.entries.iter_mut().filter(|entry| entry.sequence <= up_to) {
            (entry.unsaved.resumed, entry.damped) = (true, false);
            if entry.fault.count.is_some() && !entry.earlier_boot {
                self.forgiven.retain(|old| !old.fault.is(&entry.fault));
                self.forgiven.push(TrackedFault { unsaved: UnsavedState::default(), ..entry.clone() });
            }
        }
        self.forgiven.drain(..self.forgiven.len().saturating_sub(2 * MAX_PER_CHECK));
    }

    /// Drops the marked latches and notes that were not seen again since [`FaultTracker::begin_resume`].
    pub fn finish_resume(&mut self, log: LogPosition) {
        self.entries.retain(|entry| !(entry.unsaved.resumed && (entry.is_latched() || entry.is_note())));
        self.entries.iter_mut().for_each(|entry| entry.unsaved.resumed = false);
        (self.log, self.resumed_at) = (log, log.sequence);
    }
}
