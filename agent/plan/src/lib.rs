//! Pure decisions about a node, a pool, partitions and topology: no I/O, no clock, no runtime.

mod condition;
mod event;
pub mod fleet;
pub mod health;
mod holds;
pub mod node;
pub mod partition;
pub mod topology;

pub use condition::ConditionType;
pub use event::Event;
pub use holds::{BIRTH_REASON, CORDON, Hold, HoldSource, REASON_PREFIX, drain_reason, one_line};
pub use node::{Leave, NodeLookup, Phase, SlurmNode};

/// Seconds since the Unix epoch.
pub type Seconds = u64;
