//! NVIDIA's error codes for GPUs, from the kernel log.

use sna_hardware::pci::PciAddress;
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{HARDWARE, RESET_GPU, gpu_name};

const WATCH: &str = "look it up in NVIDIA's Xid catalogue if it recurs";

#[derive(Default)]
pub struct XidCheck;

impl HealthCheck for XidCheck {
    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        let (address, code, detail) = split(message.strip_prefix("NVRM: Xid (")?)?;
        // A job's name comes before the driver's words, so only the last of these can be trusted.
        let fatal = || detail.rsplit(' ').find(|word| matches!(*word, "Fatal" | "Nonfatal")) == Some("Fatal");
        let (meaning, step) = match code {
            13 | 31 | 43 | 45 => ("usually a job's own fault", None),
            46 => ("timeout", Some(RESET_GPU)),
            48 => ("double-bit ECC error", Some(RESET_GPU)),
            62 => ("microcontroller halted", Some(RESET_GPU)),
            63 => ("memory marked for remapping", None),
            64 => ("memory remapping failed", Some("replace the GPU")),
            74 => ("NVLink error", Some(RESET_GPU)),
            79 => ("fallen off the bus", Some("check its power and seating")),
            94 => ("contained memory error", None),
            95 => ("uncontained memory error", Some(RESET_GPU)),
            109 => ("context switch timeout", None),
            119 | 120 => ("GSP firmware error", Some(RESET_GPU)),
            140 => ("unrecovered ECC error", Some(RESET_GPU)),
            143 => ("initialisation failed", Some(RESET_GPU)),
            110 | 136 | 155 | 156 | 158 => ("needs a reset", Some(RESET_GPU)),
            144..=150 if fatal() => ("fatal NVLink error", Some(RESET_GPU)),
            144..=150 => ("non-fatal NVLink error", None),
            154 => match detail.rsplit_once(" to 0x").and_then(|(_, action)| action.split(' ').next()) {
                Some("0") => return None,
                Some("2") => ("the driver asks for a reboot", Some("see `dmesg` for the cause")),
                _ => ("the driver asks for a reset", Some(RESET_GPU)),
            },
            _ => ("", None),
        };
        let what = format!("logged Xid {code}{}{meaning}", if meaning.is_empty() { "" } else { ": " });
        let fault = Fault::new(Check::Xid, &gpu_name(address), &what, step.unwrap_or(WATCH));
        let repairable = step == Some(RESET_GPU) || matches!(code, 79 | 154);
        Some(Fault { code: Some(code), ..fault.serious_if(step.is_some()).repairable_if(repairable) })
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

/// The device, the code and the rest, from what follows `Xid (` or `SXid (`.
pub fn split(text: &str) -> Option<(PciAddress, u32, &str)> {
    let (address, rest) = text.split_once("): ")?;
    // With MIG, the instance follows the address.
    let address = address.strip_prefix("PCI:").unwrap_or(address).split(' ').next()?;
    let address = address.parse().or_else(|_| format!("{address}.0").parse()).ok()?;
    let (code, detail) = rest.split_once(',').unwrap_or((rest, ""));
    Some((address, code.trim().parse().ok()?, detail))
}
