//! Failures of a network adapter's firmware, from the kernel log.

use sna_hardware::pci::PciAddress;
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;

#[derive(Default)]
pub struct NicCheck;

impl HealthCheck for NicCheck {
    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        let (address, text) = message.strip_prefix("mlx5_core ")?.split_once(' ')?;
        let address: PciAddress = address.trim_end_matches(':').parse().ok()?;
        let fault =
            |kind, what, step| Fault::new(Check::Nic, &format!("adapter {address}"), what, step).kind(kind);
        let said = text.split_once("): ").map_or(text, |(_, said)| said);
        if said.starts_with("device's health compromised")
            || (said.starts_with("Fatal error ") && said.ends_with(" detected"))
            || said.ends_with("timeout. Will cause a leak of a command resource")
        {
            let step = "reset the adapter or update its firmware";
            Some(fault("firmware", "had a firmware failure", step).repairable())
        } else {
            said.starts_with("Detected insufficient power").then(|| {
                fault("power", "reports too little slot power", "check the slot if its links fail").minor()
            })
        }
    }
}
