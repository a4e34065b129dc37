//! Uncorrected memory errors and machine checks, from EDAC's counters and the kernel log.

use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{HARDWARE, HardwareView};

#[derive(Default)]
pub struct MemoryCheck {
    /// The APEI event that is being printed, if it is an uncorrected one.
    uncorrected_event: Option<u32>,
}

impl HealthCheck for MemoryCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let errors = hardware.found.memory_errors.iter().filter(|(_, count)| *count > 0);
        errors.map(|(controller, count)| controller_fault(*controller).counted(*count)).collect()
    }

    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        if let Some(text) = message.strip_prefix("EDAC MC") {
            let (controller, text) = text.split_once(": ")?;
            let uncorrected = text.split(' ').take(2).any(|word| word == "UE");
            controller.parse().ok().filter(|_| uncorrected).map(controller_fault)
        } else if let Some(text) = message.strip_prefix('{') {
            self.apei(text)
        } else {
            machine_check(message)
        }
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

impl MemoryCheck {
    fn apei(&mut self, text: &str) -> Option<Fault> {
        let (event, text) = text.split_once("}[Hardware Error]:")?;
        let (event, text) = (event.parse().ok()?, text.trim_start());
        if let Some(severity) = text.strip_prefix("event severity: ") {
            self.uncorrected_event = matches!(severity, "recoverable" | "fatal").then_some(event);
        }
        let section =
            text.strip_prefix("section_type: ").filter(|_| self.uncorrected_event == Some(event))?;
        Some(if section.starts_with("memory error") {
            uncorrected_error("memory")
        } else {
            // PCIe errors of this kind are routine on some platforms, and the device's driver speaks up too.
            Fault::new(Check::Memory, "firmware", "logged a recoverable hardware error", "see `dmesg`")
                .minor()
        })
    }
}

fn machine_check(text: &str) -> Option<Fault> {
    if let Some(text) = text.strip_prefix("Memory failure: ") {
        let (_page, text) = text.split_once(": ")?;
        let starts = ["recovery action", "Sending SIGBUS", "Killing"];
        return starts.iter().any(|start| text.starts_with(start)).then(|| uncorrected_error("memory"));
    }
    let text = text.strip_prefix("mce: ")?;
    if text.starts_with("Uncorrected hardware memory error") {
        return Some(uncorrected_error("memory"));
    }
    // A corrected one reads "Machine Check:".
    let (_cpu, text) = text.strip_prefix("[Hardware Error]: CPU ")?.split_once(": ")?;
    text.starts_with("Machine Check Exception")
        .then(|| Fault::new(Check::Memory, "a CPU", "raised a machine check exception", "see the BMC's log"))
}

fn uncorrected_error(device: &str) -> Fault {
    let step = "find the DIMM in `dmesg` or the BMC's log and replace it";
    Fault::new(Check::Memory, device, "had an uncorrected error", step)
}

fn controller_fault(number: u32) -> Fault {
    uncorrected_error(&format!("memory controller mc{number}"))
}
