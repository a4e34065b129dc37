//! Gives the health checks their settings, and takes in their reports and the host's switches.

use std::path::Path;
use std::sync::Arc;

use sna_api::topology::counts;
use sna_health::{Monitor, MonitorSetup};
use sna_host::checks;
use sna_host::paths::GATE;
use sna_plan::health::Policy;

use crate::daemon::Daemon;
use crate::sources::checks::RunningMonitor;
use crate::sources::neighbors::NeighborQuery;

impl Daemon<'_> {
    pub fn policy(&self) -> Policy {
        self.state.health_policy(self.bundle())
    }

    /// Gives the checks their settings, and takes their newest report.
    pub fn sync_checks(&mut self) {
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
        let expect = self.state.expected_hardware(self.bundle());
        let (policy, left_out_gpus) = (self.policy(), settings.node.exclude_gpus.clone());
        let is_current =
            |running: &&RunningMonitor| running.paths == paths && running.left_out_gpus == left_out_gpus;
        if let Some(running) = self.sources.checks.running.as_ref().filter(is_current) {
            return running.monitor.set_policy(policy, expect);
        }
        let (boot_id, node) = (self.machine.boot_id.clone(), self.state.node.to_string());
        let setup = checks::setup(settings, Arc::new(self.systemd.clone()), boot_id, node);
        let monitor =
            Monitor::start(MonitorSetup { saved: self.state.host.health.clone(), policy, expect, ..setup });
        // No job can be here before slurmd has run.
        monitor.set_idle(!Path::new(GATE).exists() && !self.is_sidecar());
        let checks = &mut self.sources.checks;
        monitor.set_clock_skew(checks.clock_skew);
        monitor.set_failed_launches(checks.failed_launches);
        checks.report.complete = false;
        checks.running = Some(RunningMonitor {
            reports: monitor.reports(),
            taken: monitor.reports(),
            monitor,
            paths,
            left_out_gpus,
        });
    }

    fn sync_neighbors(&mut self) {
        let asked = self.state.host.spec.topology_assignment().is_some() && !self.is_sidecar();
        let inventory = self.sources.checks.inventory().filter(|_| asked);
        let query = inventory.map(|inventory| NeighborQuery::new(inventory, self.policy().interval()));
        let network = &mut self.state.host.network;
        match self.sources.neighbors.follow(query) {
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
