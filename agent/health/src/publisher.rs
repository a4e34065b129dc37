//! Decides when there is a new report.

use std::collections::BTreeMap;
use std::time::Duration;

use sna_hardware::Inventory;
use sna_plan::health::{FaultTracker, Finding};
use tokio::sync::watch;
use tokio::time::Instant;

/// Each report is saved, and a sick GPU can repeat itself thousands of times a second.
const REPEAT_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthReport {
    /// `None` until discovery has answered. If the report is complete without it, a finding says why.
    pub inventory: Option<Inventory>,
    pub findings: Vec<Finding>,
    /// The labels of each device, by [`sna_plan::repair::part::key`].
    pub parts: BTreeMap<String, String>,
    /// To be saved, and given back as [`crate::MonitorSetup::saved`].
    pub tracker: FaultTracker,
    /// No latched fault of this report occurred after it. See [`crate::Monitor::clear_latched`].
    pub sequence: u64,
    /// Every check has answered since the monitor started. Until then, no finding does not mean healthy.
    pub complete: bool,
}

pub struct Publisher {
    reports: watch::Sender<Option<HealthReport>>,
    sent_at: Instant,
    /// When a repeat that was held back is due.
    pub held_until: Option<Instant>,
}

impl Publisher {
    pub fn new(reports: watch::Sender<Option<HealthReport>>) -> Self {
        Self { reports, sent_at: Instant::now(), held_until: None }
    }

    /// Nothing is held back from a report that is `awaited`.
    pub fn is_due(
        &mut self,
        tracker: &FaultTracker,
        findings: &[Finding],
        inventory: Option<&Inventory>,
        complete: bool,
        awaited: bool,
    ) -> bool {
        self.held_until = None;
        let Some(last) = &*self.reports.borrow() else {
            return complete || inventory.is_some() || findings.iter().any(|finding| finding.drains);
        };
        let shown = (&last.findings[..], last.inventory.as_ref(), last.complete);
        if shown != (findings, inventory, complete) || !last.tracker.same_faults(tracker) {
            return true;
        }
        let (repeated, due) = (last.sequence != tracker.sequence(), self.sent_at + REPEAT_GAP);
        self.held_until = (repeated && !awaited && Instant::now() < due).then_some(due);
        repeated && self.held_until.is_none()
    }

    /// A drive can be swapped with no other change.
    pub fn has_other_parts(&self, parts: &BTreeMap<String, String>) -> bool {
        self.reports.borrow().as_ref().is_some_and(|last| last.parts != *parts)
    }

    pub fn send(&mut self, report: HealthReport) {
        self.sent_at = Instant::now();
        self.reports.send_replace(Some(report));
    }
}
