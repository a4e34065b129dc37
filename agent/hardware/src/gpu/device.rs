//! What the inventory says of a GPU.

use serde::{Deserialize, Serialize};

use crate::pci::PciAddress;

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
    /// `None` if it is equally near to several sockets, or the sockets differ.
    pub affinity: Option<GpuAffinity>,
    /// The lanes between it and the processor.
    pub pcie_width: Option<u32>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    /// The version of its VBIOS.
    pub firmware_version: Option<String>,
    /// The N of `/dev/nvidiaN`, which need not follow PCI order.
    pub minor: Option<u32>,
    pub device_files: Vec<String>,
    /// The vendor's driver is bound and the device files exist.
    pub ready: bool,
    /// `None` unless MIG is on.
    pub mig_instances: Option<Vec<MigInstance>>,
    /// An AMD GPU's compute and memory partitioning, such as `CPX/NPS4`.
    pub partitioning: Option<String>,
    /// The device file of each compute partition, if it has several.
    pub partitions: Vec<String>,
    /// The XGMI links to the other AMD GPUs of its hive.
    pub xgmi_links: Option<u32>,
    pub nvlinks: Option<NvLinks>,
    /// The device at the far end of each active NVLink, which is a GPU or a switch.
    pub nvlink_peers: Vec<PciAddress>,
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
#[serde(default, rename_all = "camelCase")]
pub struct GpuAffinity {
    /// Counted from 0, as Slurm does.
    pub socket: u32,
    /// How many NUMA nodes the host has, if the GPU is near only one of several in its socket.
    pub sub_numa_nodes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvLinks {
    pub active: usize,
    pub total: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[strum(to_string = "NVIDIA")]
    Nvidia,
    #[strum(to_string = "AMD")]
    Amd,
    Intel,
    #[default]
    #[strum(to_string = "Unknown")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum NotOffered {
    /// A BMC's or hypervisor's console, or a card too old for compute.
    #[strum(to_string = "display only")]
    DisplayOnly,
    #[strum(to_string = "integrated")]
    Integrated,
    #[strum(to_string = "set aside for a virtual machine")]
    Passthrough,
    /// A slice of a GPU that is listed itself.
    #[strum(to_string = "virtual function")]
    VirtualFunction,
    /// Named in the NVIDIA driver's `NVreg_ExcludedGpus`.
    #[strum(to_string = "excluded by the driver")]
    Excluded,
    #[strum(to_string = "named in node.exclude_gpus")]
    LeftOut,
}

impl Vendor {
    pub(super) fn drivers(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &["nvidia"],
            Self::Amd => &["amdgpu"],
            Self::Intel => &["i915", "xe"],
            Self::Other => &[],
        }
    }
}

pub(super) fn unnamed(vendor: Vendor, pci_id: Option<&str>) -> String {
    format!("{vendor} GPU {}", pci_id.unwrap_or_default()).trim_end().to_owned()
}

pub(crate) fn set_aside(gpu: Gpu, reason: NotOffered) -> OtherGpu {
    let Gpu { vendor, pci_address, pci_id, driver, .. } = gpu;
    OtherGpu { vendor, pci_address, pci_id, driver, reason }
}
