//! The agent's probes and metrics. Every label has a fixed set of values.

use std::time::Duration;

use prometheus::IntCounterVec;
use sna_api::conditions::is_true;
use sna_host::control::{SlurmRoute, StatusReport};
use sna_host::settings::Settings;
use sna_metrics::{Listen, ProbeResponse, Registry, Route};
use sna_plan::ConditionType::{ConfigApplied, Drained, Healthy, Ready, Registered};
use sna_plan::HoldSource::{Agent, Health, Host, Spec};
use sna_plan::Phase;
use sna_plan::health::Check;
use sna_plan::node::Action;
use tokio::sync::watch;

use crate::kube_sync::Connection;
use crate::signals::send_if_new;

const PREFIX: &str = "slurm_node_agent";
const REBIND: Duration = Duration::from_secs(10);

/// What the daemon shows, and where.
pub struct StatusServer {
    pub reports: watch::Sender<StatusReport>,
    pub counters: Counters,
    /// From the command line, which wins over the settings.
    fixed: Option<Listen>,
    listen: watch::Sender<Listen>,
    /// Why nothing listens.
    pub problem: watch::Sender<Option<String>>,
}

#[derive(Clone)]
pub struct Counters {
    registry: Registry,
    actions: IntCounterVec,
    slurm_reads: IntCounterVec,
}

impl StatusServer {
    pub fn new(fixed: Option<Listen>, settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self {
            reports: watch::Sender::default(),
            counters: Counters::new()?,
            fixed,
            listen: watch::Sender::new(fixed.unwrap_or(settings.listen())),
            problem: watch::Sender::default(),
        })
    }

    pub fn apply(&self, settings: &Settings) {
        send_if_new(&self.listen, self.fixed.unwrap_or(settings.listen()));
    }

    /// A port that is taken must not keep a host out of Slurm, so it is reported and tried again.
    pub async fn serve(&self) {
        let mut listen = self.listen.subscribe();
        loop {
            let wanted = *listen.borrow_and_update();
            let bound = wanted.bind().await;
            let problem = bound.as_ref().err().map(|error| format!("http.listen: {error}"));
            send_if_new(&self.problem, problem);
            let serving = async {
                match bound {
                    Ok(listener) => sna_metrics::serve(listener, async |route| self.answer(route)).await,
                    Err(_) => tokio::time::sleep(REBIND).await,
                }
            };
            tokio::select! { () = serving => {}, _ = listen.changed() => {} }
        }
    }

    fn answer(&self, route: Route) -> ProbeResponse {
        let report = self.reports.borrow();
        match route {
            Route::Health => Ok("ok".to_owned()),
            Route::Ready => report.readiness(),
            Route::Metrics => self.counters.with_state(&report).map_err(|error| error.to_string()),
        }
    }
}

fn result(ok: bool) -> &'static str {
    if ok { "ok" } else { "error" }
}

impl Counters {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new(PREFIX);
        let actions = registry.counter(
            "actions_total",
            "Changes that the agent has made to the node or to slurmd. The result is ok or error.",
            ["action", "result"],
        )?;
        let slurm_reads = registry.counter(
            "slurm_reads_total",
            "Times that the agent has read its node from Slurm. The result is ok or error.",
            ["result"],
        )?;
        // A series that begins at its first event would hide that event from `increase`.
        for result in [result(true), result(false)] {
            slurm_reads.with_label_values(&[result]).reset();
            let changes = ["drain", "resume", "reserve", "unreserve", "set_down", "delete_record"];
            for action in changes.into_iter().chain(["start_slurmd", "stop_slurmd"]) {
                actions.with_label_values(&[action, result]).reset();
            }
        }
        Ok(Self { registry, actions, slurm_reads })
    }

    pub fn acted(&self, action: &Action, ok: bool) {
        let name = match action {
            Action::Drain { .. } | Action::Fail { .. } | Action::KeepForeign { .. } => "drain",
            Action::Undrain | Action::Resume => "resume",
            Action::StartSlurmd | Action::RestartSlurmd => "start_slurmd",
            Action::StopSlurmd => "stop_slurmd",
            Action::SetDown { .. } => "set_down",
            Action::DeleteRecord => "delete_record",
            Action::Reserve => "reserve",
            Action::Unreserve(_) => "unreserve",
            Action::ReadSlurm(_) => return self.slurm_reads.with_label_values(&[result(ok)]).inc(),
            _ => return,
        };
        self.actions.with_label_values(&[name, result(ok)]).inc();
    }

    pub fn with_state(&self, report: &StatusReport) -> prometheus::Result<String> {
        Ok(state(report)?.text()? + &self.registry.text()?)
    }
}

fn state(report: &StatusReport) -> prometheus::Result<Registry> {
    let registry = Registry::new(PREFIX);
    registry.build_info(env!("CARGO_PKG_VERSION"))?;
    let phases =
        registry.gauge("phase", "1 for the member's current phase, and 0 for the others.", ["phase"])?;
    for phase in Phase::ALL {
        phases.with_label_values(&[phase.to_string()]).set((phase == report.phase).into());
    }
    let conditions = registry.gauge("condition", "1 while the member's condition is true.", ["condition"])?;
    for kind in [Ready, Registered, Healthy, ConfigApplied, Drained] {
        let holds = report.condition(kind).is_some_and(is_true);
        conditions.with_label_values(&[<&str>::from(kind)]).set(holds.into());
    }
    let holds = registry.gauge(
        "holds",
        "Holds that keep the node closed. The source is spec, host, health or agent.",
        ["source"],
    )?;
    for (source, name) in [(Spec, "spec"), (Host, "host"), (Health, "health"), (Agent, "agent")] {
        let count = report.holds.iter().filter(|hold| hold.source == source).count();
        holds.with_label_values(&[name]).set(count as i64);
    }
    let findings = registry.gauge(
        "findings",
        "Problems that the health checks have found. The action is drain or report.",
        ["check", "action"],
    )?;
    for check in Check::ALL {
        for (drains, action) in [(true, "drain"), (false, "report")] {
            let found =
                report.findings.iter().filter(|found| found.check == *check && found.drains == drains);
            findings.with_label_values(&[check.name(), action]).set(found.count() as i64);
        }
    }
    let connected = (report.kubernetes == Connection::Connected.to_string()).into();
    registry.value(
        "kubernetes_connected",
        "1 while the agent can renew its Lease in Kubernetes.",
        connected,
    )?;
    let readable = report.route != SlurmRoute::Unreachable;
    registry.value("slurm_readable", "1 if the last read of Slurm worked.", readable.into())?;
    if let Some(hardware) = &report.hardware {
        registry.value("cpus", "Online hardware threads.", hardware.cpus.into())?;
        registry.value("gpus", "GPUs that can run jobs.", hardware.gpus.into())?;
        let bytes = hardware.memory_mib.saturating_mul(1 << 20);
        registry.value("memory_bytes", "The host's memory.", bytes.try_into().unwrap_or(i64::MAX))?;
    }
    Ok(registry)
}

/// The rows of the manual's table.
pub fn reference() -> prometheus::Result<String> {
    let report = StatusReport { hardware: Some(Default::default()), ..StatusReport::default() };
    Ok(state(&report)?.reference() + &Counters::new()?.registry.reference())
}
