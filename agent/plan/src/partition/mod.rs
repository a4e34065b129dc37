//! Decisions about one Slurm cluster's partitions.
//!
//! Slurm kills the jobs of a partition that its files no longer define, and does not start with a
//! file that it finds wrong. The file reaches slurmctld late, and is loaded at moments that we do not
//! choose. So each step waits for Slurm to show the one before it.
//!
//! The caller gathers [`PartitionInputs`] and calls [`decide`]. It stores the [`PartitionPlan`]'s table, and only then
//! carries out the rest.

mod admit;
mod decide;
mod hosts;
mod inputs;
mod live;
mod names;
mod options;
mod outcome;
mod settings;
mod state;
mod table;
mod validate;

pub use decide::{PartitionPlan, decide};
pub use inputs::{
    DesiredPartition, NodesAndJobs, ObservedPartition, ObservedSlurm, PartitionHost, PartitionInputs,
    PartitionJob, SiteConfig,
};
pub use live::PartitionUpdate;
pub use names::{NameSet, feature, feature_of_set, is_plain};
pub use options::{PartitionOptions, PartitionTopology, PreemptMode};
pub use outcome::{PartitionOutcome, PartitionProblem, PartitionReason, Wait};
pub use settings::{Key, OptionMap, Value};
pub use state::PartitionState;
pub use table::{Definition, EntryStage, PartitionTable, TableEntry};
