//! GPUs. PCI says which exist, so a broken driver never lowers the count; drivers add the detail.

mod device;
mod mig;
mod models;
mod nvidia;
pub(crate) mod procfs;

pub(crate) use self::device::set_aside;
use self::device::unnamed;
pub use self::device::{Gpu, GpuAffinity, MigInstance, NotOffered, NvLinks, OtherGpu, Vendor};
use self::procfs::ProcGpu;
use crate::nvml::NvmlReport;
use crate::pci::{self, PciAddress};
use crate::sysfs::Dir;
use crate::{amd, pcie};

/// Everything that is known without NVML.
pub(crate) fn read(
    root: &Dir,
    nvidia_proc: &[ProcGpu],
    warnings: &mut Vec<String>,
) -> (Vec<Gpu>, Vec<OtherGpu>) {
    let functions = pci::by_address(root, "sys/bus/pci/devices");
    if functions.is_empty() {
        warnings.push("/sys/bus/pci/devices shows no device, so GPUs may be missing".into());
    }
    let (mut gpus, mut others) = (Vec::new(), Vec::new());
    let mut unreadable = 0;
    for (address, dir) in &functions {
        let Some(class) = dir.hex("class") else {
            unreadable += 1;
            continue;
        };
        // AMD's MI300 calls itself a processing accelerator rather than a display controller.
        if class >> 16 != 0x03 && !(class >> 8 == 0x1200 && dir.hex("vendor") == Some(0x1002)) {
            continue;
        }
        let vendor = match dir.hex("vendor") {
            Some(0x10de) => Vendor::Nvidia,
            Some(0x1002) => Vendor::Amd,
            Some(0x8086) => Vendor::Intel,
            Some(_) => Vendor::Other,
            None if nvidia_proc.iter().any(|known| known.address == *address) => Vendor::Nvidia,
            None => {
                unreadable += 1;
                continue;
            }
        };
        let gpu = from_pci(root, vendor, *address, dir);
        match not_offered(&gpu, dir, &functions) {
            Some(reason) => others.push(set_aside(gpu, reason)),
            None => gpus.push(gpu),
        }
    }
    if unreadable > 0 {
        warnings.push(format!("PCI functions with no readable class or vendor: {unreadable}"));
    }
    nvidia::add_proc(nvidia_proc, &mut gpus, &mut others, warnings);
    (gpus, others)
}

/// The card that shows the console, if it has no compute driver while a card of another model has. On its
/// own it cannot be told from a GPU whose driver is late.
pub(crate) fn set_console_aside(root: &Dir, gpus: &mut Vec<Gpu>, others: &mut Vec<OtherGpu>) {
    let is_bound =
        |gpu: &Gpu| gpu.driver.as_deref().is_some_and(|driver| gpu.vendor.drivers().contains(&driver));
    let working: Vec<_> = gpus.iter().filter(|gpu| is_bound(gpu)).map(|gpu| gpu.pci_id.clone()).collect();
    let is_console = |gpu: &mut Gpu| {
        let is_odd = !working.is_empty() && !working.contains(&gpu.pci_id) && gpu.family.is_none();
        is_odd && root.parse(&format!("sys/bus/pci/devices/{}/boot_vga", gpu.pci_address)) == Some(1)
    };
    others.extend(gpus.extract_if(.., is_console).map(|gpu| set_aside(gpu, NotOffered::DisplayOnly)));
}

/// Adds NVML's answer, and decides which GPUs a job could use now.
pub(crate) fn complete(
    root: &Dir,
    gpus: &mut Vec<Gpu>,
    report: Option<&NvmlReport>,
    warnings: &mut Vec<String>,
) {
    if let Some(report) = report {
        nvidia::add_nvml(report, gpus, warnings);
    }
    gpus.sort_by_key(|gpu| gpu.pci_address);
    for gpu in gpus {
        gpu.device_files.extend(gpu.minor.map(|minor| format!("/dev/nvidia{minor}")));
        let drivers = gpu.vendor.drivers();
        let is_bound = gpu.driver.as_deref().is_some_and(|driver| drivers.contains(&driver));
        let problem = match (
            is_bound,
            gpu.device_files.iter().chain(&gpu.partitions).find(|file| !root.exists(file)),
        ) {
            (false, _) => Some(format!("the {} driver is not bound to it", drivers.join(" or "))),
            (true, Some(file)) => Some(format!("{file} does not exist")),
            (true, None) => gpu.device_files.is_empty().then(|| "its driver names no device file".into()),
        };
        gpu.ready = problem.is_none();
        let seen = report.and_then(|report| report.gpu(gpu.pci_address));
        gpu.mig_instances = mig::instances(root, gpu, seen);
        let problem = problem.or_else(|| mig::problem(gpu.mig_instances.as_deref()?));
        warnings.extend(problem.map(|problem| format!("GPU {}: {problem}", gpu.pci_address)));
    }
}

