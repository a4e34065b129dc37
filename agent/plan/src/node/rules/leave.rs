//! Taking the node out of Slurm.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::{Action, Jobs, Leave, NodeLookup, ReservedBy, SlurmNode};

/// Slurm's default KillWait is 30 s.
const KILL_TIMEOUT: Duration = Duration::from_secs(35);

impl NodeReconciler<'_> {
    /// The drain comes first, since a registration can lift a bare DOWN and let new jobs in.
    pub fn kill_jobs(&self, record: &SlurmNode) -> Option<Action> {
        let closed = record.closed() || record.power.is_changing();
        let must_kill = self.saved.leave == Some(Leave::Force) && record.busy && !record.down && closed;
        must_kill.then(|| Action::SetDown { reason: self.drain_reason() })
    }

    pub fn leave(&mut self) -> Option<Action> {
        let how = self.saved.leave?;
        let no_steps = self.observed.steps == Jobs::None;
        let record = match (&self.observed.slurm.node, how) {
            (_, Leave::Force) if !self.name_is_ours() => return self.finish_leaving(),
            _ if self.name_is_taken() => return self.finish_leaving().filter(|_| no_steps),
            (NodeLookup::Unknown, Leave::BackOut { .. }) if no_steps => return self.finish_leaving(),
            _ if !self.name_is_ours() => return None,
            (NodeLookup::Found(record), _) => record,
            (NodeLookup::Missing, _) | (NodeLookup::Unknown, Leave::Force) => return self.finish_leaving(),
            // Starting slurmd to ask again would create a new record.
            (NodeLookup::Unknown, _) if self.transient.record_is_gone => return self.finish_leaving(),
            (NodeLookup::Unknown, _) => return None,
        };
        match how {
            Leave::Force if record.drained() => {
                // It is slurmd that kills the jobs, so stopping it at once would orphan them.
                let since = *self.transient.slurmd.killing_since.get_or_insert(self.now.uptime);
                let dying = record.down && !no_steps && self.since(since) < KILL_TIMEOUT;
                self.once_stopped(Action::DeleteRecord).filter(|_| !dying)
            }
            Leave::BackOut { keep_record: true } if self.drained() && self.is_reserved() => {
                Some(Action::Unreserve(ReservedBy::Agent))
            }
            Leave::BackOut { keep_record: true } if self.drained() => self.finish_leaving(),
            Leave::Graceful | Leave::BackOut { keep_record: false } => self.delete_record(),
            _ => None,
        }
    }

    fn finish_leaving(&self) -> Option<Action> {
        self.once_stopped(Action::FinishLeaving)
    }
}
