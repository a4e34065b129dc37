//! The types and reasons of a member's conditions.

pub const READY: &str = "Ready";
pub const REGISTERED: &str = "Registered";
pub const HEALTHY: &str = "Healthy";
pub const CONFIG_APPLIED: &str = "ConfigApplied";
pub const DRAINED: &str = "Drained";
/// The reason of a false `ConfigApplied` while a valid change waits for its turn.
pub const PENDING: &str = "Pending";
/// The reasons of an unknown `Ready` that the controller sets, and that only a heartbeat ends.
pub const AGENT_SILENT: &str = "AgentSilent";
pub const REMOVING: &str = "Removing";
/// Its reason when a reboot or restart cannot be made.
pub const WORK_REFUSED: &str = "WorkRefused";
