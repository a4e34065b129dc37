//! Works out the node's status and its conditions.

use std::time::Duration;

use super::NodeReconciler;
use crate::burn_in::TestStatus;
use crate::node::holds::HoldCause;
use crate::node::ownership::DrainOwner;
use crate::node::{ConfigProblem, NodeCondition, NodeLookup, NodeStatus, Phase, Slurmd, Storage, WorkStatus};
use crate::{ConditionType, Event, NODE_IS_OPEN};

/// A restart of the agent should not blank the member's status while its first checks run.
const FIRST_CHECKS: Duration = Duration::from_secs(5);

pub fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

fn condition(kind: ConditionType, holds: Option<bool>, reason: &str, message: &str) -> NodeCondition {
    NodeCondition { kind, holds, reason: reason.to_owned(), message: sentence(message) }
}

impl NodeReconciler<'_> {
    pub fn publish(&mut self) -> NodeStatus {
        let (phase, work, checks) = (self.phase(), self.work_report(), &self.observed.checks);
        let status = NodeStatus {
            phase,
            conditions: vec![
                self.ready(phase, &work),
                self.registration(),
                self.healthy(),
                self.config_applied(&work),
                self.drained_condition(),
            ],
            holds: self.holds.iter().map(HoldCause::hold).collect(),
            work,
            tests: TestStatus {
                gives_way: self.holds.contains(&HoldCause::IdleTest),
                ..self.saved.tests.status.clone()
            },
            blocker: self.blocker(),
            drained: self.drained(),
            generation: self.transient.generation,
            is_complete: checks.complete || !self.faults().is_empty() || self.now.uptime >= FIRST_CHECKS,
        };
        let old = self.transient.status.replace(status.clone());
        self.announce_changes(old.as_ref(), &status);
        status
    }

    fn announce_changes(&mut self, old: Option<&NodeStatus>, new: &NodeStatus) {
        let before = |kind| old.and_then(|old| old.condition(kind));
        let config = new.condition(ConditionType::ConfigApplied).filter(|config| {
            let is_new = before(ConditionType::ConfigApplied).is_none_or(|old| old.message != config.message);
            is_new && config.holds == Some(false) && config.reason != "Pending"
        });
        self.events.extend(config.map(|config| Event::warning("ConfigNotApplied", &config.message)));
        let failure =
            new.work.failure.as_ref().filter(|_| old.is_none_or(|old| old.work.failure != new.work.failure));
        self.events.extend(failure.map(|failure| Event::warning("WorkFailed", sentence(failure))));
        let was_undrained = before(ConditionType::Drained).is_some_and(|old| old.holds == Some(false));
        if was_undrained && new.phase == Phase::Drained {
            let event = Event::normal("Drained", "No job is left on the node.");
            // However long a mass drain has taken, an idle node's costs one Event.
            let was_ready = old.is_some_and(|old| old.phase == Phase::Ready) && !self.holds.is_empty();
            let was_drained_by_us = was_ready && self.drain_owner() == Some(DrainOwner::Agent);
            self.events.push(if was_drained_by_us { event.only_logged() } else { event });
        }
    }

    pub fn files_problem(&self) -> Option<String> {
        let config = &self.observed.config;
        let resources = config.desired.as_ref().and_then(|desired| desired.resources.clone().err());
        let undeclared = resources.filter(|_| self.saved.resources.is_none());
        config.lookup_error.clone().or(undeclared).or(config.write_error.clone())
    }

    fn blocker(&self) -> Option<String> {
        let fault = self.setup_faults().into_iter().next().map(|fault| fault.reason);
        let has_failed = self.observed.host.slurmd == Slurmd::Failed;
        let failed = self.transient.slurmd.diagnosis.clone().filter(|_| has_failed);
        let unconfigured = self.files_problem().filter(|_| !self.is_configured() && self.checks_passed());
        let displaced = (self.name_is_taken() && !self.saved.claiming).then(|| self.name_taken_message());
        let blocker = displaced.or(fault).or_else(|| self.invalid_registration()).or(failed).or(unconfigured);
        blocker.filter(|_| !self.saved.rebuild && self.saved.leave.is_none())
    }

    fn ready(&self, phase: Phase, work: &WorkStatus) -> NodeCondition {
        let ready = (phase != Phase::Unknown).then_some(phase == Phase::Ready);
        let message = match self.transient.action_error.as_ref().or(work.failure.as_ref()) {
            Some(problem) => format!("{} Now failing: {problem}", sentence(&self.explain(phase))),
            None => self.explain(phase),
        };
        condition(ConditionType::Ready, ready, &phase.to_string(), &message)
    }

    fn registration(&self) -> NodeCondition {
        let diagnosis = self.transient.slurmd.diagnosis.as_deref();
        let complaint = self.invalid_registration();
        let (holds, reason, message) = match (&self.observed.slurm.node, &complaint) {
            (NodeLookup::Unknown, _) => (None, "SlurmUnreachable", "Slurm cannot be read"),
            (_, Some(complaint)) => (Some(false), "InvalidRegistration", complaint.as_str()),
            _ if self.registered() => (Some(true), "Registered", "Slurm has accepted the running slurmd"),
            _ => (Some(false), "NotRegistered", diagnosis.unwrap_or("slurmd has not registered")),
        };
        condition(ConditionType::Registered, holds, reason, message)
    }

    fn healthy(&self) -> NodeCondition {
        let checks = &self.observed.checks;
        let listed = |drains: bool| {
            let found = checks.findings.iter().filter(move |finding| finding.drains == drains);
            found.map(crate::health::Finding::describe)
        };
        let setup = self
            .quarantine_hold()
            .into_iter()
            .chain(self.test_faults())
            .chain(self.setup_faults())
            .map(|fault| fault.reason);
        let faults: Vec<String> =
            setup.chain(self.transient.slurmd.diagnosis.clone()).chain(listed(true)).collect();
        let all = faults.iter().cloned().chain(listed(false)).collect::<Vec<_>>().join("; ");
        let (holds, reason, message) = match faults.is_empty() {
            _ if !checks.complete && listed(true).next().is_none() => {
                (None, "Checking", "The first health checks are running")
            }
            true if all.is_empty() => (Some(true), "ChecksPassed", "Every health check passes"),
            true => (Some(true), "Warnings", all.as_str()),
            false => (Some(false), "FaultFound", all.as_str()),
        };
        condition(ConditionType::Healthy, holds, reason, message)
    }

    fn config_applied(&self, work: &WorkStatus) -> NodeCondition {
        use ConfigProblem::*;
        let config = &self.observed.config;
        // Until the controller has seen a move, the host may not read the other pool's bundle.
        let moving = self.member().is_some_and(|member| member.moving);
        let unsaved = match &self.observed.storage {
            Storage::Failed(error) => Some(error.clone()),
            Storage::Saved | Storage::Saving => None,
        };
        let own = [
            (StateNotSaved, unsaved),
            (FilesNotWritten, self.files_problem()),
            (KeyOnTrial, self.key_problem().map(str::to_owned)),
            (RefusedBySlurm, self.transient.attribute_error.clone()),
            (RecordDiffers, self.record_problem()),
            (if moving { MoveRefused } else { Pending }, config.destination.clone().and_then(Result::err)),
            (WorkRefused, self.transient.work.refusal.clone()),
            (Pending, self.transient.work.needs.record.then(|| format!("The host is {}", work.message))),
            (Pending, config.wrong_version.as_ref().map(|found| format!("The host {found}"))),
        ];
        let own = own.into_iter().filter_map(|(problem, text)| Some((problem, text?)));
        let kind = ConditionType::ConfigApplied;
        match own.chain(config.problems.iter().cloned()).min_by_key(|(problem, _)| *problem) {
            Some((problem, text)) => condition(kind, Some(false), &format!("{problem:?}"), &text),
            None if self.record().is_none() || config.desired.is_none() && !self.is_sidecar() => {
                let text = "The settings have not been compared with the node in Slurm yet";
                condition(kind, None, "NotChecked", text)
            }
            None => condition(kind, Some(true), "Applied", "The settings are in force"),
        }
    }

    fn drained_condition(&self) -> NodeCondition {
        let (holds, reason, message) = match self.record() {
            None => (None, "NoRecord", "Slurm has no such node, or cannot be read"),
            Some(_) if self.drained() => (Some(true), "NoJobs", "No job is left, and none can start"),
            Some(_) if self.is_closed() => {
                (Some(false), "JobsRunning", "No new job can start, but some jobs are still running")
            }
            Some(_) => (Some(false), NODE_IS_OPEN, "The node is not drained, so Slurm may start jobs on it"),
        };
        condition(ConditionType::Drained, holds, reason, message)
    }
}
