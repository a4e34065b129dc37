//! Says how the node is: in the member's status, to local commands and to systemd.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use sd_notify::NotifyState;
use sna_api::conditions::{self, is_false, is_true};
use sna_api::events::Event;
use sna_api::member::{
    AgentStatus, CONFIG_APPLIED, DRAINED, HEALTHY, MemberStatus, PENDING, Presence, READY, REGISTERED,
    SlurmMirror, WORK_REFUSED,
};
use sna_plan::{NodeLookup, Owner, Phase, Slurmd, one_line};

use super::{Daemon, tell_systemd};
use crate::control::Report;
use crate::host::hardware;
use crate::link::Outgoing;

/// Keeps a member of a very sick host small.
const MAX_LISTED_HOLDS: usize = 40;
const MAX_LISTED_FINDINGS: usize = 4;

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

impl Daemon {
    pub(super) fn phase(&self) -> Phase {
        sna_plan::phase(&self.state.progress.memory, &self.seen.facts, sna_api::now())
    }

    pub(super) fn publish(&mut self) {
        let phase = self.phase();
        let old = self.reports.borrow().clone();
        let mut conditions =
            vec![self.ready(phase), self.registered(), self.healthy(), self.config_applied(), self.drained()];
        conditions::carry_over(&mut conditions, &old.conditions, self.generation);
        let mut holds = self.seen.facts.holds();
        let surplus =
            self.seen.facts.findings.as_ref().map_or(0, Vec::len).saturating_sub(MAX_LISTED_FINDINGS);
        let listed =
            holds.iter().take(MAX_LISTED_FINDINGS).chain(holds.iter().skip(MAX_LISTED_FINDINGS + surplus));
        let (progress, work) = (&self.state.progress, self.work_status());
        let mut status = MemberStatus {
            phase: Some(phase),
            conditions: conditions.clone(),
            holds: listed.take(MAX_LISTED_HOLDS).cloned().collect(),
            hardware: self.health.inventory().map(hardware::summarize),
            network: progress.network.clone(),
            agent: Some(AgentStatus {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                mode: progress.mode,
                node_set: self.state.pool.clone(),
                revision: self
                    .supply
                    .as_ref()
                    .map(|supply| one_line(&supply.bundle.revision, 64))
                    .unwrap_or_default(),
                installed_slurmd: self.planned.installed.version().to_owned(),
                work: Some(work.clone()),
                resources: progress.resources.clone(),
                health: Some(progress.health.portable()),
                departure: None,
            }),
            ..MemberStatus::default()
        };
        // A bundle without a revision is from a release whose CRDs would refuse the whole status.
        if self.supply.as_ref().is_some_and(|supply| supply.bundle.revision.is_empty()) {
            status.agent = status.agent.map(AgentStatus::for_first_release);
        }
        holds.truncate(256);
        let report = Report {
            node: self.state.node.to_string(),
            node_set: self.state.pool.clone(),
            phase,
            conditions,
            holds,
            findings: self.health.findings().unwrap_or_default().to_vec(),
            hardware: status.hardware.clone(),
            slurm: self.slurm_view(),
            route: self.route_name().to_owned(),
            kubernetes: self.cluster.contact.to_string(),
            joined: progress.joined,
            work,
            blocker: self.blocker(),
            left: None,
            metrics: None,
        };
        if report != old {
            self.announce_changes(&old, &report);
            tell_systemd(&[NotifyState::Status(&format!("{} {phase}: {}", report.node, report.summary()))]);
            self.reports.send_replace(report);
        }
        // A restart of the agent should not blank the status while its first checks run.
        if self.health.findings().is_some() || self.pace.is_slow_to_start() {
            let outgoing = Some(Outgoing { status, generation: self.generation });
            self.outgoing.send_if_modified(|old| std::mem::replace(old, outgoing.clone()) != outgoing);
        }
    }

    fn announce_changes(&self, old: &Report, new: &Report) {
        let changed = |kind| {
            new.condition(kind).filter(|new| old.condition(kind).is_none_or(|old| old.message != new.message))
        };
        if let Some(config) =
            changed(CONFIG_APPLIED).filter(|config| is_false(config) && config.reason != PENDING)
        {
            self.note(Event::warning("ConfigNotApplied", &config.message));
        }
        if let Some(failure) = new.work.failure.as_ref().filter(|_| old.work.failure != new.work.failure) {
            self.note(Event::warning("WorkFailed", sentence(failure)));
        }
        if old.condition(DRAINED).is_some_and(is_false)
            && new.phase == Phase::Drained
            && new.condition(DRAINED).is_some_and(is_true)
        {
            self.note(Event::normal("Drained", "No job is left on the node."));
        }
        if let Some(ready) = changed(READY) {
            tracing::info!(node = new.node, phase = %new.phase, "{}", ready.message);
        }
    }

