//! The hardware that a host should have: by declaration, or else by what it had.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The least hardware that a host must have. What is left out, and every RDMA port, is compared with what
/// the host had when it joined.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expect {
    /// Physical GPUs.
    #[schemars(range(max = 4096))]
    pub gpus: Option<u32>,
    /// Online hardware threads.
    #[schemars(range(max = 65_536))]
    pub cpus: Option<u32>,
    /// Installed memory. The kernel may keep 3% and 512 MiB of it.
    #[serde(rename = "memoryMiB")]
    #[schemars(range(max = 1_000_000_000))]
    pub memory_mib: Option<u64>,
    /// Active RDMA ports. If the host has that many ports of one fabric, only those count.
    #[schemars(range(max = 4096))]
    pub rdma_ports: Option<u32>,
    /// The rate in Gb/s that a port needs to count toward rdmaPorts, which then defaults to 1.
    #[schemars(range(max = 1_000_000))]
    pub rdma_gbps: Option<u32>,
}

/// The hardware that the host had when it joined, or when a change was last accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// Online CPU cores; 0 if unknown.
    #[serde(default)]
    pub cores: u32,
    /// Main memory; 0 if unknown.
    #[serde(default, rename = "memoryMiB")]
    pub memory_mib: u64,
    /// The GPUs meant for jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub gpus: Vec<BaselineGpu>,
    /// The rate in Gb/s of each active RDMA port, by adapter and port number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub rdma: BTreeMap<String, u32>,
    /// The Ethernet interfaces that were up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 64)))]
    pub links: Vec<String>,
    /// What each port in `rdma` is, whatever it comes to be called. It stays on the host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub ports: Vec<BaselinePort>,
    /// The PCIe links that the GPUs, network adapters and NVMe drives have had at their best.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 12))]
    pub pcie: Vec<BaselineLink>,
    /// NVIDIA's module for GPUDirect RDMA has been loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peermem: bool,
}

/// One RDMA port of the baseline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BaselinePort {
    /// Its adapter and port number.
    pub name: String,
    /// Such as InfiniBand or Ethernet.
    pub fabric: String,
    /// Its adapter's node GUID, if it has one.
    pub guid: String,
}

/// One PCIe link of the baseline. It is the narrowest and slowest on the way to the device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BaselineLink {
    /// The device's PCI address. Without it, this is the least that any device of that id has had.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(skip)]
    pub pci: String,
    /// Its vendor and device, such as 10de:2330.
    #[schemars(length(max = 9))]
    pub id: String,
    /// Lanes.
    pub width: u32,
    /// Megatransfers a second.
    pub speed: u32,
}

impl Baseline {
    /// The most entries in each list, and the most characters in each name.
    pub const LIMIT: usize = 64;

    /// For the member, whose status has to stay small: one link for each model of device, and no GUIDs.
    pub(super) fn condensed(&self) -> Self {
        let mut models = BTreeMap::<&str, BaselineLink>::new();
        for link in &self.pcie {
            let least =
                models.entry(&link.id).or_insert_with(|| BaselineLink { pci: String::new(), ..link.clone() });
            (least.width, least.speed) = (least.width.min(link.width), least.speed.min(link.speed));
        }
        Self { pcie: models.into_values().take(12).collect(), ports: Vec::new(), ..self.clone() }
    }
}

/// One GPU of the baseline.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BaselineGpu {
    /// Its PCI address.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub pci: String,
    /// The most NVLink or XGMI links seen active.
    pub nvlinks: Option<u32>,
    /// Its MIG instances, such as 7x1g.10gb, or off. Absent until the driver has said.
    #[schemars(length(max = 64))]
    pub mig: Option<String>,
    /// An AMD GPU's compute and memory partitioning, such as SPX/NPS1.
    #[schemars(length(max = 16))]
    pub partitioning: Option<String>,
}

/// How far memory may fall below the baseline: more than a new kernel takes, less than one DIMM of 48.
pub fn memory_tolerance_mib(baseline_mib: u64) -> u64 {
    (baseline_mib / 100).max(128)
}
