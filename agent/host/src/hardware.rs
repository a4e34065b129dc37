//! Hardware discovery, with NVML in a child of our own binary.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use sna_api::member::HardwareSummary;
use sna_hardware::{Inventory, NvmlSource};
use sna_plan::fleet::HostTraits;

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
    let models: BTreeSet<&String> = inventory.gpus.iter().map(|gpu| &gpu.model).collect();
    let serials = inventory.gpus.iter().filter_map(|gpu| gpu.serial.as_ref());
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
        serial: sna_plan::one_line(inventory.platform.serial.as_deref().unwrap_or_default(), 64),
        gpu_serials: serials.take(16).map(|serial| sna_plan::one_line(serial, 32)).collect(),
        traits: traits(inventory),
    }
}

pub fn traits(Inventory { platform, gpus, rdma, .. }: &Inventory) -> HostTraits {
    fn distinct(values: impl IntoIterator<Item = Option<String>>) -> String {
        let values: BTreeSet<_> = values.into_iter().flatten().collect();
        sna_plan::one_line(&Vec::from_iter(values).join(HostTraits::SEPARATOR), HostTraits::MAX_CHARS)
    }
    let lanes = |width: Option<u32>| width.map(|width| format!("x{width}"));
    let adapters = || rdma.iter().filter(|adapter| adapter.physical_function.is_none());
    HostTraits {
        model: distinct([platform.model.clone()]),
        bios: distinct([platform.bios.clone()]),
        os: distinct([platform.os.clone()]),
        kernel: distinct([platform.kernel.clone()]),
        gpu_driver: distinct(gpus.iter().map(|gpu| gpu.driver_version.clone())),
        gpu_firmware: distinct(gpus.iter().map(|gpu| gpu.firmware_version.clone())),
        gpu_link_width: distinct(gpus.iter().map(|gpu| lanes(gpu.pcie_width))),
        rdma_firmware: distinct(adapters().map(|adapter| adapter.firmware_version.clone())),
        rdma_link_width: distinct(adapters().map(|adapter| lanes(adapter.pcie_width))),
        memory_speed: distinct([platform.memory_speed.map(|speed| format!("{speed} MT/s"))]),
    }
}
