//! Decisions about one Slurm cluster's partitions.
//!
//! Slurm kills the jobs of a partition that its files no longer define, and does not start with a
//! file that it finds wrong. Our partitions reach slurm.conf through Slinky's NodeSets. That file reaches
//! slurmctld late, and is loaded at moments that we do not choose. So each step waits for Slurm to show the one before it.
//!
//! The caller gathers [`PartitionInputs`] and calls [`decide`]. It stores the [`PartitionPlan`]'s table, and only then
//! carries out the rest.

mod admit;
mod decide;
mod handover;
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
pub use handover::{EMPTIED_FILE, HandoverStep, hand_over, is_file_loaded};
pub use inputs::{
    DesiredPartition, NodesAndJobs, ObservedPartition, ObservedSlurm, PartitionHost, PartitionInputs,
    PartitionJob, SiteConfig,
};
pub use live::PartitionUpdate;
pub use names::{MANAGED, MARKERS, NODE_SET_PROBE, NameSet, feature, is_plain, node_list};
pub use options::{PartitionOptions, PartitionTopology, PreemptMode};
pub use outcome::{PartitionOutcome, PartitionProblem, PartitionReason, Wait};
pub use settings::{Key, OptionMap, Value};
pub use state::PartitionState;
pub use table::{Definition, EntryStage, NodeSetDefinition, PartitionTable, TableEntry};
