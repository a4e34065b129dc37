//! The health checks, and the look at the host's switches that goes with their inventory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sna_api::member::Mode;
use sna_api::topology::counts;
use sna_hardware::Inventory;
use sna_health::{Monitor, Report, Setup};
use sna_plan::health::Policy;
use tokio::sync::watch;

use crate::daemon::Daemon;
use crate::host::hardware;
use crate::paths::{CONFIG_DIR, GATE};
use crate::place::Orders;

#[derive(Default)]
pub struct Checks {
    running: Option<Running>,
    pub report: Report,
    /// The monitor has been given the settings as they are now.
    pub(super) has_settings: bool,
    clock_skew: Option<i64>,
}

struct Running {
    monitor: Monitor,
    reports: watch::Receiver<Option<Report>>,
    /// The last report that has been taken in.
    taken: watch::Receiver<Option<Report>>,
    /// The root and the kernel log, which a monitor cannot change.
    paths: [PathBuf; 2],
}

impl Checks {
    pub fn inventory(&self) -> Option<&Inventory> {
        self.report.inventory.as_ref()
    }

    pub fn monitor(&self) -> Option<Monitor> {
        self.running.as_ref().map(|running| running.monitor.clone())
    }

    pub(super) fn set_clock_skew(&mut self, seconds: Option<i64>) {
        self.clock_skew = seconds;
        self.running.iter().for_each(|running| running.monitor.set_clock_skew(seconds));
    }

    pub(super) fn set_idle(&self, idle: bool) {
        self.running.iter().for_each(|running| running.monitor.set_idle(idle));
    }

    pub(super) async fn changed(&mut self) {
        if let Some(running) = &mut self.running
            && running.reports.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Daemon<'_> {
    pub(in crate::daemon) fn policy(&self) -> Policy {
        let mut pool = self.pool_config.as_ref().map(|pool| pool.bundle.health.clone()).unwrap_or_default();
        // A pool may mix hosts and containers, and these would fail in the latter whatever their health.
        if self.state.host.mode != Mode::Systemd {
            pool.units = None;
        }
        if self.is_sidecar() {
            (pool.users, pool.mounts, pool.disks) = (None, None, None);
        }
        pool.overlay(&self.state.host.settings.health.0)
    }

    /// Gives the checks their settings, and takes their newest report.
    pub(in crate::daemon) fn sync_checks(&mut self) {
        if !std::mem::replace(&mut self.sources.checks.has_settings, true) {
            self.configure_checks();
        }
        let checks = &mut self.sources.checks;
        let fresh = checks.running.as_mut().filter(|running| running.taken.has_changed().unwrap_or(false));
        if let Some(report) = fresh.and_then(|running| running.taken.borrow_and_update().clone()) {
            self.sources.version += u64::from(report.inventory != checks.report.inventory);
            self.state.host.health.clone_from(&report.tracker);
            checks.report = report;
        }
        self.sync_neighbors();
    }

    fn configure_checks(&mut self) {
        let settings = &self.state.host.settings;
        let paths = [settings.root().to_owned(), settings.kernel_log().to_owned()];
        let expect = self.pool_config.as_ref().map(|pool| pool.bundle.expect.clone()).unwrap_or_default();
        let policy = self.policy();
        if let Some(running) = self.sources.checks.running.as_ref().filter(|running| running.paths == paths) {
            return running.monitor.set_policy(policy, expect);
        }
        let [root, kernel_log] = paths.clone();
        let monitor = Monitor::start(Setup {
            root,
            kernel_log,
            checks_dir: Path::new(CONFIG_DIR).join("checks.d"),
            script_owner: 0,
            boot_id: self.machine.boot_id.clone(),
            node: self.state.node.to_string(),
            nvml: Some(Arc::new(hardware::nvml_child)),
            units: self.systemd.units(),
            saved: self.state.host.health.clone(),
            policy,
            expect,
        });
        // No job can be here before slurmd has run.
        monitor.set_idle(!Path::new(GATE).exists() && !self.is_sidecar());
        let checks = &mut self.sources.checks;
        monitor.set_clock_skew(checks.clock_skew);
        checks.report.complete = false;
        checks.running =
            Some(Running { reports: monitor.reports(), taken: monitor.reports(), monitor, paths });
    }

    fn sync_neighbors(&mut self) {
        let asked = self.state.host.spec.topology_assignment().is_some() && !self.is_sidecar();
        let inventory = self.sources.checks.inventory().filter(|_| asked);
        let orders = inventory.map(|inventory| Orders::new(inventory, self.policy().interval()));
        let network = &mut self.state.host.network;
        match self.sources.neighbors.follow(orders) {
            Some(seen) => {
                let interfaces =
                    self.pool_config.as_ref().map_or(&[][..], |pool| &pool.bundle.topology_interfaces);
                network.get_or_insert_default().update(&seen, |port| counts(interfaces, port))
            }
            None if !asked => *network = None,
            None => {}
        }
    }
}
