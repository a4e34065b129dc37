//! Climbs the steps of a repair: a reset of the GPU, reboots, a power cycle, and then the quarantine.

use std::time::Duration;

use super::NodeReconciler;
use crate::Event;
use crate::health::Finding;
use crate::node::maintenance::Standby;
use crate::node::ownership::DrainOwner;
use crate::node::{Action, ActionQueue, Storage};
use crate::repair::{Incident, PowerCause, RepairStep};

/// A BMC that cannot be used must not keep one of the pool's places for repairs.
const POWER_PATIENCE: Duration = Duration::from_secs(900);

fn gpu_address(finding: &Finding) -> Option<&str> {
    let is_address =
        |text: &&str| text.contains(':') && text.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c));
    finding.device.strip_prefix("GPU ").filter(is_address)
}

impl NodeReconciler<'_> {
    /// A person has drained the node, and may be working on the host.
    pub fn is_held_by_a_person(&self) -> bool {
        !self.requested_holds().is_empty() || self.drain_owner() == Some(DrainOwner::Foreign)
    }

    fn faulty_gpus(&self) -> Vec<String> {
        let gpus = self.draining_findings().filter(|finding| finding.repairable).filter_map(gpu_address);
        gpus.map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Takes in a fresh reading. Returns whether the host is to reboot.
    pub fn review_repair(&mut self) -> bool {
        let (policy, checks) = (self.observed.orders.rollout.unwrap_or_default(), &self.observed.checks);
        // A new host that fails its tests is the installer's to look at.
        let fails_tests = self.saved.tests.faults().next().is_some() && !self.saved.tests.status.join_due;
        let called_for = fails_tests || self.draining_findings().any(|finding| finding.repairable);
        // The host would stay out after the repair, or come back with a broken part.
        let beyond_repair = self.draining_findings().any(|finding| finding.latched && !finding.repairable);
        if !called_for && checks.complete {
            self.saved.maintenance.forget_old_repairs(self.now.wall);
        }
        self.follow_power_order();
        // A latch from before the boot is judged only once every check has run.
        let has_begun = self.saved.maintenance.has_begun_reboot();
        let is_certain =
            checks.complete && self.saved.recheck.is_none() && !self.is_running(ActionQueue::Test);
        let is_mendable =
            called_for && !beyond_repair && self.can_reboot() && self.saved.history.quarantine.is_none();
        let incident = self.saved.history.open().filter(|_| is_mendable && (is_certain || has_begun));
        let next = incident.and_then(|incident| self.next_step(incident));
        let has_tried = incident.is_some_and(|incident| !incident.spent.is_empty());
        let is_by_hand = incident.is_some_and(|incident| incident.spent.contains(&RepairStep::ByHand));
        let gave_up =
            incident.is_some() && next.is_none() && !has_begun && (has_tried || policy.repair_reboots > 0);
        let is_allowed = !policy.paused && !self.is_held_by_a_person() && !self.observed.orders.lent;
        (self.transient.repair.next, self.transient.repair.gave_up) = (next.filter(|_| is_allowed), gave_up);
        if gave_up && has_tried && self.observed.orders.repair.quarantine_faults().is_some() {
            self.quarantine(match is_by_hand {
                true => "the fault is still there after its repair by hand",
                false => "no repair that the pool allows has mended the fault",
            });
        }
        if is_certain && !has_begun {
            let is_proving =
                self.saved.wants_repair && self.transient.tests.due.is_some() && self.faults_are_gone();
            self.saved.wants_repair = is_proving || self.transient.repair.next.is_some() && self.drained();
        }
        self.transient.repair.next == Some(RepairStep::Reboot) && (has_begun || self.has_repair_turn())
    }

    fn next_step(&self, incident: &Incident) -> Option<RepairStep> {
        let (orders, is_left) = (&self.observed.orders, |step| !incident.spent.contains(&step));
        let may_reset =
            orders.repair.reset_gpus && is_left(RepairStep::ResetGpu) && !self.faulty_gpus().is_empty();
        let may_reboot = self.saved.maintenance.repairs() < orders.rollout.unwrap_or_default().repair_reboots;
        let steps = [
            (RepairStep::ResetGpu, may_reset && !self.saved.maintenance.has_begun_reboot()),
            (RepairStep::Reboot, may_reboot),
            (RepairStep::PowerCycle, orders.repair.power_cycle && is_left(RepairStep::PowerCycle)),
        ];
        steps
            .into_iter()
            .find_map(|(step, is_possible)| is_possible.then_some(step))
            .filter(|_| is_left(RepairStep::ByHand))
    }

    fn has_repair_turn(&self) -> bool {
        self.saved.wants_repair && self.member().is_some_and(|member| member.may_repair)
    }

    /// Nothing runs on the host, and nothing of ours is about to.
    fn is_at_rest(&self) -> bool {
        let maintenance = &self.saved.maintenance;
        let is_at_work = maintenance.has_begun_reboot()
            || matches!(maintenance.standby, Standby::Entering | Standby::Leaving)
            || self.is_rebuilding()
            || self.is_running(ActionQueue::Test);
        // A host that forgot its attempt would make it again and again.
        self.drained() && !is_at_work && !matches!(self.observed.storage, Storage::Failed(_))
    }

    pub fn reset_gpus(&self) -> Option<Action> {
        let is_due = self.transient.repair.next == Some(RepairStep::ResetGpu) && self.has_repair_turn();
        (is_due && self.is_at_rest() && self.observed.shutdown.is_none())
            .then(|| Action::ResetGpus(self.faulty_gpus()))
    }

    pub fn note_reset(&mut self, gpus: &[String]) {
        self.transient.repair.reset_from = self.observed.checks.sequence;
        self.note_attempt(RepairStep::ResetGpu, "");
        self.events
            .push(Event::normal("ResettingGpu", format!("The agent is resetting GPU {}.", gpus.join(", "))));
    }

    pub fn reset_ended(&mut self, error: Option<&String>) {
        match error {
            Some(error) => {
                self.end_attempt(RepairStep::ResetGpu, &format!("failed: {error}"));
                self.events.push(Event::warning("ResetFailed", super::conditions::sentence(error)));
            }
            None => {
                self.end_attempt(RepairStep::ResetGpu, "done");
                self.saved.tests.try_again();
                // The latch of another device is for the reboot to clear.
                if self.draining_findings().all(|finding| !finding.latched || gpu_address(finding).is_some())
                {
                    self.saved.recheck = self.saved.recheck.max(Some(self.transient.repair.reset_from));
                }
            }
        }
        self.begin_round();
    }

    /// The controller's order stands for this boot.
    pub fn power_is_switched(&self) -> bool {
        self.observed.orders.power.as_ref().is_some_and(|order| order.ends(&self.observed.machine.boot_id))
    }

    fn follow_power_order(&mut self) {
        let under_way = |step| self.saved.history.open().is_some_and(|incident| incident.is_under_way(step));
        let (cycles, resets) = (under_way(RepairStep::PowerCycle), under_way(RepairStep::ResetGpu));
        if under_way(RepairStep::Reboot) && !self.saved.maintenance.has_begun_reboot() {
            self.saved
                .history
                .open_mut()
                .into_iter()
                .for_each(|it| it.tried.retain(|it| !it.outcome.is_empty()));
        }
        if resets && !self.is_running(ActionQueue::Test) {
            self.end_attempt(RepairStep::ResetGpu, "the agent stopped");
        }
        let asked = self.transient.repair.wants_power.filter(|(cause, _)| *cause == PowerCause::Repair);
        let is_overdue = asked.is_some_and(|(_, since)| self.since(since) >= POWER_PATIENCE);
        if asked.is_some() && !cycles && (self.power_is_switched() || is_overdue) {
            self.note_attempt(RepairStep::PowerCycle, "");
        }
        if (cycles || is_overdue) && !self.power_is_switched() {
            self.end_attempt(RepairStep::PowerCycle, "failed: see the pool's condition BmcsUsable");
        }
    }

    /// Call it once the repairs and the tests have been reviewed.
    pub fn review_power(&mut self) {
        let (orders, maintenance) = (&self.observed.orders, &self.saved.maintenance);
        let has_business = self.transient.tests.due.is_some()
            || self.transient.repair.next.is_some()
            || !maintenance.wants(&self.transient.work.needs).is_empty()
            || maintenance.has_changed()
            || self.is_held_by_a_person();
        let sleeps = orders.standby_powers_off && orders.standby && maintenance.standby == Standby::Inside;
        let cause = match self.transient.repair.next {
            _ if !self.is_at_rest() || !self.can_reboot() || self.saved.leave.is_some() => None,
            Some(RepairStep::PowerCycle) if self.has_repair_turn() => Some(PowerCause::Repair),
            _ => (sleeps && !has_business && !orders.lent && self.checks_passed())
                .then_some(PowerCause::Standby),
        };
        let wanted = &mut self.transient.repair.wants_power;
        *wanted =
            cause.map(|cause| wanted.filter(|(old, _)| *old == cause).unwrap_or((cause, self.now.uptime)));
    }

    pub fn describe_repair(&self) -> Option<String> {
        let what = match self.transient.repair.next {
            _ if self.power_is_switched() => {
                return Some("having its power switched by the controller".to_owned());
            }
            _ if self.saved.history.open().is_some_and(|open| open.is_under_way(RepairStep::ResetGpu)) => {
                return Some("resetting the GPU for a repair".to_owned());
            }
            Some(RepairStep::ResetGpu) => "reset the GPU",
            Some(RepairStep::PowerCycle) => "cycle the power",
            Some(_) => "reboot",
            None => return None,
        };
        Some(match (self.drained(), self.has_repair_turn()) {
            (false, _) => format!("waiting for jobs to end, and will then {what} for a repair"),
            (true, false) => format!("waiting for its turn to {what} for a repair"),
            (true, true) => format!("about to {what} for a repair"),
        })
    }
}
