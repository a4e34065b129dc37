//! Watches a host's health.
//!
//! [`Monitor`] is the handle. Behind it one task, `engine`, owns the tracker and publishes reports. It
//! is fed by the [`kernel`] log's thread, by changes of links (`netlink`), `mounts` and `units`, and by
//! the `probe`s that `schedule` starts.
//! Whatever can block runs on a `worker` thread. `judge` turns readings into faults.

mod engine;
mod host;
mod judge;
pub mod kernel;
mod monitor;
mod mounts;
pub mod netlink;
mod probe;
mod publisher;
mod schedule;
mod scripts;
mod units;

pub use monitor::{Monitor, NvmlCommand, Report, Setup, SupervisorCommand};
pub use scripts::{
    Site,
    supervisor::{SUPERVISOR_COMMAND, supervise},
};
pub use units::{UnitState, Units};