    fn slurm_view(&self) -> SlurmMirror {
        let Some(node) = &self.seen.node else {
            let record = if self.seen.facts.reading == NodeLookup::Missing {
                Presence::Missing
            } else {
                Presence::Unknown
            };
            return SlurmMirror { record, ..SlurmMirror::default() };
        };
        // The job list is too large for every host to read, so it comes from the controller.
        let jobs = self.mirror().filter(|_| !self.seen.facts.drained()).cloned().unwrap_or_default();
        SlurmMirror { job_count: jobs.job_count, jobs: jobs.jobs, ..node.mirror() }
    }

    pub(super) fn holds_with_remedies(&self) -> String {
        let node = self.state.node.as_str();
        self.seen.facts.holds().iter().map(|hold| hold.with_remedy(node)).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn invalid_registration(&self) -> Option<String> {
        let record = self.seen.facts.reading.record().filter(|record| record.invalid_registration)?;
        Some(format!(
            "Slurm finds the registration invalid: {}. If the hardware was changed on purpose, run `slurm-node-agent \
             accept-hardware`",
            one_line(record.reason.trim_end_matches('.'), 300)
        ))
    }

    fn blocker(&self) -> Option<String> {
        let fault = self.setup_faults().into_iter().next().map(|fault| fault.reason);
        let failed = self.seen.diagnosis.clone().filter(|_| self.seen.slurmd_failed);
        let unconfigured = self
            .configuration
            .problem
            .clone()
            .filter(|_| !self.seen.facts.configured && self.seen.facts.checks_passed());
        fault
            .or_else(|| self.invalid_registration())
            .or(failed)
            .or(unconfigured)
            .filter(|_| !self.state.progress.rebuild && self.state.progress.leave.is_none())
    }

    fn ready(&self, phase: Phase) -> Condition {
        let ready = (phase != Phase::Unknown).then_some(phase == Phase::Ready);
        let message = match self.problems.action.clone().or(self.work_status().failure) {
            Some(problem) => format!("{} Now failing: {problem}", sentence(&self.explain(phase))),
            None => self.explain(phase),
        };
        conditions::new(READY, ready, &phase.to_string(), sentence(&message))
    }

    fn explain(&self, phase: Phase) -> String {
        let (facts, memory) = (&self.seen.facts, &self.state.progress.memory);
        let record = facts.reading.record();
        if let Some(error) = &self.seen.error {
            let unreadable = format!("Slurm cannot be read: {error}");
            return self
                .seen
                .diagnosis
                .as_ref()
                .map_or(unreadable.clone(), |cause| format!("{cause}. {unreadable}"));
        }
        if facts.leave.is_some() || facts.rebuild {
            let then = if facts.leave.is_some() { "leaving" } else { "the record is made anew" };
            return match &self.seen.claims[..] {
                [] if record.is_some() && !facts.drained() => {
                    format!("Waiting for running jobs before {then}")
                }
                [] => "Taking the node's record out of Slurm".to_owned(),
                [one] => format!("Waiting for {one}, which names the node, before {then}"),
                many => format!(
                    "Waiting for {}, which name the node, before {then}",
                    one_line(&many.join(", "), 300)
                ),
            };
        }
        if let Some(cause) = self.invalid_registration().or(self.seen.diagnosis.clone()) {
            return cause;
        }
        let holds = Some(self.holds_with_remedies()).filter(|holds| !holds.is_empty());
        match (record.map(|record| (memory.owner(record), record)), holds) {
            (Some((Owner::Foreign, record)), holds) => format!(
                "Another party has closed the node, and only they will open it: {:?}{}",
                one_line(&record.reason, 300),
                holds.map(|holds| format!(". Also held by {holds}")).unwrap_or_default()
            ),
            (_, Some(holds)) => format!("Held by {holds}"),
            _ if phase == Phase::Ready && self.planned.deferred => {
                "The node takes jobs though a site check fails, until the pool's budget lets it drain"
                    .to_owned()
            }
            _ if phase == Phase::Ready => "The node takes jobs".to_owned(),
            _ if facts.external && facts.findings.is_some() => "Waiting for the pod's slurmd".to_owned(),
            _ if memory.gave_up() => self.gave_up_message(),
            _ if facts.findings.is_none() => "Running the first health checks".to_owned(),
            _ if facts.disowned => self.cluster.contact.to_string(),
            (Some((Owner::Agent, _)), _) if facts.cut_off && facts.registered => {
                "The node opens once Kubernetes confirms that the host was not removed or drained".to_owned()
            }
            _ if !facts.configured => {
                self.configuration.problem.clone().unwrap_or_else(|| "Configuring slurmd".to_owned())
            }
            _ if facts.slurmd != Slurmd::Running || !facts.registered => {
                "Waiting for slurmd to register".to_owned()
            }
            (Some((_, record)), _) if record.down && !facts.policy.resume_after_outage => format!(
                "Slurm set the node DOWN ({}), and resumeAfterOutage is off. Run `scontrol update nodename={} state=resume`",
                one_line(&record.reason, 100),
                self.state.node
            ),
            (Some((_, record)), _) if record.not_responding => format!(
                "Waiting for slurmctld to reach slurmd at {}",
                self.seen.node.as_ref().map_or("", |node| &node.address)
            ),
            _ => "Waiting for Slurm to open the node".to_owned(),
        }
    }

    fn registered(&self) -> Condition {
        let (holds, reason, message) = match (&self.seen.facts.reading, self.invalid_registration()) {
            (NodeLookup::Unknown, _) => (None, "SlurmUnreachable", "Slurm cannot be read".to_owned()),
            (_, Some(complaint)) => (Some(false), "InvalidRegistration", complaint),
            _ if self.seen.facts.registered => {
                (Some(true), "Registered", "Slurm has accepted the running slurmd".to_owned())
            }
            _ => (
                Some(false),
                "NotRegistered",
                self.seen.diagnosis.clone().unwrap_or_else(|| "slurmd has not registered".to_owned()),
            ),
        };
        conditions::new(REGISTERED, holds, reason, sentence(&message))
    }

    fn healthy(&self) -> Condition {
        let Some(findings) = self.health.findings() else {
            return conditions::new(HEALTHY, None, "Checking", "The first checks are running.");
        };
        let listed = |drains: bool| {
            let found = findings.iter().filter(move |finding| finding.drains == drains);
            found.map(|finding| format!("{}: {}", finding.message, finding.next_step))
        };
        let faults: Vec<String> = self
            .setup_faults()
            .into_iter()
            .map(|fault| fault.reason)
            .chain(self.seen.diagnosis.clone())
            .chain(listed(true))
            .collect();
        let all: Vec<String> = faults.iter().cloned().chain(listed(false)).collect();
        match (faults.is_empty(), all.is_empty()) {
            (_, true) => conditions::new(HEALTHY, Some(true), "ChecksPassed", "Every check passes."),
            (true, _) => conditions::new(HEALTHY, Some(true), "Warnings", sentence(&all.join("; "))),
            (false, _) => conditions::new(HEALTHY, Some(false), "FaultFound", sentence(&all.join("; "))),
        }
    }

    fn config_applied(&self) -> Condition {
        let progress = &self.state.progress;
        let recorded_memory = self.seen.node.as_ref().map(|node| node.real_memory);
        let resources = match (self.wanted_resources(), &progress.resources) {
            (Some(Err(problem)), _) => Some(problem),
            _ if self.planned.needs.record => None,
            (Some(Ok(wanted)), Some(declared)) if self.record_differs() || !crate::desired::close_enough(&wanted, declared, recorded_memory) => Some(
                "the host's memory, reserved cores or GPUs differ from its record in Slurm. Run `slurm-node-agent \
                 accept-hardware` on it, which drains it and makes the record anew"
                    .to_owned(),
            ),
            _ => None,
        };
        let renamed = progress.settings.node.name.as_ref().filter(|name| **name != self.state.node);
        // Until the controller has seen a move, the host may not read the other pool's bundle.
        let moving = self.cluster.member().is_some_and(|member| member.is_moving());
        let problems = [
            ("InvalidSettings", self.problems.settings.clone()),
            ("InvalidBundle", self.cluster.bundle_problem.clone()),
            ("StateNotSaved", self.problems.storage.clone()),
            ("FilesNotWritten", self.configuration.problem.clone()),
            ("KeyOnTrial", self.key_trial.problem().map(str::to_owned)),
            ("RefusedBySlurm", self.problems.tuning.clone()),
            ("RecordDiffers", resources),
            (if moving { "MoveRefused" } else { PENDING }, self.move_refusal()),
            (WORK_REFUSED, self.planned.refusal.clone()),
            ("NotListening", self.problems.listening.clone()),
            (
                "NameDiffers",
                renamed
                    .map(|name| format!("node.name is {name}, which applies only after `leave` and `join`")),
            ),
            (
                PENDING,
                self.planned.needs.record.then(|| format!("The host is {}", self.work_status().message)),
            ),
        ];
        match problems.into_iter().find_map(|(reason, problem)| Some((reason, problem?))) {
            Some((reason, problem)) => {
                conditions::new(CONFIG_APPLIED, Some(false), reason, sentence(&problem))
            }
            None if self.sources().is_none() || self.seen.node.is_none() => {
                conditions::new(CONFIG_APPLIED, None, "NotChecked", "The record has not been compared yet.")
            }
            None => conditions::new(CONFIG_APPLIED, Some(true), "Applied", "The settings are in force."),
        }
    }

    fn drained(&self) -> Condition {
        let (holds, reason, message) = match &self.seen.facts.reading {
            NodeLookup::Unknown | NodeLookup::Missing => (None, "NoRecord", "Slurm has not shown the node."),
            _ if self.seen.facts.drained() => (Some(true), "NoJobs", "No job is left, and none can start."),
            NodeLookup::Found(record) if record.closed() => {
                (Some(false), "JobsRunning", "No job can start, and some still run.")
            }
            NodeLookup::Found(_) => (Some(false), "Open", "The node is open to jobs."),
        };
        conditions::new(DRAINED, holds, reason, message)
    }
}
