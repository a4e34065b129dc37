//! Planned work: new records, restarts, reboots, repairs and standby.
//!
//! `needs` works out what there is to do, from which `holds` closes the node. `steps` then takes each
//! step for which the node is ready, and `report` says how it stands.

mod needs;
mod report;
mod steps;

use std::time::Duration;

// The names of the problems that are no check's.
const REGISTRATION: &str = "registration";
const SLURMD: &str = "slurmd";
pub const DOWN: &str = "down";

/// A hook that has failed runs again after this long, or when its file changes.
const HOOK_RETRY: Duration = Duration::from_secs(600);
