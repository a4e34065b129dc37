//! Decisions about a whole pool: which hosts may be disrupted now, and which stand by.

mod budget;
mod grant;
mod host;
mod outliers;
mod standby;
mod versions;

pub use budget::{GrantUpdate, MaxUnavailable, RolloutClock, RolloutGate, RolloutPlan, plan_rollout};
pub use grant::{Grant, Work};
pub use host::{FleetHost, JobsEnd, TurnTiming};
pub use outliers::{HostTraits, Outlier, outliers};
pub use standby::{StandbyChanges, standby_changes};
pub use versions::RequiredVersions;
