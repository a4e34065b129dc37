//! What the agent, the controller and the CLI share: the custom resources, the pool bundle, the
//! join token, and the names of the objects behind them.

pub mod bundle;
pub mod client;
pub mod conditions;
pub mod events;
pub mod history;
pub mod lease;
mod lenient;
pub mod maintenance;
pub mod manifests;
pub mod member;
pub mod names;
pub mod partition;
pub mod pool;
pub mod request;
pub mod rollout;
#[cfg(test)]
mod samples;
pub mod seal;
pub mod token;
pub mod topology;
pub mod watch;

pub use bundle::Bundle;
pub use history::HostHistory;
pub use maintenance::HostMaintenance;
pub use member::NodeSetMember;
pub use partition::Partition;
pub use pool::HostPool;
pub use request::JoinRequest;
pub use sna_plan::{format_time, parse_time};

/// Seconds since the Unix epoch.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
