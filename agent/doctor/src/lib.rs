//! `doctor`: on a host, for a cluster, and with a real job. `support-bundle` is here too.
//!
//! A check that rests on a broken link is skipped, so that each fault is named once.

mod calls;
mod check;
pub mod cluster;
pub mod host;
pub mod job;
pub mod support;
mod verdicts;

pub use calls::server_time;
use calls::{DEADLINE, ask, in_time, on_thread, pool_objects, within};
pub use check::{CheckName, CheckResult, CheckStatus, Verdict, gather};
use check::{Verdicts, about};
