//! Tells which changes in the observation call for a look at Slurm, and announces them.

use super::NodeReconciler;
use crate::health::Finding;
use crate::node::transient::{CheckRun, WatchedInputs};
use crate::node::{KubeContact, Leave, MemberView, NodeLookup, Shutdown, SlurmNode};
use crate::{Event, one_line};

impl NodeReconciler<'_> {
    pub fn handle_inputs(&mut self) {
        let (observed, member) = (self.observed, self.member());
        let config = &observed.config;
        let inputs = WatchedInputs {
            orders: observed.orders.clone(),
            checks: observed.checks.clone(),
            versions: [observed.config.version, observed.config.lookup_version],
            shutdown: observed.shutdown,
            contact: observed.kubernetes.contact,
            // The echo of our own status is no news.
            member: member.map(|member| MemberView { work: Default::default(), ..member.clone() }),
            setup_faults: [
                &config.wrong_user,
                &config.unmet_need,
                &config.unreadable_conf,
                &config.wrong_version,
            ]
            .map(Clone::clone),
            destination: observed.config.destination.as_ref().map(Result::is_ok),
            addresses: [observed.network.source, observed.network.pinned],
            mirror: observed.kubernetes.mirror.clone(),
        };
        // Another bundle may call for something that the host lacks.
        let lookups = |inputs: &WatchedInputs| inputs.versions.last().copied();
        self.transient.host_is_known &=
            self.transient.inputs.as_ref().is_none_or(|old| lookups(old) == lookups(&inputs));
        let was_current =
            self.transient.inputs.as_ref().is_some_and(|old| old.contact == KubeContact::Current);
        let is_quiet_loss = was_current && self.sits_out_outage();
        if is_quiet_loss {
            self.poll_at_random();
        }
        let is_news = self.transient.inputs.take().is_none_or(|old| {
            let contact = if is_quiet_loss { inputs.contact } else { old.contact };
            // Slurm flags a reservation late, and the mirror lags. On a drained node only the flag's going is news.
            let had_flag = old.mirror.record().is_some_and(|record| record.maintenance);
            let flag_matters = had_flag || !self.is_reserved() || !self.record().is_some_and(|it| it.drain);
            let mirror_is_news = old.mirror != inputs.mirror && self.mirror_differs(flag_matters);
            mirror_is_news || inputs != WatchedInputs { mirror: inputs.mirror.clone(), contact, ..old }
        });
        self.transient.inputs = Some(inputs);
        if is_news {
            self.begin_round();
        }
        if let Some(order) = member.and_then(|member| member.leave).filter(|_| !self.is_sidecar()) {
            let kept = self.saved.leave.filter(|_| order != Leave::Force);
            self.saved.leave = kept.or(Some(order));
        }
        self.announce_findings();
        self.announce_holds();
    }

    pub fn mirror_disagrees(&self) -> bool {
        self.mirror_differs(true)
    }

    /// Jobs coming and going on an open node are no difference, so they cost Slurm no read.
    fn mirror_differs(&self, flag_matters: bool) -> bool {
        let compared_parts = |record: &SlurmNode| {
            let jobs_matter = record.takes_no_job() || self.observed.checks.has_idle_scripts;
            let features = record.attributes.features.iter().take(256).map(|feature| one_line(feature, 64));
            (
                jobs_matter.then_some((record.idle, record.busy)),
                [record.down, record.drain, record.fail, record.maintenance && flag_matters],
                (record.not_responding, record.invalid_registration, record.power),
                [one_line(&record.reason, 512), one_line(&record.attributes.address, 253)],
                features.collect::<Vec<_>>(),
            )
        };
        match (&self.observed.kubernetes.mirror, &self.observed.slurm.node) {
            (NodeLookup::Unknown, _) => false,
            (NodeLookup::Found(theirs), NodeLookup::Found(ours)) => {
                compared_parts(theirs) != compared_parts(ours) || self.awaits_topology(theirs)
            }
            (theirs, ours) => theirs != ours,
        }
    }

    fn announce_findings(&mut self) {
        let checks = &self.observed.checks;
        let among = |finding: &Finding, all: &[Finding]| all.iter().any(|it| it.message == finding.message);
        let known = std::mem::take(&mut self.transient.findings);
        let going_down = self.observed.shutdown == Some(Shutdown::Host);
        let counts = |finding: &&Finding| finding.latched || !going_down || among(finding, &known);
        let mut standing: Vec<Finding> = checks.findings.iter().filter(counts).cloned().collect();
        for finding in standing.iter().filter(|finding| !among(finding, &known)) {
            let reason = if finding.drains { "FaultFound" } else { "HealthWarning" };
            self.events.push(Event::warning(reason, finding.describe()));
        }
        for finding in known.iter().filter(|finding| !among(finding, &checks.findings)) {
            if !checks.complete {
                standing.push(finding.clone());
            } else if finding.drains {
                let text = format!("Cleared: {}", finding.message);
                self.events.push(Event::normal("FaultCleared", text));
            }
        }
        self.transient.findings = standing;
    }

    fn announce_holds(&mut self) {
        let holds = self.requested_holds();
        let known = std::mem::replace(&mut self.transient.requested, holds.clone());
        let line = |hold: &crate::Hold| format!("{}: {}", hold.name, hold.reason);
        for hold in holds.iter().filter(|hold| !known.contains(hold)) {
            self.events.push(Event::normal("HoldSeen", format!("Held by {}", line(hold))).only_logged());
        }
        for hold in known.iter().filter(|hold| !holds.contains(hold)) {
            if hold.maintenance().is_some() {
                self.transient.check_run = Some(CheckRun::Due);
            }
            self.events
                .push(Event::normal("HoldLifted", format!("No longer held by {}", line(hold))).only_logged());
        }
    }
}
