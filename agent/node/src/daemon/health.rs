//! The daemon's side of the health checks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use sna_api::events::Event;
use sna_api::member::Mode;
use sna_hardware::Inventory;
use sna_health::{Monitor, Report, Setup, UnitState};
use sna_plan::health::{Finding, Policy};
use tokio::sync::watch;

use super::Daemon;
use crate::host::systemd::{Activity, Systemd};
use crate::host::{hardware, machine};
use crate::paths::{CONFIG_DIR, GATE};

#[derive(Default)]
pub struct Health {
    running: Option<Running>,
    /// `None` until every check has run once.
    report: Option<Report>,
    /// The report came in the middle of a turn, whose earlier steps have not seen it.
    pub is_fresh: bool,
    clock_skew: Option<i64>,
}

struct Running {
    monitor: Monitor,
    reports: watch::Receiver<Option<Report>>,
    /// The root and the kernel log, which a monitor cannot change.
    sources: [PathBuf; 2],
}

impl Health {
    pub fn inventory(&self) -> Option<&Inventory> {
        self.report.as_ref().map(|report| &report.inventory)
    }

    pub fn findings(&self) -> Option<&[Finding]> {
        self.report.as_ref().map(|report| &report.findings[..])
    }

    pub fn monitor(&self) -> Option<Monitor> {
        self.running.as_ref().map(|running| running.monitor.clone())
    }

    pub fn set_clock_skew(&mut self, seconds: Option<i64>) {
        self.clock_skew = seconds;
        self.running.iter().for_each(|running| running.monitor.set_clock_skew(seconds));
    }

    pub fn set_idle(&self, idle: bool) {
        self.running.iter().for_each(|running| running.monitor.set_idle(idle));
    }

    pub async fn changed(&mut self) {
        if self.is_fresh {
            return;
        }
        if let Some(running) = &mut self.running
            && running.reports.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    /// Waits a moment for the checks; a slow one goes on, and its report wakes the loop.
    pub async fn clear_latched(&self, patience: Duration) {
        if let Some(monitor) = self.monitor() {
            let _ =
                tokio::time::timeout(patience, tokio::spawn(async move { monitor.clear_latched().await }))
                    .await;
        }
    }
}

async fn unit_state(systemd: Systemd, name: String) -> UnitState {
    match systemd.unit(&name).await.map(|unit| unit.activity) {
        Ok(Activity::Active) => UnitState::Active,
        Ok(_) => UnitState::NotActive,
        Err(_) => UnitState::Unknown,
    }
}

impl Daemon {
    pub(super) fn policy(&self) -> Policy {
        let mut pool = self.supply.as_ref().map(|supply| supply.bundle.health.clone()).unwrap_or_default();
        // A pool may mix hosts and containers, and these would fail in the latter whatever their health.
        if self.state.progress.mode != Mode::Systemd {
            pool.units = None;
        }
        if self.is_sidecar() {
            (pool.users, pool.mounts, pool.disks) = (None, None, None);
        }
        pool.overlay(&self.state.progress.settings.health.0)
    }

    /// Gives the checks their settings, and takes their newest report.
    pub(super) fn sync_health(&mut self) {
        let settings = &self.state.progress.settings;
        let sources = [settings.root().to_owned(), settings.kernel_log().to_owned()];
        let expect = self.supply.as_ref().map(|supply| supply.bundle.expect.clone()).unwrap_or_default();
        let policy = self.policy();
        let mut running = match self.health.running.take().filter(|running| running.sources == sources) {
            Some(running) => running,
            None => {
                let systemd = self.systemd.clone();
                let [root, kernel_log] = sources.clone();
                let monitor = Monitor::start(Setup {
                    root,
                    kernel_log,
                    checks_dir: Path::new(CONFIG_DIR).join("checks.d"),
                    script_owner: 0,
                    boot_id: machine::boot_id(),
                    node: self.state.node.to_string(),
                    nvml: Some(Arc::new(hardware::nvml_child)),
                    unit_state: Arc::new(move |name| unit_state(systemd.clone(), name).boxed()),
                    saved: self.state.progress.health.clone(),
                    policy: policy.clone(),
                    expect: expect.clone(),
                });
                // No job can be here before slurmd has run.
                monitor.set_idle(!Path::new(GATE).exists() && !self.is_sidecar());
                monitor.set_clock_skew(self.health.clock_skew);
                Running { reports: monitor.reports(), monitor, sources }
            }
        };
        running.monitor.set_policy(policy, expect);
        self.health.is_fresh |= running.reports.has_changed().unwrap_or(false);
        let report = running.reports.borrow_and_update().clone();
        self.health.running = Some(running);
        if let Some(report) = &report {
            self.announce(report);
            self.state.progress.health = report.tracker.clone();
        }
        self.health.report = report;
    }

    fn announce(&self, report: &Report) {
        // After a restart, what the saved tracker already held is no news.
        let saved = || self.state.progress.health.findings(&self.policy(), self.state.node.as_str());
        let known = self.health.findings().map_or_else(saved, <[Finding]>::to_vec);
        let among =
            |finding: &Finding, list: &[Finding]| list.iter().any(|other| other.message == finding.message);
        for finding in report.findings.iter().filter(|finding| !among(finding, &known)) {
            let reason = if finding.drains { "FaultFound" } else { "HealthWarning" };
            self.note(Event::warning(reason, format!("{}: {}", finding.message, finding.next_step)));
        }
        for finding in known.iter().filter(|finding| finding.drains && !among(finding, &report.findings)) {
            self.note(Event::normal("FaultCleared", format!("No longer seen: {}", finding.message)));
        }
    }
}
