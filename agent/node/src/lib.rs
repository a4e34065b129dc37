//! What runs on a host: the daemon, and joining and leaving.
//!
//! `link` follows Kubernetes. The loop in `daemon` passes that and every other input to
//! [`sna_plan::node::step`], and carries out what it returns.

pub mod config;
mod container;
pub mod control;
mod daemon;
mod departure;
mod desired;
pub mod doctor;
pub mod files;
mod host;
pub mod join;
mod link;
mod metrics;
pub mod paths;
mod place;
pub mod pod;
pub mod run;
#[cfg(test)]
mod samples;
mod state;

pub use container::init::SUPERVISED_FLAG;
pub use departure::depart_without_daemon;
pub use host::hardware::{NVML_COMMAND, discover};
pub use metrics::reference as metrics_reference;
pub use state::NotJoined;
// For the fuzzer and the tests of limits.
#[doc(hidden)]
pub use {host::etc_hosts, state::Store};
