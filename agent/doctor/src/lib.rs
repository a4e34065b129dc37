//! `doctor`: on a host, for a cluster, and with a real job.
//!
//! A check that rests on a broken link is skipped, so that each fault is named once.

mod calls;
mod check;
pub mod cluster;
pub mod host;
pub mod job;
mod verdicts;

use calls::{DEADLINE, ask, pool_objects, server_time, within};
pub use check::{CheckName, CheckResult, CheckStatus, Verdict, gather};
