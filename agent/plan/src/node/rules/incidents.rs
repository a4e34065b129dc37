//! Opens an incident for a fault, and ends it once the host has proved itself.

use std::time::Duration;

use super::NodeReconciler;
use crate::health::Finding;
use crate::node::{ActionQueue, Jobs, Phase};
use crate::repair::{HUNG, IncidentFault, PowerCause, RepairStep, TEST};
use crate::{Event, UtcTime, parse_time};

/// Drivers, links and mounts are missing for a while at every boot.
const BOOT_NOISE: Duration = Duration::from_secs(300);

impl NodeReconciler<'_> {
    /// The findings that close the node, as they have been announced.
    pub fn draining_findings(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.transient.findings.iter().filter(|finding| finding.drains)
    }

    pub fn follow_incident(&mut self) {
        self.notice_new_boot();
        if !self.saved.joined || self.saved.leave.is_some() || self.name_is_taken() {
            return;
        }
        self.record_hang();
        self.record_findings();
        let describe = |it: &crate::burn_in::TestResult| format!("the test {} {}", it.name, it.describe());
        let failed =
            self.saved.tests.faults().map(|it| IncidentFault::of_host(TEST, &it.name, &describe(it)));
        for fault in failed.collect::<Vec<_>>() {
            self.record_fault(fault, self.now.wall, true);
        }
        self.follow_quarantine();
    }

    fn notice_new_boot(&mut self) {
        if self.saved.boot_id == self.observed.machine.boot_id {
            return;
        }
        self.saved.boot_id.clone_from(&self.observed.machine.boot_id);
        if let Some(incident) = self.saved.history.open_mut() {
            incident.end(RepairStep::ResetGpu, "the host went down");
            incident.end(RepairStep::Reboot, "done");
            incident.end(RepairStep::PowerCycle, "done");
        }
        self.saved.tests.try_again();
        self.note_crash_under_test();
    }

    fn record_hang(&mut self) {
        let Some(order) = self.observed.orders.power.as_ref() else { return };
        let is_back = order.cause == PowerCause::Hung && !order.ends(&self.observed.machine.boot_id);
        if !is_back || self.saved.history.hung_boot.as_ref() == Some(&order.boot) {
            return;
        }
        self.saved.history.hung_boot = Some(order.boot.clone());
        let began = order.since.0.saturating_sub(self.observed.orders.repair.hung_seconds());
        self.record_fault(IncidentFault::of_host(HUNG, "host", "the host stopped answering"), began, true);
        self.saved.tests.proven.clear();
        self.note_attempt(RepairStep::PowerCycle, "done");
        self.begin_round();
    }

    fn record_findings(&mut self) {
        let findings: Vec<Finding> = self.draining_findings().cloned().collect();
        if findings.is_empty() {
            self.transient.incident.doubtful_since = None;
            return;
        }
        self.saved.tests.proven.clear();
        let phase = self.transient.status.as_ref().map(|status| status.phase);
        let was_serving = phase == Some(Phase::Ready) || self.observed.steps == Jobs::Some;
        let since = *self.transient.incident.doubtful_since.get_or_insert(self.now.uptime);
        let is_settled = was_serving || self.since(since) >= BOOT_NOISE;
        // Whoever has drained a host may pull its cables and unload its drivers.
        let is_theirs = self.is_held_by_a_person();
        for finding in findings {
            let (fault, is_certain) = (IncidentFault::of(&finding), finding.latched || finding.repairable);
            if is_certain || is_settled {
                let counts = fault.hardware && (finding.latched || is_settled && !is_theirs);
                self.record_fault(fault, parse_time(&finding.since).unwrap_or(self.now.wall), counts);
            }
        }
    }

    fn record_fault(&mut self, fault: IncidentFault, began: u64, counts: bool) {
        let history = &mut self.saved.history;
        if history.open().is_none() {
            let gpus = self.observed.checks.baseline.as_ref().map_or(0, |baseline| baseline.gpus.len());
            let earliest = history.incidents.last().and_then(|last| last.returned).unwrap_or_default().0;
            history.begin(began.max(earliest).min(self.now.wall), u32::try_from(gpus).unwrap_or(u32::MAX));
        }
        if let Some(incident) = history.open_mut() {
            // A test has the host to itself.
            let hit_no_job = fault.check == TEST;
            let known = incident.cause().cloned();
            incident.add_fault(fault);
            if incident.cause() != known.as_ref() {
                self.transient.incident.cause_found_at = Some(self.now.uptime);
            }
            incident.jobs_told |= hit_no_job;
            incident.counts |= counts;
        }
    }

    /// An empty outcome is for a step that is under way.
    pub fn note_attempt(&mut self, step: RepairStep, outcome: &str) {
        let now = self.now.wall;
        self.saved.history.open_mut().into_iter().for_each(|incident| incident.note(step, outcome, now));
    }

    pub fn end_attempt(&mut self, step: RepairStep, outcome: &str) {
        self.saved.history.open_mut().into_iter().for_each(|incident| incident.end(step, outcome));
    }

    /// No check and no test has anything against the host.
    pub fn faults_are_gone(&self) -> bool {
        let is_checked = self.observed.checks.complete && self.saved.recheck.is_none();
        is_checked && self.draining_findings().next().is_none() && self.saved.tests.faults().next().is_none()
    }

    /// Call it once no test is owed.
    pub fn end_incident(&mut self) {
        let is_at_work = self.saved.maintenance.has_begun_reboot() || self.is_running(ActionQueue::Test);
        if !self.faults_are_gone() || self.saved.history.quarantine.is_some() || is_at_work {
            return;
        }
        let Some(incident) = self.saved.history.open_mut() else { return };
        incident.returned = Some(UtcTime(self.now.wall.max(incident.began.0)));
        incident.spent.clear();
        if !incident.tried.is_empty() {
            let text = format!("Incident {} is over: its faults are gone.", incident.number);
            self.events.push(Event::normal("Returned", text).only_logged());
        }
    }
}
