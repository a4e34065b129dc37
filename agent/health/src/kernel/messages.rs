//! Tells the messages of sick hardware from all others.

use sna_hardware::pci::PciAddress;
use sna_plan::health::{Check, Fault};

use super::xid;
use crate::judge::gpu_name;

const REPLACE_DIMM: &str = "find the DIMM in `dmesg` or the BMC's log and replace it";

pub fn off_the_bus(gpu: &str) -> Fault {
    Fault::new(Check::Gpu, gpu, "has fallen off the bus", "check its power and seating")
        .kind("bus")
        .latching()
        .repairable()
}

pub fn memory_controller_fault(number: u32) -> Fault {
    Fault::new(
        Check::Memory,
        &format!("memory controller mc{number}"),
        "had an uncorrected error",
        REPLACE_DIMM,
    )
}

fn memory_fault() -> Fault {
    Fault::new(Check::Memory, "memory", "had an uncorrected error", REPLACE_DIMM)
}

/// What is remembered between the lines of one message.
#[derive(Debug, Default)]
pub struct Messages {
    /// The GPU that NVIDIA's driver has begun to speak of, and how many more of its lines may be about it.
    subject: Option<(PciAddress, u8)>,
    /// The APEI event that is being printed, if it is an uncorrected one.
    uncorrected_event: Option<u32>,
}

impl Messages {
    pub fn fault(&mut self, text: &str) -> Option<Fault> {
        if let Some(text) = text.strip_prefix("NVRM: ") {
            self.nvidia(text)
        } else if let Some(text) = text.strip_prefix("nvidia-nvswitch") {
            xid::sxid(text.split_once(": ")?.1.strip_prefix("SXid (")?)
        } else if let Some(text) = text.strip_prefix("mlx5_core ") {
            mlx5(text)
        } else if let Some(text) = text.strip_prefix("EDAC MC") {
            let (controller, text) = text.split_once(": ")?;
            let uncorrected = text.split(' ').take(2).any(|word| word == "UE");
            controller.parse().ok().filter(|_| uncorrected).map(memory_controller_fault)
        } else if let Some(text) = text.strip_prefix('{') {
            self.apei(text)
        } else {
            machine_check(text)
        }
    }

    fn nvidia(&mut self, text: &str) -> Option<Fault> {
        if let Some(text) = text.strip_prefix("Xid (") {
            return xid::xid(text);
        }
        if let Some(text) = text.strip_prefix("The NVIDIA GPU ") {
            // `/dev/kmsg` gives the whole message as one record, with its newlines escaped.
            let address = text.split([' ', '\\']).next()?.parse().ok()?;
            if text.contains("fallen off the bus") {
                return Some(off_the_bus(&gpu_name(address)));
            }
            self.subject = Some((address, 3));
            return None;
        }
        if let Some((address, left)) = self.subject.take() {
            if text.starts_with("fallen off the bus") {
                return Some(off_the_bus(&gpu_name(address)));
            }
            self.subject = left.checked_sub(1).map(|left| (address, left));
        }
        // A job can cause the next two, with its own library or by using up memory. NVML decides.
        if text.starts_with("API mismatch") {
            let what = "refused a client of another version";
            let step = "check that jobs bring no driver library of their own";
            return Some(Fault::new(Check::Gpu, "NVIDIA driver", what, step).kind("client").minor());
        }
        let text = text.strip_prefix("GPU ")?;
        let (address, text) = text.strip_prefix("at ").unwrap_or(text).split_once(' ')?;
        let gpu = gpu_name(address.trim_end_matches(':').parse().ok()?);
        if text.strip_prefix("GPU ").unwrap_or(text).starts_with("has fallen off the bus") {
            return Some(off_the_bus(&gpu));
        }
        (text.starts_with("RmInitAdapter failed") || text.starts_with("rm_init_adapter failed")).then(|| {
            Fault::new(Check::Gpu, &gpu, "failed to initialise", "run `nvidia-smi`").kind("init").minor()
        })
    }

    fn apei(&mut self, text: &str) -> Option<Fault> {
        let (event, text) = text.split_once("}[Hardware Error]:")?;
        let (event, text) = (event.parse().ok()?, text.trim_start());
        if let Some(severity) = text.strip_prefix("event severity: ") {
            self.uncorrected_event = matches!(severity, "recoverable" | "fatal").then_some(event);
        }
        let section =
            text.strip_prefix("section_type: ").filter(|_| self.uncorrected_event == Some(event))?;
        Some(if section.starts_with("memory error") {
            memory_fault()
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
        return ["recovery action", "Sending SIGBUS", "Killing"]
            .iter()
            .any(|start| text.starts_with(start))
            .then(memory_fault);
    }
    let text = text.strip_prefix("mce: ")?;
    if text.starts_with("Uncorrected hardware memory error") {
        return Some(memory_fault());
    }
    // A corrected one reads "Machine Check:".
    let (_cpu, text) = text.strip_prefix("[Hardware Error]: CPU ")?.split_once(": ")?;
    text.starts_with("Machine Check Exception")
        .then(|| Fault::new(Check::Memory, "a CPU", "raised a machine check exception", "see the BMC's log"))
}

fn mlx5(text: &str) -> Option<Fault> {
    let (address, text) = text.split_once(' ')?;
    let address: PciAddress = address.trim_end_matches(':').parse().ok()?;
    let fault =
        |kind, what, step| Fault::new(Check::Nic, &format!("adapter {address}"), what, step).kind(kind);
    let said = text.split_once("): ").map_or(text, |(_, said)| said);
    if said.starts_with("device's health compromised")
        || (said.starts_with("Fatal error ") && said.ends_with(" detected"))
        || said.ends_with("timeout. Will cause a leak of a command resource")
    {
        Some(
            fault("firmware", "had a firmware failure", "reset the adapter or update its firmware")
                .repairable(),
        )
    } else {
        said.starts_with("Detected insufficient power").then(|| {
            fault("power", "reports too little slot power", "check the slot if its links fail").minor()
        })
    }
}
