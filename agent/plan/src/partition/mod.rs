//! Decisions about one Slurm cluster's partitions.
//!
//! Slurm kills the jobs of a partition that its files no longer define, and does not start with a
//! file that it finds wrong. The file reaches slurmctld late, and is loaded at moments that we do not
//! choose. So each step waits for Slurm to show the one before it.
//!
//! The caller gathers [`Facts`] and calls [`decide`]. It stores the [`Plan`]'s ledger, and only then
//! carries out the rest.

mod admit;
mod decide;
mod facts;
mod hosts;
mod ledger;
mod live;
mod options;
mod settings;
mod state;
mod validate;

pub use decide::{Outcome, Plan, Wait, decide};
pub use facts::{Details, Facts, Host, Job, Refusal, Shown, Site, Slurm, Wish};
pub use ledger::{Definition, Entry, Ledger, Stage, feature, feature_of_set, is_plain};
pub use live::Update;
pub use options::{Options, PreemptMode, Topology};
pub use settings::{Key, Settings, Value};
pub use state::State;

pub type Names = std::collections::BTreeSet<String>;
