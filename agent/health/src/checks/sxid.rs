//! NVIDIA's error codes for NVSwitches, from the kernel log.

use sna_plan::health::{Check, Fault};

use super::xid::split;
use crate::check::HealthCheck;
use crate::discovery::HARDWARE;

#[derive(Default)]
pub struct SxidCheck;

impl HealthCheck for SxidCheck {
    /// Of an event's lines, only the one that gives its severity counts.
    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        let (_, text) = message.strip_prefix("nvidia-nvswitch")?.split_once(": ")?;
        let (address, code, detail) = split(text.strip_prefix("SXid (")?)?;
        let (severity, step) = match detail.split(',').next()?.trim() {
            "Fatal" => ("fatal", "reset the GPUs and switches"),
            "Non-fatal" => ("non-fatal", "look it up in NVIDIA's fabric manager guide if it recurs"),
            _ => return None,
        };
        let what = format!("logged {severity} SXid {code}");
        let fault = Fault::new(Check::Sxid, &format!("NVSwitch {address}"), &what, step);
        Some(Fault { code: Some(code), ..fault.serious_if(severity == "fatal").repairable() })
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}
