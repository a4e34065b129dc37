//! Memory errors and machine checks, from EDAC's counters and firmware's records in the kernel log.

use std::time::Duration;

use sna_hardware::counters::DimmErrors;
use sna_plan::health::{Check, Fault, RateLimits};

use crate::check::HealthCheck;
use crate::discovery::{HARDWARE, HardwareView};

/// They end no job, but a DIMM that makes many is likely to fail.
const CORRECTED: RateLimits =
    RateLimits { window: Duration::from_secs(3600), report_at: 100, drain_at: None };

#[derive(Default)]
pub struct MemoryCheck {
    /// The APEI event that is being printed, if it is an uncorrected one, and whether it is fatal.
    uncorrected_event: Option<(u32, bool)>,
}

impl HealthCheck for MemoryCheck {
    fn hardware_faults(&self, HardwareView { found, .. }: &HardwareView) -> Vec<Fault> {
        let uncorrected =
            found.memory_errors.iter().filter(|(_, count)| *count != Some(0)).map(|(controller, count)| {
                let device = format!("memory controller mc{controller}");
                let Some(count) = count else {
                    return Fault::new(
                        Check::Memory,
                        &device,
                        "does not report its errors",
                        "see its ue_count in sysfs",
                    )
                    .minor();
                };
                let dimms =
                    found.dimms.iter().filter(|dimm| dimm.controller == *controller && dimm.uncorrected > 0);
                uncorrected_error(&device)
                    .part(&dimms.map(|dimm| dimm.label.as_str()).collect::<Vec<_>>().join(", "))
                    .evidence(&format!("ue_count is {count}"))
                    .counted(*count)
            });
        uncorrected.chain(found.dimms.iter().map(corrected_errors)).collect()
    }

    /// An APEI event gives its severity on one line, and what it is about on a later one.
    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        let (event, text) = message.strip_prefix('{')?.split_once("}[Hardware Error]:")?;
        let (event, text) = (event.parse().ok()?, text.trim_start());
        if let Some(severity) = text.strip_prefix("event severity: ") {
            self.uncorrected_event =
                matches!(severity, "recoverable" | "fatal").then_some((event, severity == "fatal"));
        }
        let (_, is_fatal) = self.uncorrected_event.filter(|(known, _)| *known == event)?;
        let section = text.strip_prefix("section_type: ").or(text.strip_prefix("section type: "))?;
        Some(if section.starts_with("memory error") {
            uncorrected_error("memory")
        } else if is_fatal {
            let what = format!("logged a fatal hardware error ({section})");
            Fault::new(Check::Memory, "firmware", &what, "see `dmesg` and the BMC's log")
        } else {
            // PCIe errors of this kind are routine on some platforms, and the device's driver speaks up too.
            Fault::new(Check::Memory, "firmware", "logged a recoverable hardware error", "see `dmesg`")
                .minor()
        })
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

fn uncorrected_error(device: &str) -> Fault {
    let step = "find the DIMM in `dmesg` or the BMC's log and replace it";
    Fault::new(Check::Memory, device, "had an uncorrected error", step)
}

fn corrected_errors(dimm: &DimmErrors) -> Fault {
    let (device, step) = (format!("DIMM {}", dimm.label), "replace it at the next maintenance");
    // Labels repeat where firmware gives none.
    let fault = Fault::new(Check::Memory, &device, "has many corrected errors", step).kind(&dimm.place);
    fault.evidence(&format!("the corrected errors of {}", dimm.place)).if_rising(dimm.corrected, CORRECTED)
}
