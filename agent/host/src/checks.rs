//! What the health checks are given, by the agent and by `slurm-node-agent check` alike.

use std::path::Path;
use std::sync::Arc;

use sna_api::Bundle;
use sna_api::member::Mode;
use sna_health::{DeviceFiles, MonitorSetup, Units};
use sna_plan::health::{CheckAction, Expect, FaultTracker, Policy};

use crate::hardware;
use crate::paths::CONFIG_DIR;
use crate::settings::Settings;
use crate::state::StateFile;

/// For a host with no pool and no history.
pub fn setup(settings: &Settings, units: Arc<dyn Units>, boot_id: String, node: String) -> MonitorSetup {
    MonitorSetup {
        root: settings.root().to_owned(),
        has_device_files: true,
        kernel_log: settings.kernel_log().to_owned(),
        checks_dir: Path::new(CONFIG_DIR).join("checks.d"),
        script_owner: 0,
        boot_id,
        node,
        nvml: Some(Arc::new(hardware::nvml_child)),
        left_out_gpus: settings.node.exclude_gpus.clone(),
        units,
        devices: Arc::new(DeviceFiles(settings.root().to_owned())),
        saved: FaultTracker::default(),
        policy: settings.health.0.clone(),
        expect: Expect { gpus: (!settings.offers_gpus()).then_some(0), ..Expect::default() },
    }
}

impl StateFile {
    pub fn health_policy(&self, bundle: Option<&Bundle>) -> Policy {
        let mut pool = bundle.map(|bundle| bundle.health.clone()).unwrap_or_default();
        // A pool may mix hosts and containers, and these would fail in the latter whatever their health.
        if self.host.mode != Mode::Systemd {
            pool.units = None;
        }
        if self.host.mode == Mode::External {
            (pool.users, pool.mounts, pool.disks) = (None, None, None);
            // A sidecar cannot see the jobs' processes.
            pool.checks.leftover = Some(CheckAction::Ignore);
        }
        pool.overlay(&self.host.settings.health.0)
    }

    pub fn expected_hardware(&self, bundle: Option<&Bundle>) -> Expect {
        let mut expect = bundle.map(|bundle| bundle.expect.clone()).unwrap_or_default();
        // GPUs that no job gets are no reason to drain.
        let mut declared = self.plan.resources.iter().flat_map(|declared| declared.gpus.values());
        if !self.host.settings.offers_gpus() && !declared.any(|count| *count > 0) {
            expect.gpus = Some(0);
        }
        expect
    }
}
