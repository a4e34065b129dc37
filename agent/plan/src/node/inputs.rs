//! Tells which changes in the observation call for a look at Slurm, and announces them.

use std::net::IpAddr;

use super::{ChecksView, KubeContact, Leave, MemberView, NodeLookup, Orders, Pass, Shutdown, SlurmNode};
use crate::health::Finding;
use crate::{Event, one_line};

/// What the last step saw. A change in any of it begins a round.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Inputs {
    orders: Orders,
    checks: ChecksView,
    versions: [u64; 2],
    shutdown: Option<Shutdown>,
    contact: KubeContact,
    member: Option<MemberView>,
    wrong_user: Option<String>,
    destination: Option<bool>,
    addresses: [Option<IpAddr>; 2],
    /// Only its changes are news, and only if the record that we read differs.
    mirror: NodeLookup,
}

impl Pass<'_> {
    pub(super) fn take_inputs(&mut self) {
        let (seen, member) = (self.seen, self.seen.kubernetes.member.as_ref());
        let inputs = Inputs {
            orders: seen.orders.clone(),
            checks: seen.checks.clone(),
            versions: [seen.config.version, seen.config.lookup_version],
            shutdown: seen.shutdown,
            contact: seen.kubernetes.contact,
            // The echo of our own status is no news.
            member: member.map(|member| MemberView { work: Default::default(), ..member.clone() }),
            wrong_user: seen.config.wrong_user.clone(),
            destination: seen.config.destination.as_ref().map(Result::is_ok),
            addresses: [seen.network.source, seen.network.pinned],
            mirror: seen.kubernetes.mirror.clone(),
        };
        let is_news = self.session.inputs.take().is_none_or(|old| {
            let mirror_is_news = old.mirror != inputs.mirror && self.mirror_disagrees();
            mirror_is_news || inputs != Inputs { mirror: inputs.mirror.clone(), ..old }
        });
        self.session.inputs = Some(inputs);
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

    /// Jobs coming and going on an open node are no disagreement, so they cost Slurm no read.
    pub(super) fn mirror_disagrees(&self) -> bool {
        let essence = |record: &SlurmNode| {
            let jobs_matter = record.takes_no_job() || self.seen.checks.has_idle_scripts;
            let features = record.attributes.features.iter().take(256).map(|feature| one_line(feature, 64));
            (
                jobs_matter.then_some((record.idle, record.busy)),
                [record.down, record.drain, record.fail, record.maintenance],
                (record.not_responding, record.invalid_registration, record.power),
                [one_line(&record.reason, 512), one_line(&record.attributes.address, 253)],
                features.collect::<Vec<_>>(),
            )
        };
        match (&self.seen.kubernetes.mirror, &self.seen.slurm.node) {
            (NodeLookup::Unknown, _) => false,
            (NodeLookup::Found(theirs), NodeLookup::Found(ours)) => {
                essence(theirs) != essence(ours) || self.awaits_topology(theirs)
            }
            (theirs, ours) => theirs != ours,
        }
    }

    fn announce_findings(&mut self) {
        let checks = &self.seen.checks;
        let among =
            |finding: &Finding, list: &[Finding]| list.iter().any(|other| other.message == finding.message);
        let known = std::mem::take(&mut self.session.findings);
        let going_down = self.seen.shutdown == Some(Shutdown::Host);
        let counts = |finding: &&Finding| finding.latched || !going_down || among(finding, &known);
        let mut standing: Vec<Finding> = checks.findings.iter().filter(counts).cloned().collect();
        for finding in standing.iter().filter(|finding| !among(finding, &known)) {
            let reason = if finding.drains { "FaultFound" } else { "HealthWarning" };
            self.events.push(Event::warning(reason, format!("{}: {}", finding.message, finding.next_step)));
        }
        for finding in known.iter().filter(|finding| !among(finding, &checks.findings)) {
            if !checks.complete {
                standing.push(finding.clone());
            } else if finding.drains {
                self.events
                    .push(Event::normal("FaultCleared", format!("No longer seen: {}", finding.message)));
            }
        }
        self.session.findings = standing;
    }

    fn announce_holds(&mut self) {
        let holds = self.requested_holds();
        let known = std::mem::replace(&mut self.session.requested, holds.clone());
        let line = |hold: &crate::Hold| format!("{}: {}", hold.name, hold.reason);
        for hold in holds.iter().filter(|hold| !known.contains(hold)) {
            self.events.push(Event::normal("HoldSeen", format!("Held by {}", line(hold))).only_logged());
        }
        for hold in known.iter().filter(|hold| !holds.contains(hold)) {
            self.events
                .push(Event::normal("HoldLifted", format!("No longer held by {}", line(hold))).only_logged());
        }
    }
}
