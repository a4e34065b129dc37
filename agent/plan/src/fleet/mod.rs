//! Decisions about a whole pool: which hosts may be disrupted now, and which stand by.

mod budget;
mod grant;
mod host;
mod outliers;
mod standby;

pub use budget::{GrantUpdate, MaxUnavailable, RolloutGate, grant_updates};
pub use grant::{Grant, Work};
pub use host::FleetHost;
pub use outliers::{HostTraits, Outlier, outliers};
pub use standby::{StandbyChanges, standby_changes};
