//! The conditions of members, pools and partitions.

/// The reason of a member's `Drained` condition while Slurm may start jobs on its node.
pub const NODE_IS_OPEN: &str = "Open";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
pub enum ConditionType {
    Ready,
    Registered,
    Healthy,
    ConfigApplied,
    Drained,
    ConfigValid,
    AddressRoutable,
    RestApiReachable,
    RoomForNodes,
    RolloutHealthy,
    VersionsSupported,
    HostsAlike,
    BmcsUsable,
    Included,
    LiveUpdates,
}
