//! The reasons of a member's conditions that other code acts on.

/// The reason of a false `ConfigApplied` while a valid change waits for its turn.
pub const PENDING: &str = "Pending";
/// The reasons of an unknown `Ready` that the controller sets, and that only a heartbeat ends.
pub const AGENT_SILENT: &str = "AgentSilent";
pub const REMOVING: &str = "Removing";
/// Its reason when a reboot or restart cannot be made.
pub const WORK_REFUSED: &str = "WorkRefused";
