//! Passes the step's status and events on: to the member, to local commands, to systemd and to the log.

use sd_notify::NotifyState;
use sna_api::conditions;
use sna_api::history::HistorySpec;
use sna_api::member::{AgentStatus, MemberStatus, RecordPresence, SlurmMirror};
use sna_host::control::StatusReport;
use sna_host::hardware;
use sna_plan::ConditionType::Ready;
use sna_plan::burn_in::TestStatus;
use sna_plan::node::NodeStatus;
use sna_plan::repair::PowerOrder;
use sna_plan::{Event, HoldSource, NodeLookup, one_line};

use crate::daemon::Daemon;
use crate::kube_sync::StatusUpdate;
use crate::signals::{send_if_new, tell_systemd};

/// Keeps a member of a very sick host small.
const MAX_LISTED_HOLDS: usize = 40;
const MAX_LISTED_FAULTS: usize = 4;
const MAX_REPORTED_HOLDS: usize = 256;

impl Daemon<'_> {
    pub fn announce(&self, event: Event) {
        sna_api::events::log(&event, self.state.node.as_str());
        if !event.is_only_logged && *self.to_kubernetes.may_write.borrow() {
            let _ = self.to_kubernetes.events.try_send(event);
        }
    }

    pub fn publish(&self, status: NodeStatus) {
        let old = self.server.reports.borrow().clone();
        let conditions = status.conditions.iter();
        let mut conditions: Vec<_> =
            conditions.map(|new| conditions::new(new.kind, new.holds, &new.reason, &new.message)).collect();
        conditions::carry_over(&mut conditions, &old.conditions, status.generation);
        let report = StatusReport {
            node: self.state.node.to_string(),
            node_set: self.state.pool.clone(),
            phase: status.phase,
            conditions,
            holds: status.holds.into_iter().take(MAX_REPORTED_HOLDS).collect(),
            findings: self.sources.checks.report.findings.clone(),
            hardware: self.sources.checks.inventory().map(hardware::summarize),
            slurm: self.slurm_view(status.drained),
            route: self.route(),
            kubernetes: self.sources.kube.contact.to_string(),
            joined: self.state.plan.joined,
            work: status.work,
            tests: status.tests,
            blocker: status.blocker,
            left: None,
            metrics: None,
        };
        let is_wanted = status.is_complete && *self.to_kubernetes.may_write.borrow();
        let outgoing = is_wanted
            .then(|| StatusUpdate { status: self.member_status(&report), generation: status.generation });
        send_if_new(&self.to_kubernetes.status, outgoing);
        if report == old {
            return;
        }
        if report.condition(Ready).is_some() && report.summary() != old.summary() {
            tracing::info!(node = report.node, phase = %report.phase, "{}", report.summary());
        }
        let line = format!("{} {}: {}", report.node, report.phase, report.summary());
        tell_systemd(&[NotifyState::Status(&line)]);
        self.server.reports.send_replace(report);
    }

    pub fn publish_history(&self) {
        let (history, outgoing) = (&self.state.plan.history, &self.to_kubernetes.history);
        let wanted =
            Some(history).filter(|history| !history.is_empty() && *self.to_kubernetes.may_write.borrow());
        if outgoing.borrow().as_ref().map(|spec| &spec.history) != wanted {
            outgoing.send_replace(
                wanted.map(|it| HistorySpec { machine: self.machine.id.clone(), history: it.clone() }),
            );
        }
    }

    fn member_status(&self, report: &StatusReport) -> MemberStatus {
        let (faults, others): (Vec<_>, Vec<_>) =
            report.holds.iter().partition(|hold| hold.source == HoldSource::Health);
        let listed = faults.into_iter().take(MAX_LISTED_FAULTS).chain(others);
        let revision = self.bundle().map(|bundle| one_line(&bundle.revision, 64));
        let mut warnings: Vec<_> =
            report.findings.iter().filter(|it| !it.drains).map(|it| it.check).collect();
        warnings.dedup();
        MemberStatus {
            phase: Some(report.phase),
            conditions: report.conditions.clone(),
            holds: listed.take(MAX_LISTED_HOLDS).cloned().collect(),
            hardware: report.hardware.clone(),
            network: self.state.host.network.clone(),
            agent: Some(AgentStatus {
                // The task that writes the status knows it.
                account: String::new(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                mode: self.state.host.mode,
                machine: self.machine.id.clone(),
                boot: PowerOrder::short_boot(&self.machine.boot_id),
                node_set: self.state.pool.clone(),
                revision: revision.unwrap_or_default(),
                installed_slurmd: self.answers.host.installed.version().to_owned(),
                work: Some(report.work.clone()),
                tests: Some(report.tests.clone())
                    .filter(|tests| *tests != TestStatus::default())
                    .map(Box::new),
                resources: self.state.plan.resources.clone().map(Box::new),
                health: Some(self.state.host.health.backup().into()),
                warnings,
                departure: None,
            }),
            ..MemberStatus::default()
        }
    }

    fn slurm_view(&self, drained: bool) -> SlurmMirror {
        let Some(node) = &self.answers.slurm.node else {
            let is_missing = self.answers.slurm.view.node == NodeLookup::Missing;
            let record = if is_missing { RecordPresence::Missing } else { RecordPresence::Unknown };
            return SlurmMirror { record, ..SlurmMirror::default() };
        };
        // The job list is too large for every host to read, so it comes from the controller.
        let mirror = self.sources.kube.member().and_then(|member| member.mirror());
        let jobs = mirror.filter(|_| !drained).cloned().unwrap_or_default();
        SlurmMirror { job_count: jobs.job_count, jobs: jobs.jobs, ..node.mirror() }
    }
}