fn from_pci(root: &Dir, vendor: Vendor, pci_address: PciAddress, dir: &Dir) -> Gpu {
    let ids = dir.hex("vendor").zip(dir.hex("device"));
    let pci_id = ids.map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"));
    let known = ids.and_then(|(_, device)| models::by_id(vendor, device));
    let driver = dir.link_name("driver");
    let model = (dir.text("product_name"))
        .or_else(|| known.map(|(name, _)| format!("{vendor} {name}")))
        .unwrap_or_else(|| unnamed(vendor, pci_id.as_deref()));
    let mut device_files = Vec::new();
    if vendor != Vendor::Nvidia {
        let nodes = dir.numbered("drm", "renderD").into_iter();
        device_files.extend(nodes.take(1).map(|(minor, _)| format!("/dev/dri/renderD{minor}")));
    }
    let memory = ["mem_info_vram_total", "lmem_total_bytes"].iter().find_map(|file| dir.parse::<u64>(file));
    let modes = ["current_compute_partition", "current_memory_partition"].map(|file| dir.text(file));
    let is_split = modes[0].as_deref().is_some_and(|mode| mode != "SPX");
    let nodes = if is_split { amd::kfd_nodes(root, pci_address) } else { Vec::new() };
    let modes: Vec<_> = modes.into_iter().flatten().collect();
    Gpu {
        partitioning: (!modes.is_empty()).then(|| sna_plan::one_line(&modes.join("/"), 16)),
        partitions: nodes.iter().map(|node| format!("/dev/dri/renderD{}", node.render_minor)).collect(),
        xgmi_links: amd::xgmi_links(dir),
        pcie_width: pcie::width(pci_address, dir),
        serial: dir.text("serial_number"),
        firmware_version: dir.text("vbios_version"),
        vendor,
        model,
        family: known.map(|(_, family)| family.to_owned()),
        pci_address,
        pci_id,
        numa_node: pci::numa_node(dir),
        uuid: dir.text("unique_id"),
        memory_mib: memory.map(|bytes| bytes >> 20),
        driver_version: driver.as_ref().and_then(|driver| root.text(&format!("sys/module/{driver}/version"))),
        driver,
        device_files,
        ..Gpu::default()
    }
}

fn not_offered(gpu: &Gpu, dir: &Dir, all: &[(PciAddress, Dir)]) -> Option<NotOffered> {
    let at = gpu.pci_address;
    // An APU's graphics share a slot with the CPU's own USB and security functions.
    let beside_amd_cpu = || {
        let same_slot = |other: &PciAddress| PciAddress { function: at.function, ..*other } == at;
        all.iter().any(|(other, dir)| same_slot(other) && dir.hex("vendor") == Some(0x1022))
    };
    match (gpu.vendor, gpu.driver.as_deref()) {
        (Vendor::Other, _) => Some(NotOffered::DisplayOnly),
        (_, Some(driver)) if driver.contains("vfio") || matches!(driver, "pci-stub" | "pciback") => {
            Some(NotOffered::Passthrough)
        }
        _ if pci::physical_function(dir).is_some() => Some(NotOffered::VirtualFunction),
        // A known compute card is one wherever a hypervisor plugs it in.
        _ if gpu.family.is_some() => None,
        (Vendor::Amd, Some("radeon")) => Some(NotOffered::DisplayOnly),
        // The Rage XL and ES1000 of older servers' consoles.
        (Vendor::Amd, _) if matches!(dir.hex("device"), Some(0x4752 | 0x515e)) => {
            Some(NotOffered::DisplayOnly)
        }
        (Vendor::Amd, _) if beside_amd_cpu() => Some(NotOffered::Integrated),
        (Vendor::Intel, _) if (at.domain, at.bus, at.device) == (0, 0, 2) => Some(NotOffered::Integrated),
        _ => None,
    }
}
