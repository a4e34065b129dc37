//! Pure decisions about a node, a pool, partitions and topology: no I/O, no clock, no runtime.
//!
//! The caller reads Slurm into [`Facts`], calls [`Memory::observe`] and then [`decide`], saves the
//! [`Memory`], performs the one [`Action`], reports it with [`Memory::performed`], and reads again.

pub mod agenda;
mod decide;
mod facts;
pub mod fleet;
pub mod health;
mod holds;
mod memory;
pub mod partition;
mod phase;
mod record;
pub mod topology;

pub use decide::{Action, decide};
pub use facts::{Facts, Leave, Policy, Slurmd};
pub use holds::{BIRTH_REASON, CORDON, Hold, HoldSource, REASON_PREFIX, drain_reason, one_line};
pub use memory::{MAX_RECOVERIES, Memory, Notice, Owner};
pub use phase::{Phase, phase};
pub use record::{NodeLookup, SlurmNode};

/// Seconds since the Unix epoch.
pub type Seconds = u64;
