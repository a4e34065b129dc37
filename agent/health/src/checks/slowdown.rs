//! GPUs that heat or the power brake slows down, or is about to.

use sna_hardware::nvml::Slowdown;
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{HardwareView, gpu_name};

/// In degrees Celsius.
const LEAST_MARGIN: i64 = 3;

#[derive(Default)]
pub struct SlowdownCheck;

impl HealthCheck for SlowdownCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let hot = hardware.found.gpu_readings().filter_map(|(gpu, readings)| {
            let margin = readings.thermal_margin.filter(|margin| *margin <= LEAST_MARGIN)?;
            let what = format!("is within {LEAST_MARGIN} °C of its thermal limit");
            let fault = Fault::new(Check::Slowdown, &gpu_name(gpu.pci_address), &what, "check the cooling");
            Some(fault.kind("margin").minor().evidence(&format!("the margin is {margin} °C")))
        });
        hot.collect()
    }

    fn nvml_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        hardware.nvml_gpus().filter_map(|(name, gpu)| slowdown(&name, gpu.slowdowns.as_deref()?)).collect()
    }
}

/// Load alone causes the power cap and the driver's thermal slowdown, and a clock change can raise
/// the hardware flag for a moment. So it takes that flag and a cause to drain.
fn slowdown(name: &str, reasons: &[Slowdown]) -> Option<Fault> {
    let has = |reason| reasons.contains(&reason);
    let (what, step, hardware_cause) = if has(Slowdown::PowerBrake) {
        ("is slowed by the power brake", "check the power supplies", true)
    } else if has(Slowdown::HardwareThermal) {
        ("is slowed by overheating", "check the cooling", true)
    } else if has(Slowdown::SoftwareThermal) {
        ("is slowed to stay cool", "check the cooling", false)
    } else if has(Slowdown::Hardware) {
        ("is slowed by its hardware", "check power and cooling", false)
    } else {
        return None;
    };
    let fault = Fault::new(Check::Slowdown, name, what, step)
        .evidence(&format!("its clocks are held down by {reasons:?}"));
    Some(fault.serious_if(hardware_cause && has(Slowdown::Hardware)))
}
