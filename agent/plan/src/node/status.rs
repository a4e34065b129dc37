//! How the node is, for the member's status, local commands and systemd.

use std::time::Duration;

use super::holds::HoldCause;
use super::{NodeLookup, Pass, Phase, Slurmd, Storage, WorkReport};
use crate::{Event, Hold};

/// A restart of the agent should not blank the member's status while its first checks run.
const FIRST_CHECKS: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus {
    pub phase: Phase,
    pub conditions: Vec<NodeCondition>,
    /// The faults come first.
    pub holds: Vec<Hold>,
    pub work: WorkReport,
    /// A fault that waiting will not mend.
    pub blocker: Option<String>,
    pub drained: bool,
    /// The spec that it answers.
    pub generation: Option<i64>,
    /// It is worth writing into the member.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub kind: ConditionKind,
    /// `None` for unknown.
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionKind {
    Ready,
    Registered,
    Healthy,
    ConfigApplied,
    Drained,
}

/// The reasons of a false `ConfigApplied`, of which the first that applies is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigProblem {
    InvalidSettings,
    InvalidBundle,
    StateNotSaved,
    FilesNotWritten,
    KeyOnTrial,
    RefusedBySlurm,
    RecordDiffers,
    MoveRefused,
    WorkRefused,
    NotListening,
    NameDiffers,
    /// A valid change waits for its turn.
    Pending,
}

pub(super) fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

fn condition(kind: ConditionKind, holds: Option<bool>, reason: &str, message: &str) -> NodeCondition {
    NodeCondition { kind, holds, reason: reason.to_owned(), message: sentence(message) }
}

impl NodeStatus {
    fn condition(&self, kind: ConditionKind) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

impl Pass<'_> {
    pub(super) fn publish(&mut self) -> NodeStatus {
        let (phase, work, checks) = (self.phase(), self.work_report(), &self.seen.checks);
        let status = NodeStatus {
            phase,
            conditions: vec![
                self.ready(phase, &work),
                self.registration(),
                self.healthy(),
                self.config_applied(&work),
                self.emptiness(),
            ],
            holds: self.holds.iter().map(HoldCause::hold).collect(),
            work,
            blocker: self.blocker(),
            drained: self.drained(),
            generation: self.session.generation,
            is_complete: checks.complete || !self.faults().is_empty() || self.now.uptime >= FIRST_CHECKS,
        };
        let old = self.session.status.replace(status.clone());
        self.announce_changes(old.as_ref(), &status);
        status
    }

    fn announce_changes(&mut self, old: Option<&NodeStatus>, new: &NodeStatus) {
        let before = |kind| old.and_then(|old| old.condition(kind));
        let config = new.condition(ConditionKind::ConfigApplied).filter(|config| {
            let is_new = before(ConditionKind::ConfigApplied).is_none_or(|old| old.message != config.message);
            is_new && config.holds == Some(false) && config.reason != "Pending"
        });
        self.events.extend(config.map(|config| Event::warning("ConfigNotApplied", &config.message)));
        let failure =
            new.work.failure.as_ref().filter(|_| old.is_none_or(|old| old.work.failure != new.work.failure));
        self.events.extend(failure.map(|failure| Event::warning("WorkFailed", sentence(failure))));
        if before(ConditionKind::Drained).is_some_and(|old| old.holds == Some(false))
            && new.phase == Phase::Drained
        {
            self.events.push(Event::normal("Drained", "No job is left on the node."));
        }
    }

    pub(super) fn files_problem(&self) -> Option<String> {
        let config = &self.seen.config;
        let resources = config.desired.as_ref().and_then(|desired| desired.resources.clone().err());
        let undeclared = resources.filter(|_| self.saved.resources.is_none());
        config.lookup_error.clone().or(undeclared).or(config.write_error.clone())
    }

    fn blocker(&self) -> Option<String> {
        let fault = self.setup_faults().into_iter().next().map(|fault| fault.reason);
        let failed =
            self.session.slurmd.diagnosis.clone().filter(|_| self.seen.host.slurmd == Slurmd::Failed);
        let unconfigured = self.files_problem().filter(|_| !self.is_configured() && self.checks_passed());
        let displaced =
            self.is_displaced().then(|| self.displaced_message()).filter(|_| !self.saved.claiming);
        displaced
            .or(fault)
            .or_else(|| self.invalid_registration())
            .or(failed)
            .or(unconfigured)
            .filter(|_| !self.saved.rebuild && self.saved.leave.is_none())
    }

