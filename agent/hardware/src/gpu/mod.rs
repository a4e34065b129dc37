//! GPUs. PCI says which exist, so a broken driver never lowers the count; drivers add the detail.

mod mig;
mod models;
mod nvidia;
pub(crate) mod procfs;

use serde::{Deserialize, Serialize};

use self::procfs::ProcGpu;
use crate::{
    nvml::NvmlReport,
    pci::{self, PciAddress},
    sysfs::Dir,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gpu {
    pub vendor: Vendor,
    pub model: String,
    /// Such as `h100` or `mi300x`.
    pub family: Option<String>,
    /// The Slurm GRES type of the whole GPU.
    pub gres_type: Option<String>,
    pub pci_address: PciAddress,
    /// Vendor and device, such as `10de:2330`.
    pub pci_id: Option<String>,
    pub numa_node: Option<u32>,
    pub uuid: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    /// The N of `/dev/nvidiaN`, which need not follow PCI order.
    pub minor: Option<u32>,
    pub device_files: Vec<String>,
    /// The vendor's driver is bound and the device files exist.
    pub ready: bool,
    /// `None` unless MIG is on.
    pub mig_instances: Option<Vec<MigInstance>>,
    pub nvlinks: Option<NvLinks>,
    /// The cluster UUID and clique id of a multi-node NVLink domain, joined by a dot.
    pub fabric_clique: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MigInstance {
    /// Such as `1g.10gb`.
    pub profile: Option<String>,
    pub uuid: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub device_files: Vec<String>,
    pub ready: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvLinks {
    pub active: usize,
    pub total: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    #[default]
    Other,
}

/// A display chip or GPU that jobs do not get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OtherGpu {
    pub vendor: Vendor,
    pub pci_address: PciAddress,
    pub pci_id: Option<String>,
    pub driver: Option<String>,
    pub reason: NotOffered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotOffered {
    /// A BMC's or hypervisor's console, or a card too old for compute.
    DisplayOnly,
    Integrated,
    /// Set aside for a virtual machine.
    Passthrough,
    /// A slice of a GPU that is listed itself.
    VirtualFunction,
    /// Named in the NVIDIA driver's `NVreg_ExcludedGpus`.
    Excluded,
}

impl Vendor {
    fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "Intel",
            Self::Other => "Unknown",
        }
    }

    fn drivers(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &["nvidia"],
            Self::Amd => &["amdgpu"],
            Self::Intel => &["i915", "xe"],
            Self::Other => &[],
        }
    }
}

impl Gpu {
    fn has_driver(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| self.vendor.drivers().contains(&driver))
    }
}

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
        let ids = dir.hex("vendor").zip(dir.hex("device"));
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
        let gpu = from_pci(root, vendor, *address, ids, dir);
        match not_offered(&gpu, ids, dir, &functions) {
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
        let problem = match (gpu.has_driver(), gpu.device_files.iter().find(|file| !root.exists(file))) {
            (false, _) => {
                Some(format!("the {} driver is not bound to it", gpu.vendor.drivers().join(" or ")))
            }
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

fn from_pci(root: &Dir, vendor: Vendor, pci_address: PciAddress, ids: Option<(u32, u32)>, dir: &Dir) -> Gpu {
    let pci_id = ids.map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"));
    let known = ids.and_then(|(_, device)| models::by_id(vendor, device));
    let driver = dir.link_name("driver");
    let model = (dir.text("product_name"))
        .or_else(|| known.map(|(name, _)| format!("{} {name}", vendor.name())))
        .unwrap_or_else(|| unnamed(vendor, pci_id.as_deref()));
    let mut device_files = Vec::new();
    if vendor != Vendor::Nvidia {
        let nodes = dir.numbered("drm", "renderD").into_iter();
        device_files.extend(nodes.take(1).map(|(minor, _)| format!("/dev/dri/renderD{minor}")));
    }
    let memory = ["mem_info_vram_total", "lmem_total_bytes"].iter().find_map(|file| dir.parse::<u64>(file));
    Gpu {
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

fn unnamed(vendor: Vendor, pci_id: Option<&str>) -> String {
    format!("{} GPU {}", vendor.name(), pci_id.unwrap_or_default()).trim_end().to_owned()
}

fn not_offered(
    gpu: &Gpu,
    ids: Option<(u32, u32)>,
    dir: &Dir,
    all: &[(PciAddress, Dir)],
) -> Option<NotOffered> {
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
        (Vendor::Amd, _) if matches!(ids, Some((_, 0x4752 | 0x515e))) => Some(NotOffered::DisplayOnly),
        (Vendor::Amd, _) if beside_amd_cpu() => Some(NotOffered::Integrated),
        (Vendor::Intel, _) if (at.domain, at.bus, at.device) == (0, 0, 2) => Some(NotOffered::Integrated),
        _ => None,
    }
}

fn set_aside(gpu: Gpu, reason: NotOffered) -> OtherGpu {
    OtherGpu {
        vendor: gpu.vendor,
        pci_address: gpu.pci_address,
        pci_id: gpu.pci_id,
        driver: gpu.driver,
        reason,
    }
}
