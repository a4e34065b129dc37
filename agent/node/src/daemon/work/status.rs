//! Says how planned work stands.

use sna_api::rollout::{Moment, WorkStatus};
use sna_plan::agenda::Standby;
use sna_plan::fleet::Work;
use sna_plan::one_line;

use crate::daemon::Daemon;
use crate::host::hooks::RETRY;

const MAX_CHARS: usize = 400;

impl Daemon {
    pub(super) fn failure(&self) -> Option<String> {
        let agenda = &self.state.progress.agenda;
        let caused = self.planned.troubles.iter().find(|(name, _)| agenda.has_caused(name));
        let unproven = self.planned.failed_return.as_ref().filter(|(at, _)| at.elapsed() < RETRY);
        self.planned
            .failed_step
            .clone()
            .or(unproven.map(|(_, cause)| cause.clone()))
            .or(caused.map(|(_, message)| message.clone()))
    }

    pub(in crate::daemon) fn work_status(&self) -> WorkStatus {
        let (needs, agenda) = (&self.planned.needs, &self.state.progress.agenda);
        let moment = |seconds: u64| (seconds > 0).then(|| Moment::at(seconds));
        let gave_up = self.planned.gave_up_repair.then(|| {
            format!(
                "the fault is back after {} repair reboots, so no more are made: repair the host, then run \
                 `slurm-node-agent resume` on it",
                agenda.repairs()
            )
        });
        WorkStatus {
            wants: agenda.wants(needs),
            message: self.describe_work().unwrap_or_default(),
            pending: needs.record || needs.reboot || needs.restart || agenda.has_changed(),
            begun: agenda.has_changed(),
            away: agenda.is_away(),
            failure: self.failure().or(gave_up).map(|failure| one_line(&failure, MAX_CHARS)),
            finished: agenda.finished.clone(),
            rebooted_for: moment(agenda.served.reboot),
            restarted_for: moment(agenda.served.restart),
            repairs: agenda.repairs_begun(),
        }
    }

    fn describe_work(&self) -> Option<String> {
        let (needs, progress) = (&self.planned.needs, &self.state.progress);
        let agenda = &progress.agenda;
        if let Some(hook) = self.planned.running_hook {
            return Some(format!("running the hook {}", hook.name()));
        }
        let purpose = |work: &Work| match work {
            Work::SiteCheck => "drain for a site check",
            Work::Record => "make its record anew",
            Work::Reboot => "reboot",
            Work::Restart | Work::Other => "restart slurmd",
        };
        let (granted, waiting): (Vec<_>, Vec<_>) =
            agenda.wants(needs).into_iter().partition(|work| agenda.allows(*work));
        let draining = !self.seen.facts.drained();
        Some(match (granted.last(), waiting.first()) {
            _ if agenda.is_going_down() => "rebooting".to_owned(),
            _ if needs.repair && draining => "waiting for jobs, to reboot for a repair".to_owned(),
            (Some(Work::SiteCheck), _) => "drained for a site check".to_owned(),
            (Some(work), _) if draining && *work != Work::Restart => {
                format!("waiting for jobs, to {}", purpose(work))
            }
            _ if needs.reboot && needs.lent => {
                "lent to Kubernetes; it reboots when it is called back".to_owned()
            }
            _ if needs.reboot && needs.window_shut => "waiting for a reboot window".to_owned(),
            (Some(work), _) => format!("about to {}", purpose(work)),
            _ if agenda.has_changed() => "coming back".to_owned(),
            (None, Some(work)) => format!("waiting for its turn to {}", purpose(work)),
            _ if needs.record_blocked => match &self.planned.claims {
                Some(claims) => format!(
                    "waiting for {}, to make its record anew",
                    one_line(&claims.names.join(", "), 200)
                ),
                None => "waiting to be resumed in Slurm, to make its record anew".to_owned(),
            },
            _ if progress.standby && agenda.standby == Standby::Outside => {
                "waiting for jobs, to stand by".to_owned()
            }
            _ => return None,
        })
    }
}
