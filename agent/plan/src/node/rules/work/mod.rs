//! Planned work: new records, restarts, reboots, repairs and standby.
//!
//! `needs` works out what there is to do, from which `holds` closes the node. `steps` then takes each
//! step for which the node is ready, and `report` says how it stands.

mod needs;
mod report;
mod steps;

use std::time::Duration;

pub use self::report::WorkReport;
use super::Hook;
use super::maintenance::{Needs, Requests};
use super::record::Claims;
use crate::Seconds;

// The names of the troubles that are no check's.
const REGISTRATION: &str = "registration";
const SLURMD: &str = "slurmd";
pub(super) const DOWN: &str = "down";

/// A hook that has failed runs again after this long, or when its file changes.
const HOOK_RETRY: Duration = Duration::from_secs(600);

/// The hook, the order that it ran for, and when its file was written.
type HookRun = (Hook, Seconds, Option<i128>);

/// What a restart of the agent may forget. The rest is the saved `Maintenance`.
#[derive(Clone, Debug, Default)]
pub(super) struct WorkState {
    pub needs: Needs,
    /// `needs` has been worked out since the agent started.
    pub is_reviewed: bool,
    /// The newest requests whose time has come.
    due: Requests,
    /// The earliest request whose time has not.
    pub next_due: Option<Seconds>,
    /// Why a reboot or restart that was asked for is not made.
    pub refusal: Option<String>,
    gave_up_repair: bool,
    pub claims: Option<Claims>,
    running_hook: Option<Hook>,
    /// The hook whose last outcome has just been forgotten.
    reset_hook: Option<Hook>,
    /// When a hook was first seen failed.
    failed_hook: Option<(Duration, HookRun)>,
    /// A step that could not be started, and when.
    refused_step: Option<(Duration, String)>,
    failed_step: Option<String>,
    /// The hook out of standby failed, and the host was sent back. It must not look fit at once.
    failed_return: Option<(Duration, String)>,
    /// Since when the member has been waited for to show a reboot.
    status_due: Option<Duration>,
    reboot_asked: Option<Duration>,
    /// When the agent saw that our reboot had happened.
    booted_at: Option<Duration>,
    back_since: Option<Duration>,
}
