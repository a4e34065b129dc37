//! Says how planned work stands.

use std::time::Duration;

use super::HOOK_RETRY;
use crate::fleet::Work;
use crate::node::Pass;
use crate::node::maintenance::{Requests, Standby};
use crate::one_line;

const MAX_CHARS: usize = 400;
/// Units start and mounts appear for a while after the agent does.
const BOOT_GRACE: Duration = Duration::from_secs(60);

/// `status.agent.work`, which explains each field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkReport {
    pub wants: Vec<Work>,
    pub message: String,
    pub pending: bool,
    pub begun: bool,
    pub away: bool,
    pub failure: Option<String>,
    pub finished: Option<String>,
    pub served: Requests,
    pub repairs: u32,
}

impl Pass<'_> {
    /// What keeps the host out, and did not before the change.
    pub(super) fn caused_trouble(&self) -> Option<(String, String)> {
        self.troubles().into_iter().find(|(name, _)| self.saved.maintenance.has_caused(name))
    }

    pub(super) fn work_failure(&self) -> Option<String> {
        let work = &self.session.work;
        let unproven = work.failed_return.clone().filter(|(at, _)| self.since(*at) < HOOK_RETRY);
        // A hook and a shutdown stop what the host needs, and that is no fault of the change.
        let is_going = self.saved.maintenance.has_begun_reboot() || self.seen.shutdown.is_some();
        let is_starting = work.booted_at.is_some_and(|at| self.since(at) < BOOT_GRACE);
        let may_pass = |name: &str| {
            let mut findings =
                self.seen.checks.findings.iter().filter(|finding| finding.check.name() == name);
            findings.clone().next().is_some() && findings.all(|finding| !finding.latched)
        };
        let counts = |name: &str| self.saved.maintenance.has_caused(name) && !(is_starting && may_pass(name));
        let caused = self.troubles().into_iter().find(|(name, _)| !is_going && counts(name));
        work.failed_step.clone().or(unproven.map(|(_, cause)| cause)).or(caused.map(|(_, message)| message))
    }

    pub(in crate::node) fn work_report(&self) -> WorkReport {
        let (needs, maintenance) = (&self.session.work.needs, &self.saved.maintenance);
        let gave_up = self.session.work.gave_up_repair.then(|| {
            format!(
                "the fault is back after {} repair reboots, so no more are made: repair the host, then run \
                 `slurm-node-agent resume` on it",
                maintenance.repairs()
            )
        });
        WorkReport {
            wants: maintenance.wants(needs),
            message: self.describe_work().unwrap_or_default(),
            pending: needs.record || needs.reboot || needs.restart || maintenance.has_changed(),
            begun: maintenance.has_changed(),
            away: maintenance.is_away(),
            failure: self.work_failure().or(gave_up).map(|failure| one_line(&failure, MAX_CHARS)),
            finished: maintenance.finished.clone(),
            served: maintenance.served,
            repairs: maintenance.repairs_begun(),
        }
    }

    fn describe_work(&self) -> Option<String> {
        let (work, maintenance) = (&self.session.work, &self.saved.maintenance);
        let needs = &work.needs;
        if let Some(hook) = work.running_hook {
            return Some(format!("running the hook {}", hook.name()));
        }
        let purpose = |work: &Work| match work {
            Work::Record => "make its record anew",
            Work::Reboot => "reboot",
            _ => "restart slurmd",
        };
        let (granted, waiting): (Vec<_>, Vec<_>) =
            maintenance.wants(needs).into_iter().partition(|work| maintenance.allows(*work));
        let draining = !self.drained();
        Some(match (granted.last(), waiting.first()) {
            _ if maintenance.is_going_down() => "rebooting".to_owned(),
            _ if needs.repair && draining => "waiting for jobs, to reboot for a repair".to_owned(),
            (Some(work), _) if draining && *work != Work::Restart => {
                format!("waiting for jobs, to {}", purpose(work))
            }
            _ if needs.reboot && needs.lent => {
                "lent to Kubernetes; it reboots when it is called back".to_owned()
            }
            _ if needs.reboot && needs.window_shut => "waiting for a reboot window".to_owned(),
            (Some(work), _) => format!("about to {}", purpose(work)),
            _ if maintenance.has_changed() => "coming back".to_owned(),
            (None, Some(work)) => format!("waiting for its turn to {}", purpose(work)),
            _ if needs.record_blocked => match &work.claims {
                Some(claims) => {
                    format!(
                        "waiting for {}, to make its record anew",
                        one_line(&claims.names.join(", "), 200)
                    )
                }
                None => "waiting to be resumed in Slurm, to make its record anew".to_owned(),
            },
            _ if self.seen.orders.standby && maintenance.standby == Standby::Outside => {
                "waiting for jobs, to stand by".to_owned()
            }
            _ => return None,
        })
    }
}
