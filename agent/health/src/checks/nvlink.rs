//! NVLink links and their errors, each GPU's place in the fabric, and the services that run the fabric.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sna_hardware::deadline::Worker;
use sna_hardware::nvml::{FabricState, NvmlGpu};
use sna_hardware::sysfs::Dir;
use sna_plan::health::{Check, Fault, Policy, ProbeVerdict, RateLimits};
use tokio::time::timeout;

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, HardwareView, RESET_GPU, active_nvlinks, mig_layout};
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::{ProbeContext, UnitState, Units};

const CORRECTED: RateLimits = RateLimits::in_ten_minutes(1000, Some(60_000));
const RECOVERIES: RateLimits = RateLimits::in_ten_minutes(1, Some(10));

#[derive(Default)]
pub struct NvlinkCheck;

impl HealthCheck for NvlinkCheck {
    fn probes(&self, context: &ProbeContext, _: &Policy) -> Vec<Probe> {
        let (root, units) = (context.root.clone(), context.units.clone());
        let read = move |worker| timeout(DEADLINE, services(root.clone(), units.clone(), worker));
        vec![Probe::with_effects("nvlink-services", read, |effects, _| {
            effects.ok().flatten().unwrap_or_default()
        })]
    }

    fn nvml_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let faults = hardware.nvml_gpus().flat_map(|(name, gpu)| {
            let states = [fabric(&name, gpu), links(&name, gpu, hardware)];
            states.into_iter().flatten().chain(errors(&name, gpu)).collect::<Vec<_>>()
        });
        faults.collect()
    }
}

/// `None` leaves the last verdict in force.
async fn services(root: PathBuf, units: Arc<dyn Units>, worker: Worker) -> Option<Vec<ProbeEffect>> {
    let (needed, mut faults) = (worker.run(DEADLINE, move || needed_services(&root)).await?, Vec::new());
    for name in &needed {
        match units.state(name).await {
            UnitState::Active => {}
            UnitState::NotActive => {
                let step = format!("see `systemctl status {name}`");
                faults.push(Fault::new(Check::Nvlink, name, "is enabled, but not active", &step));
            }
            UnitState::ShuttingDown | UnitState::Unknown => return None,
        }
    }
    let rest = needed.is_empty().then_some(ProbeEffect::Rest);
    Some(rest.into_iter().chain([ProbeEffect::Verdict(ProbeVerdict::Complete(faults))]).collect())
}

/// Images carry both services to hosts that need neither, and some sites start IMEX for each job.
fn needed_services(root: &Path) -> Vec<&'static str> {
    let root = Dir::root(root);
    let has_switches =
        root.dir("proc/driver/nvidia-nvswitch/devices").is_some_and(|all| !all.names().is_empty());
    let has_domain = root.text("etc/nvidia-imex/nodes_config.cfg").is_some();
    let is_enabled = |name: &&str| root.exists(&format!("etc/systemd/system/multi-user.target.wants/{name}"));
    let needed =
        [has_switches.then_some("nvidia-fabricmanager.service"), has_domain.then_some("nvidia-imex.service")];
    needed.into_iter().flatten().filter(is_enabled).collect()
}

fn fabric(name: &str, gpu: &NvmlGpu) -> Option<Fault> {
    let fabric = gpu.fabric.as_ref()?;
    let what = match &fabric.state {
        FabricState::Registered => format!("is in a fabric whose health is {}", fabric.ill_health.as_ref()?),
        FabricState::Failed(status) if status == "Not Supported" => return None,
        FabricState::NotStarted | FabricState::InProgress => "is waiting for the fabric manager".into(),
        FabricState::Failed(status) => format!("was refused by the fabric manager: {status}"),
    };
    let step = "see `nvidia-smi -q` and `systemctl status nvidia-fabricmanager`";
    Some(Fault::new(Check::Nvlink, name, &what, step).kind("fabric"))
}

fn errors(name: &str, gpu: &NvmlGpu) -> impl Iterator<Item = Fault> {
    let fault = |kind, what| {
        Fault::new(Check::Nvlink, name, what, "see `nvidia-smi nvlink -e`, and reseat the GPU").kind(kind)
    };
    gpu.nvlink_errors.into_iter().flat_map(move |errors| {
        [
            fault("errors", "has many NVLink errors")
                .evidence("CRC errors and replays")
                .if_rising(errors.corrected, CORRECTED),
            fault("recoveries", "has had to retrain its NVLink links")
                .evidence("recoveries")
                .if_rising(errors.recoveries, RECOVERIES),
        ]
    })
}

fn links(name: &str, gpu: &NvmlGpu, hardware: &HardwareView) -> Option<Fault> {
    let (had, active) = (hardware.baseline_of(gpu)?.nvlinks?, active_nvlinks(gpu));
    let what = format!("has {active} NVLink links active instead of {had}");
    // MIG turns NVLink off.
    (active < had && mig_layout(gpu) == "off")
        .then(|| Fault::new(Check::Nvlink, name, &what, &format!("{RESET_GPU}; {ACCEPT}")).kind("links"))
}
