//! The conditions of members, pools and partitions.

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
    Included,
    LiveUpdates,
}
