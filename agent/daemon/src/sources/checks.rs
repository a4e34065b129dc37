//! The health checks, as the daemon holds them.

use std::path::PathBuf;

use sna_hardware::Inventory;
use sna_hardware::pci::PciAddress;
use sna_health::{HealthReport, Monitor};
use sna_plan::health::FailedLaunches;
use tokio::sync::watch;

#[derive(Default)]
pub struct HealthChecks {
    pub running: Option<RunningMonitor>,
    pub report: HealthReport,
    /// The monitor has been given the settings as they are now.
    pub has_settings: bool,
    pub clock_skew: Option<i64>,
    pub failed_launches: Option<FailedLaunches>,
}

pub struct RunningMonitor {
    pub monitor: Monitor,
    pub reports: watch::Receiver<Option<HealthReport>>,
    /// The last report that has been taken in.
    pub taken: watch::Receiver<Option<HealthReport>>,
    /// The root and the kernel log, which a monitor cannot change.
    pub paths: [PathBuf; 2],
    pub left_out_gpus: Vec<PciAddress>,
}

impl HealthChecks {
    pub fn inventory(&self) -> Option<&Inventory> {
        self.report.inventory.as_ref()
    }

    pub fn monitor(&self) -> Option<Monitor> {
        self.running.as_ref().map(|running| running.monitor.clone())
    }

    pub fn set_clock_skew(&mut self, seconds: Option<i64>) {
        self.clock_skew = seconds;
        self.running.iter().for_each(|running| running.monitor.set_clock_skew(seconds));
    }

    pub fn set_failed_launches(&mut self, seen: Option<FailedLaunches>) {
        self.failed_launches = seen;
        self.running.iter().for_each(|running| running.monitor.set_failed_launches(seen));
    }

    pub fn set_idle(&self, idle: bool) {
        self.running.iter().for_each(|running| running.monitor.set_idle(idle));
    }

    /// `None` if no report can come.
    pub async fn changed(&mut self) -> Option<()> {
        self.running.as_mut()?.reports.changed().await.ok()
    }
}
