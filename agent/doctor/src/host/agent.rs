//! The agent, and what only it knows.

use sna_api::conditions::{is_false, is_known};
use sna_api::member::{Mode, PENDING};
use sna_host::control::{ControlClient, ControlRequest, StatusReport};
use sna_host::paths::CONFIG_DIR;
use sna_host::settings::Settings;
use sna_plan::ConditionType::{ConfigApplied, Healthy};

use super::saved::SavedHost;
use crate::{CheckName, Verdict, Verdicts, in_time, verdicts};

#[derive(PartialEq)]
pub enum AgentFailure {
    Stopped,
    Hung,
}

pub async fn ask() -> Result<StatusReport, AgentFailure> {
    let asked = in_time(ControlClient::open(&ControlRequest::Status)).await;
    asked.map_err(|_| AgentFailure::Hung)?.map(|(_, report)| report).map_err(|_| AgentFailure::Stopped)
}

pub fn evaluate(results: &mut Verdicts, saved: &SavedHost, report: &Result<StatusReport, AgentFailure>) {
    let restart = match saved.host.mode {
        Mode::Systemd => "run `systemctl restart slurm-node-agent`, which leaves slurmd and its jobs alone",
        Mode::Child => {
            "kill the process `run --supervised`, which the container's init restarts under running jobs"
        }
        Mode::External => "restart the sidecar's container",
    };
    let fix = format!("see {}, then {restart}", saved.log("slurm-node-agent"));
    let agent = match report {
        Ok(report) => Verdict::ok(format!("running, in phase {}", report.phase)),
        Err(AgentFailure::Hung) => Verdict::failed("the agent runs but does not answer", fix),
        Err(AgentFailure::Stopped) if results.broken(&[CheckName::State]).is_some() => {
            Verdict::needs(CheckName::State)
        }
        Err(AgentFailure::Stopped) => {
            Verdict::failed("the agent is not running, so a fault cannot close this node", fix)
        }
    };
    results.set(CheckName::Agent, agent);
    results.set(CheckName::Settings, settings(saved, report.as_ref().ok()));
    results.set(CheckName::Health, report.as_ref().map_or_else(|_| Verdict::needs(CheckName::Agent), health));
}

fn settings(saved: &SavedHost, report: Option<&StatusReport>) -> Verdict {
    if let Err(error) = Settings::system() {
        let fix = "fix the file until `slurm-node-agent config check` passes; the last good settings stay in \
             force";
        return Verdict::failed(format!("{error:#}"), fix);
    }
    if let Some(failure) = report.and_then(|report| report.work.failure.as_ref()) {
        return verdicts::failed_work(failure);
    }
    let applied = report.and_then(|report| report.condition(ConfigApplied));
    match applied.filter(|applied| is_false(applied) && applied.reason != PENDING) {
        Some(applied) => Verdict::warning(
            &applied.message,
            format!("fix that, and the agent tries again; see {}", saved.log("slurm-node-agent")),
        ),
        None => Verdict::ok(format!("{CONFIG_DIR} is valid")),
    }
}

fn health(report: &StatusReport) -> Verdict {
    // Such as a prolog that the host lacks, which no health check finds.
    let has_draining_finding = report.findings.iter().any(|finding| finding.drains);
    if let Some(hold) = verdicts::health_fault(&report.holds).filter(|_| !has_draining_finding) {
        return Verdict::failed(hold.to_string(), "fix that, and see `slurm-node-agent status`");
    }
    let Some(worst) = report.findings.iter().min_by_key(|finding| !finding.drains) else {
        return match report.condition(Healthy).filter(|healthy| is_known(healthy)) {
            Some(_) => Verdict::ok("the health checks find nothing wrong"),
            None => Verdict::skipped("the first health checks are running"),
        };
    };
    let message = match report.findings.len() - 1 {
        0 => worst.message.clone(),
        more => format!("{} (and {more} more: see `slurm-node-agent status`)", worst.message),
    };
    let verdict = if worst.drains { Verdict::failed } else { Verdict::warning };
    verdict(message, &worst.next_step)
}
