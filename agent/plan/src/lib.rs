//! Pure decisions about a node, a pool, partitions and topology: no I/O, no clock, no runtime.

pub mod burn_in;
mod condition;
mod event;
pub mod fleet;
pub mod health;
mod holds;
pub mod node;
pub mod partition;
pub mod repair;
mod time;
pub mod topology;

pub use condition::{ConditionType, NODE_IS_OPEN};
pub use event::Event;
pub use holds::{
    BIRTH_REASON, CORDON, Hold, HoldSource, MAINTENANCE_PREFIX, REASON_PREFIX, drain_reason, is_own_reason,
    one_line,
};
pub use node::{Leave, NodeLookup, Phase, SlurmNode};
pub use time::{RequestTime, UtcTime, format_time, parse_time};

/// Seconds since the Unix epoch.
pub type Seconds = u64;
