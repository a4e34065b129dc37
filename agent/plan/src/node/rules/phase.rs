//! The one-word summary of a member.

use std::time::Duration;

use super::NodeReconciler;
use crate::BIRTH_REASON;
use crate::node::holds::DrainTiming;
use crate::node::maintenance::Standby;
use crate::node::ownership::DrainOwner;
use crate::node::{NodeLookup, Phase, ReservedBy};

/// Slurm shows a released node as not responding until it has answered once more.
const RETURN_GRACE: Duration = Duration::from_secs(30);

impl NodeReconciler<'_> {
    pub fn phase(&self) -> Phase {
        let record = match &self.observed.slurm.node {
            _ if self.saved.leave.is_some() => return Phase::Leaving,
            _ if self.name_is_taken() => return Phase::Down,
            NodeLookup::Unknown => return Phase::Unknown,
            NodeLookup::Missing => return Phase::Joining,
            NodeLookup::Found(record) => record,
        };
        let held = self.holds.iter().any(|cause| cause.drain_timing() != DrainTiming::Never)
            || record.reserved_by == Some(ReservedBy::Controller);
        let last_change = self.transient.released_at.max(self.transient.slurmd.started_at);
        // A slurmd that needs more starts than this is failing, and `resume --wait` must end.
        let registers_soon = !self.registered() && self.checks_passed() && self.transient.slurmd.starts <= 2;
        // The release waits until slurmd has answered, and `resume --wait` must not take that for a hold.
        let opens_soon = (self.may_open(record) || registers_soon)
            && self.saved.ownership.owner(record) == DrainOwner::Agent
            && self.since(self.transient.active_at) < RETURN_GRACE;
        let is_opening = (opens_soon || record.has_reason(BIRTH_REASON)) && !held;
        let is_on_standby = self.observed.orders.standby && self.saved.maintenance.standby == Standby::Inside;
        let is_returning = last_change.is_some_and(|at| self.since(at) < RETURN_GRACE);
        let is_testing = !self.holds.is_empty()
            && self.holds.iter().all(|cause| cause.hold().is_for_tests())
            && record.idle
            && self.saved.ownership.owner(record) != DrainOwner::Foreign;
        if record.down {
            Phase::Down
        } else if is_testing {
            Phase::Testing
        } else if is_opening || self.saved.recheck.is_some() && !record.closed() {
            Phase::Joining
        } else if self.drained() {
            if is_on_standby { Phase::Standby } else { Phase::Drained }
        } else if record.closed() || held {
            Phase::Draining
        } else if !self.registered() || record.not_responding {
            if is_returning { Phase::Joining } else { Phase::Down }
        } else if self.is_reserved() || !self.holds.is_empty() {
            Phase::Joining
        } else if self.checks_passed() && (record.idle || record.busy) {
            Phase::Ready
        } else {
            Phase::Unknown
        }
    }

    /// Slurm has confirmed the record, or a fault keeps the host from going further.
    pub fn has_joined(&self) -> bool {
        let down_yet_answering = self.record().is_some_and(|record| record.down && !record.not_responding);
        let settled =
            matches!(self.phase(), Phase::Ready | Phase::Drained | Phase::Draining | Phase::Testing)
                || down_yet_answering;
        let confirmed = self.registered() && settled && self.invalid_registration().is_none();
        let held_back = !self.admitted() && !self.checks_passed() && !self.slurm_is_away();
        let is_sound = self.setup_faults().is_empty() && !self.is_misaddressed();
        self.observed.checks.complete && (self.is_sidecar() || (confirmed || held_back) && is_sound)
    }
}
