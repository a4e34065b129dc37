//! What the controller does in Slurm for a host whose agent is away.

use super::holds::HoldCause;
use super::ownership::{DrainOwner, DrainOwnership};
use super::{Leave, Power, SlurmNode};
use crate::{Hold, drain_reason};

/// The reason to drain the node with, where Slurm takes no reservation. `None` if it is to be left alone.
pub fn drain_for_absent_agent(record: &SlurmNode, holds: &[Hold]) -> Option<String> {
    match DrainOwnership::default().owner(record) {
        _ if record.power != Power::On => None,
        DrainOwner::Nobody => Some(drain_reason(holds)),
        // The host's return may lift the DOWN. With this ending its agent knows that no person set it.
        DrainOwner::Outage => Some(format!("{} : Not responding", drain_reason(holds))),
        _ => None,
    }
}

/// The controller's next move for a deleted member whose agent is gone.
/// Unless the removal is forced, `Delete` waits until no job or reservation names the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    Drain { reason: String },
    SetDown { reason: String },
    Delete,
    WaitForJobs,
}

pub fn remove_dead_host(record: &SlurmNode, mut holds: Vec<Hold>, force: bool) -> Removal {
    holds.push(HoldCause::Leaving(Leave::Graceful).hold());
    let reason = drain_reason(&holds);
    let is_open = DrainOwnership::default().owner(record) == DrainOwner::Nobody;
    match (record.drained(), force) {
        (true, _) => Removal::Delete,
        // DRAIN would end a job that Slurm is booting the node for.
        (_, false) if record.busy && record.power.is_changing() => Removal::WaitForJobs,
        _ if is_open => Removal::Drain { reason },
        (_, true) if !record.down => Removal::SetDown { reason },
        _ => Removal::WaitForJobs,
    }
}
