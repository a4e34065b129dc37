//! What was decided about one partition.

use super::{NameSet, PartitionState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionOutcome {
    pub problem: Option<PartitionProblem>,
    /// Empty once Slurm has the partition as the table does.
    pub waits: Vec<Wait>,
    /// How far Slurm has been seen open since the state last closed. `None` until Slurm shows it.
    pub reached: Option<PartitionState>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Slurm cannot be read.
    SlurmUnknown,
    /// Slurm has yet to load the present revision of slurm.conf.
    Load,
    /// Slurm shows these options otherwise.
    Changes(Vec<String>),
    /// Someone else set this state.
    ClosedByHand(PartitionState),
    /// These members have yet to add or drop the feature.
    Agents(NameSet),
    /// These jobs keep nodes that are no longer selected.
    Departure { nodes: NameSet, jobs: Vec<u32> },
    /// These jobs keep a deleted partition.
    Jobs(Vec<u32>),
}

/// The message names the cause and the fix.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionProblem {
    pub reason: PartitionReason,
    pub message: String,
}

/// The reasons of a Partition's conditions. Each is written as it is spelt here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionReason {
    AwaitingAgents,
    AwaitingJobs,
    AwaitingReconfigure,
    ClosedByHand,
    ControllerNotFound,
    ExternalController,
    FileNotUsable,
    InForce,
    Included,
    InvalidName,
    InvalidOption,
    InvalidSelector,
    KeepPartInfo,
    Moving,
    NameTaken,
    NoTopologyFile,
    NodeSetNotFound,
    NotChecked,
    NotWritten,
    OtherController,
    QosNotChecked,
    RelativeQosShared,
    SecondDefault,
    SlurmConfNotFound,
    SlurmTooOld,
    SlurmUnknown,
    StillDeleting,
    Supported,
    TooLarge,
    UnknownQos,
    Valid,
}

impl PartitionReason {
    pub fn problem(self, message: impl Into<String>) -> PartitionProblem {
        PartitionProblem { reason: self, message: message.into() }
    }
}
