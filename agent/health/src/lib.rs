//! Watches a host's health.
//!
//! [`Monitor`] is the handle. Behind it one task, `engine`, owns the tracker and publishes reports. It
//! is fed by the [`kernel`] log's thread, by link changes (`netlink`), and by the `probe`s that
//! `schedule` starts. Whatever can block runs on a `worker` thread. `judge` turns readings into faults.

mod engine;
mod host;
mod judge;
pub mod kernel;
mod monitor;
mod netlink;
mod probe;
mod schedule;
mod scripts;
mod worker;

pub use monitor::{Monitor, NvmlCommand, Report, Setup, UnitLookup, UnitState};
pub use scripts::Site;
