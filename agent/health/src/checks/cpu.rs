//! Processors that heat slows down.

use sna_plan::health::{Check, Fault, RateLimits};

use crate::check::HealthCheck;
use crate::discovery::HardwareView;

/// Turbo touches the limit now and then.
const EVENTS: RateLimits = RateLimits::in_ten_minutes(100, None);
/// A twentieth of the time, and half of it.
const MILLISECONDS: RateLimits = RateLimits::in_ten_minutes(30_000, Some(300_000));

#[derive(Default)]
pub struct CpuCheck;

impl HealthCheck for CpuCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let faults = hardware.found.throttling.iter().map(|seen| {
            let device =
                seen.package.map_or(format!("CPU {}", seen.cpu), |package| format!("CPU package {package}"));
            let fault = Fault::new(Check::Cpu, &device, "is slowed by heat", "check the cooling");
            match seen.milliseconds {
                Some(time) => fault.evidence("package_throttle_total_time_ms").if_rising(time, MILLISECONDS),
                None => fault.evidence("package_throttle_count").if_rising(seen.events, EVENTS),
            }
        });
        faults.collect()
    }
}
