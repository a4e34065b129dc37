//! NVLink links, and each GPU's registration with the fabric manager.

use sna_hardware::nvml::{FabricState, NvmlGpu};
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, HardwareView, RESET_GPU, active_nvlinks, mig_layout};

#[derive(Default)]
pub struct NvlinkCheck;

impl HealthCheck for NvlinkCheck {
    fn nvml_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let faults =
            hardware.nvml_gpus().flat_map(|(name, gpu)| [fabric(&name, gpu), links(&name, gpu, hardware)]);
        faults.flatten().collect()
    }
}

fn fabric(name: &str, gpu: &NvmlGpu) -> Option<Fault> {
    let what = match &gpu.fabric.as_ref()?.state {
        FabricState::Registered => return None,
        FabricState::Failed(status) if status == "Not Supported" => return None,
        FabricState::NotStarted | FabricState::InProgress => "is waiting for the fabric manager".into(),
        FabricState::Failed(status) => format!("was refused by the fabric manager: {status}"),
    };
    Some(Fault::new(Check::Nvlink, name, &what, "see `systemctl status nvidia-fabricmanager`").kind("fabric"))
}

fn links(name: &str, gpu: &NvmlGpu, hardware: &HardwareView) -> Option<Fault> {
    let (had, active) = (hardware.baseline_of(gpu)?.nvlinks?, active_nvlinks(gpu));
    let what = format!("has {active} NVLink links active instead of {had}");
    // MIG turns NVLink off.
    (active < had && mig_layout(gpu) == "off")
        .then(|| Fault::new(Check::Nvlink, name, &what, &format!("{RESET_GPU}; {ACCEPT}")).kind("links"))
}
