//! Keeps out a host that fails again and again, until a person or a new part says otherwise.

use super::NodeReconciler;
use crate::health::Finding;
use crate::repair::{Incident, IncidentFault, Quarantine, RepairStep, part};
use crate::{Event, Hold, HoldSource, RequestTime, UtcTime, one_line, parse_time};

impl NodeReconciler<'_> {
    pub fn follow_quarantine(&mut self) {
        self.follow_repaired_at();
        if self.saved.history.quarantine.is_some() {
            self.release_for_new_part();
        } else if let Some(cause) = self.too_many_faults() {
            self.quarantine(&cause);
        }
    }

    fn too_many_faults(&self) -> Option<String> {
        let (history, settings) = (&self.saved.history, &self.observed.orders.repair);
        let (limit, days) = (settings.quarantine_faults()? as usize, settings.quarantine_days());
        let open = history.open()?;
        let counted: Vec<&Incident> = history.counted(settings.window_start(self.now.wall)).collect();
        if counted.last()?.number != open.number {
            return None;
        }
        if counted.len() >= limit {
            return Some(format!("the host has had {} hardware faults in {days} days", counted.len()));
        }
        let (part, elsewhere) = self.member()?.faults_elsewhere.as_ref()?;
        let is_of_part =
            |incident: &Incident| incident.cause().and_then(IncidentFault::identity) == Some(part);
        let faults = counted.iter().filter(|incident| is_of_part(incident)).count() + *elsewhere as usize;
        (is_of_part(open) && faults >= limit).then(|| {
            format!("the part with {part} has had {faults} faults in {days} days, also in other hosts")
        })
    }

    pub fn quarantine(&mut self, cause: &str) {
        let (since, cause) = (UtcTime(self.now.wall), one_line(cause, 240));
        self.note_attempt(RepairStep::Quarantine, &cause);
        self.saved.history.quarantine = Some(Quarantine { since, cause, hook_ran: false });
        let hold = self.quarantine_hold().map(|hold| format!("The host is quarantined: {}.", hold.reason));
        self.events.extend(hold.map(|text| Event::warning("Quarantined", text)));
        self.begin_round();
    }

    pub fn quarantine_hold(&self) -> Option<Hold> {
        let (cause, node) = (&self.saved.history.quarantine.as_ref()?.cause, &self.observed.node);
        let reason = format!("{cause} (repair it, then run `slurm-node-agent repaired {node}`)");
        Some(Hold::new(HoldSource::Health, "quarantine", &reason))
    }

    fn release_for_new_part(&mut self) {
        let is_replaced =
            |device: &str, old: &str| part::is_replaced(device, old, &self.observed.checks.parts);
        let cause = self.saved.history.open().and_then(Incident::cause);
        let Some(cause) = cause.filter(|cause| is_replaced(&cause.device, &cause.part)) else { return };
        let is_in_its_place = |finding: &&Finding| part::key(&finding.device) == part::key(&cause.device);
        // The new part may be no better than the old.
        if self.draining_findings().filter(is_in_its_place).any(|it| !is_replaced(&it.device, &it.part)) {
            return;
        }
        let text = format!("{} has been replaced", cause.device);
        // Nobody has spoken for the faults of the other parts.
        if self.draining_findings().filter(|finding| finding.latched).all(|it| is_in_its_place(&it)) {
            self.recheck(self.observed.checks.sequence);
        }
        self.end_quarantine(&text);
    }

    /// A word that was spoken before a fault does not cover that fault.
    fn follow_repaired_at(&mut self) {
        let (at, history) = (self.observed.orders.repaired_at, &self.saved.history);
        let is_known = self.observed.checks.complete && self.transient.work.is_reviewed;
        if at <= RequestTime::seconds(history.repaired_for.as_ref()) || !is_known {
            return;
        }
        let latched = self.draining_findings().filter(|finding| finding.latched);
        let times = latched.filter_map(|finding| parse_time(&finding.since));
        let is_stale = times.chain(history.open().map(|open| open.began.0)).any(|began| began >= at);
        self.saved.history.repaired_for = Some(RequestTime::at(at));
        if is_stale {
            let text = "The host has had a fault since it was called repaired, so nothing is cleared.";
            self.events.push(Event::warning("RepairedTooEarly", text));
        } else {
            self.take_as_repaired();
        }
    }

    /// An administrator's word, which does all that a resume does.
    pub fn take_as_repaired(&mut self) {
        self.recheck(self.observed.checks.sequence);
        // Nothing else could ever lift the failure of a test that has been retired.
        let is_retired = |name: &str| {
            self.transient.work.is_reviewed && !self.observed.host.installed_tests.contains(name)
        };
        self.saved.tests.status.results.retain(|result| !(result.again && is_retired(&result.name)));
        self.end_quarantine("an administrator has called it repaired");
    }

    fn end_quarantine(&mut self, why: &str) {
        if self.saved.history.quarantine.is_some() {
            self.events.push(Event::normal("QuarantineLifted", format!("The quarantine is over: {why}.")));
            // Whoever has repaired the host may still have their hands in it.
            self.saved.history.open_mut().into_iter().for_each(|open| open.spent = vec![RepairStep::ByHand]);
        }
        self.note_attempt(RepairStep::ByHand, why);
        self.saved.history.forgive();
        self.begin_round_with_inspection();
    }
}
