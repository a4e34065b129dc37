//! Watches a host's health.
//!
//! Each file in `checks` is one check, behind the trait in `check`. [`Monitor`] is the handle. Behind it
//! one task, `engine`, owns the fault tracker and publishes reports. It gives the checks what they share
//! (`discovery`, `network` and the [`kernel`] log), and `schedule` runs the `probe`s that they ask for.

mod baseline;
mod check;
mod checks;
mod discovery;
mod engine;
pub mod fstab;
pub mod kernel;
mod monitor;
pub mod mounts;
pub mod netlink;
mod network;
mod parts;
mod probe;
mod publisher;
mod schedule;
mod scripts;
mod setup;
mod shared_probes;
mod survey;

pub use monitor::Monitor;
pub use publisher::HealthReport;
pub use scripts::ScriptDir;
pub use scripts::supervisor::{SUPERVISOR_COMMAND, supervise};
pub use setup::{CommandFactory, DeviceFiles, Devices, MonitorSetup, UnitState, Units};
pub use survey::{CheckOutcome, CheckVerdict, survey};
