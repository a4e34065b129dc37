//! What counts as a fault, and for how long.
//!
//! Probes hand [`Fault`]s to the [`FaultTracker`], which damps and latches them. The [`Policy`] then turns
//! what the tracker holds into [`Finding`]s.

mod backup;
mod baseline;
mod check;
mod entry;
mod fault;
mod kernel_rule;
mod kernel_table;
mod launches;
mod pattern;
mod policy;
mod rates;
mod tracker;
mod validate;

pub use backup::{HealthBackup, LatchedFault};
pub use baseline::{Baseline, BaselineGpu, BaselineLink, BaselinePort, Expect, memory_tolerance_mib};
pub use check::{Check, CheckAction, CheckActions};
pub use fault::{Fault, FaultTiming, Finding, ProbeVerdict, RateLimits, is_on_drive};
pub use kernel_rule::{BuiltInRule, KernelRule, RuleEffect};
pub use kernel_table::BUILT_IN_RULES;
pub use launches::{FailedLaunches, JobLaunch, LAUNCH_SECONDS};
pub use policy::{CodeRule, Disk, HostPolicy, Policy};
pub use rates::Rates;
pub use tracker::{FaultTracker, FilePosition, LogPosition, MAX_PER_CHECK, NOTE_LIFETIME, SelPosition};