    fn ready(&self, phase: Phase, work: &WorkReport) -> NodeCondition {
        let ready = (phase != Phase::Unknown).then_some(phase == Phase::Ready);
        let message = match self.session.action_error.as_ref().or(work.failure.as_ref()) {
            Some(problem) => format!("{} Now failing: {problem}", sentence(&self.explain(phase))),
            None => self.explain(phase),
        };
        condition(ConditionKind::Ready, ready, &phase.to_string(), &message)
    }

    fn registration(&self) -> NodeCondition {
        let diagnosis = self.session.slurmd.diagnosis.as_deref();
        let complaint = self.invalid_registration();
        let (holds, reason, message) = match (&self.seen.slurm.node, &complaint) {
            (NodeLookup::Unknown, _) => (None, "SlurmUnreachable", "Slurm cannot be read"),
            (_, Some(complaint)) => (Some(false), "InvalidRegistration", complaint.as_str()),
            _ if self.registered() => (Some(true), "Registered", "Slurm has accepted the running slurmd"),
            _ => (Some(false), "NotRegistered", diagnosis.unwrap_or("slurmd has not registered")),
        };
        condition(ConditionKind::Registered, holds, reason, message)
    }

    fn healthy(&self) -> NodeCondition {
        let checks = &self.seen.checks;
        let listed = |drains: bool| {
            let found = checks.findings.iter().filter(move |finding| finding.drains == drains);
            found.map(|finding| format!("{}: {}", finding.message, finding.next_step))
        };
        let setup = self.setup_faults().into_iter().map(|fault| fault.reason);
        let faults: Vec<String> =
            setup.chain(self.session.slurmd.diagnosis.clone()).chain(listed(true)).collect();
        let all = faults.iter().cloned().chain(listed(false)).collect::<Vec<_>>().join("; ");
        let (holds, reason, message) = match faults.is_empty() {
            _ if !checks.complete && listed(true).next().is_none() => {
                (None, "Checking", "The first checks are running")
            }
            true if all.is_empty() => (Some(true), "ChecksPassed", "Every check passes"),
            true => (Some(true), "Warnings", all.as_str()),
            false => (Some(false), "FaultFound", all.as_str()),
        };
        condition(ConditionKind::Healthy, holds, reason, message)
    }

    fn config_applied(&self, work: &WorkReport) -> NodeCondition {
        use ConfigProblem::*;
        let config = &self.seen.config;
        // Until the controller has seen a move, the host may not read the other pool's bundle.
        let moving = self.seen.kubernetes.member.as_ref().is_some_and(|member| member.moving);
        let unsaved = match &self.seen.storage {
            Storage::Failed(error) => Some(error.clone()),
            Storage::Saved | Storage::Saving => None,
        };
        let own = [
            (StateNotSaved, unsaved),
            (FilesNotWritten, self.files_problem()),
            (KeyOnTrial, self.key_problem().map(str::to_owned)),
            (RefusedBySlurm, self.session.attribute_error.clone()),
            (RecordDiffers, self.record_problem()),
            (if moving { MoveRefused } else { Pending }, config.destination.clone().and_then(Result::err)),
            (WorkRefused, self.session.work.refusal.clone()),
            (Pending, self.session.work.needs.record.then(|| format!("The host is {}", work.message))),
        ];
        let own = own.into_iter().filter_map(|(problem, text)| Some((problem, text?)));
        let kind = ConditionKind::ConfigApplied;
        match own.chain(config.problems.iter().cloned()).min_by_key(|(problem, _)| *problem) {
            Some((problem, text)) => condition(kind, Some(false), &format!("{problem:?}"), &text),
            None if self.record().is_none() || config.desired.is_none() && !self.is_sidecar() => {
                condition(kind, None, "NotChecked", "The record has not been compared yet")
            }
            None => condition(kind, Some(true), "Applied", "The settings are in force"),
        }
    }

    fn emptiness(&self) -> NodeCondition {
        let (holds, reason, message) = match self.record() {
            None => (None, "NoRecord", "Slurm has not shown the node"),
            Some(_) if self.drained() => (Some(true), "NoJobs", "No job is left, and none can start"),
            Some(_) if self.is_closed() => {
                (Some(false), "JobsRunning", "No job can start, and some still run")
            }
            Some(_) => (Some(false), "Open", "The node is open to jobs"),
        };
        condition(ConditionKind::Drained, holds, reason, message)
    }
}
