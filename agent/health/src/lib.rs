//! Watches a host's health.
//!
//! Each file in `checks` is one check, behind the trait in `check`. [`Monitor`] is the handle. Behind it
//! one task, `engine`, owns the fault tracker and publishes reports. It gives the checks what they share
//! (`discovery`, `network` and the [`kernel`] log), and `schedule` runs the `probe`s that they ask for.

mod check;
mod checks;
mod discovery;
mod engine;
pub mod kernel;
mod monitor;
mod mounts;
pub mod netlink;
mod network;
mod probe;
mod publisher;
mod schedule;
mod scripts;
mod setup;

pub use monitor::Monitor;
pub use publisher::HealthReport;
pub use scripts::ScriptDir;
pub use scripts::supervisor::{SUPERVISOR_COMMAND, supervise};
pub use setup::{CommandFactory, MonitorSetup, UnitState, Units};
