//! Says how planned work stands.

use std::time::Duration;

use super::HOOK_RETRY;
use crate::RequestTime;
use crate::fleet::Work;
use crate::node::WorkStatus;
use crate::node::maintenance::Standby;
use crate::node::rules::NodeReconciler;
use crate::one_line;

const MAX_CHARS: usize = 400;
/// Units start and mounts appear for a while after the agent does.
const BOOT_GRACE: Duration = Duration::from_secs(60);

impl NodeReconciler<'_> {
    pub fn work_failure(&self) -> Option<String> {
        let work = &self.transient.work;
        let unproven = work.failed_return.clone().filter(|(at, _)| self.since(*at) < HOOK_RETRY);
        // A hook and a shutdown stop what the host needs, and that is no fault of the change.
        let is_going = self.saved.maintenance.has_begun_reboot() || self.observed.shutdown.is_some();
        let is_starting = work.booted_at.is_some_and(|at| self.since(at) < BOOT_GRACE);
        let may_pass = |name: &str| {
            let mut findings =
                self.observed.checks.findings.iter().filter(|finding| finding.check.name() == name);
            findings.clone().next().is_some() && findings.all(|finding| !finding.latched)
        };
        let counts = |name: &str| self.saved.maintenance.has_caused(name) && !(is_starting && may_pass(name));
        let caused = self.problems().into_iter().find(|(name, _)| !is_going && counts(name));
        let failed = work.failed_step.clone().or(unproven.map(|(_, cause)| cause));
        failed.or(caused.map(|(_, message)| message)).or_else(|| self.failed_update())
    }

    pub fn work_report(&self) -> WorkStatus {
        let (needs, maintenance) = (&self.transient.work.needs, &self.saved.maintenance);
        let quarantined = self.saved.history.quarantine.is_some();
        let gave_up = (self.transient.repair.gave_up && !quarantined).then(|| {
            format!(
                "the fault is back after {} repair reboots, and the pool allows no other repair. \
                 Repair the host, then run `slurm-node-agent resume {} --on-host`",
                maintenance.repairs(),
                self.observed.node
            )
        });
        let time = |at| (at > 0).then(|| RequestTime::at(at));
        WorkStatus {
            wants: maintenance.wants(needs),
            message: self.describe_work().unwrap_or_default(),
            pending: needs.record || needs.reboot || needs.restart || maintenance.has_changed(),
            awaits_window: needs.reboot && needs.window_shut,
            awaits_eviction: self.transient.work.awaits_eviction,
            begun: maintenance.has_changed(),
            away: maintenance.is_away(),
            failure: self.work_failure().or(gave_up).map(|failure| one_line(&failure, MAX_CHARS)),
            finished: maintenance.finished.clone(),
            rebooted_for: time(maintenance.served.reboot),
            restarted_for: time(maintenance.served.restart),
            repairs: maintenance.repairs_begun(),
            wants_repair: self.saved.wants_repair,
            wants_power: self.transient.repair.wants_power.map(|(cause, _)| cause),
            quarantined,
            repaired_for: self.saved.history.repaired_for.clone(),
        }
    }

    fn describe_work(&self) -> Option<String> {
        let (work, maintenance) = (&self.transient.work, &self.saved.maintenance);
        let needs = &work.needs;
        if let Some(hook) = work.running_hook {
            return Some(format!("running the hook {}", hook.name()));
        }
        let purpose = |work: &Work| match work {
            Work::Record => "re-register in Slurm",
            Work::Reboot => "reboot",
            _ => "restart slurmd",
        };
        let (granted, waiting): (Vec<_>, Vec<_>) =
            maintenance.wants(needs).into_iter().partition(|work| maintenance.allows(*work));
        let draining = !self.drained();
        Some(match (granted.last(), waiting.first()) {
            _ if maintenance.is_going_down() => "rebooting".to_owned(),
            _ if work.awaits_eviction => {
                "waiting for its pods to be evicted, and will then reboot".to_owned()
            }
            _ if let Some(activity) = self.describe_repair().or_else(|| self.describe_tests()) => activity,
            (Some(work), _) if draining && *work != Work::Restart => {
                format!("waiting for jobs to end, and will then {}", purpose(work))
            }
            _ if needs.reboot && needs.lent => {
                "lent to Kubernetes, and will reboot when it leaves standby".to_owned()
            }
            _ if needs.reboot && needs.window_shut => "waiting for a reboot window".to_owned(),
            (Some(work), _) => format!("about to {}", purpose(work)),
            _ if maintenance.has_changed() => "returning to service".to_owned(),
            (None, Some(work)) => format!("waiting for its turn to {}", purpose(work)),
            _ if needs.record_blocked => match &work.claims {
                Some(claims) => {
                    let verb = if claims.names.len() == 1 { "names" } else { "name" };
                    let names = one_line(&claims.names.join(", "), 200);
                    format!("waiting to re-register in Slurm: {names} {verb} this node")
                }
                None => "waiting to re-register in Slurm: the node is DOWN, and someone must resume it first"
                    .to_owned(),
            },
            _ if self.observed.orders.standby && maintenance.standby == Standby::Outside => {
                "waiting for jobs to end, and will then go on standby".to_owned()
            }
            _ => format!("not updated: it {}", self.observed.config.wrong_version.as_ref()?),
        })
    }
}
