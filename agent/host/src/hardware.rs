//! Hardware discovery, with NVML in a child of our own binary.

use std::path::Path;
use std::process::Command;

use sna_api::member::HardwareSummary;
use sna_hardware::{Inventory, NvmlSource};

/// The hidden subcommand that prints NVML's report.
pub const NVML_COMMAND: &str = "read-nvml";

pub fn nvml_child() -> Command {
    // Still this version after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg(NVML_COMMAND).env_remove("NOTIFY_SOCKET");
    command
}

/// Blocks. NVML describes the running machine, so it is left out for a copy of another.
pub fn discover(root: &Path, this_machine: bool) -> Inventory {
    let nvml = this_machine.then(|| NvmlSource::Child(nvml_child(), sna_hardware::nvml::DEADLINE));
    sna_hardware::discover(root, nvml.unwrap_or(NvmlSource::Off))
}

pub fn summarize(inventory: &Inventory) -> HardwareSummary {
    let count = |length: usize| u32::try_from(length).unwrap_or(u32::MAX);
    let models: std::collections::BTreeSet<&String> = inventory.gpus.iter().map(|gpu| &gpu.model).collect();
    HardwareSummary {
        cpus: inventory.cpu.threads,
        cores: inventory.cpu.cores,
        sockets: inventory.cpu.sockets,
        cpu_model: sna_plan::one_line(&inventory.cpu.model, 128),
        memory_mib: inventory.memory.host_mib,
        gpus: count(inventory.gpus.len()),
        gpu_models: models.into_iter().take(8).map(|model| sna_plan::one_line(model, 128)).collect(),
        nics: count(inventory.nics.len()),
        rdma: count(inventory.rdma.len()),
    }
}
