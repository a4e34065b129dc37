//! The hardware that a host should have: by declaration, or else by what it had.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The least hardware that a host must have. What is left out is compared with what the host had
/// when it joined.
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
    /// Active RDMA ports.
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
}

impl Baseline {
    /// The most entries in each list, and the most characters in each name.
    pub const LIMIT: usize = 64;
}

/// One GPU of the baseline.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BaselineGpu {
    /// Its PCI address.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub pci: String,
    /// The most NVLink links seen active.
    pub nvlinks: Option<u32>,
    /// Its MIG instances, such as 7x1g.10gb, or off. Absent until the driver has said.
    #[schemars(length(max = 64))]
    pub mig: Option<String>,
}

/// How far memory may fall below the baseline: more than a new kernel takes, less than one DIMM of 48.
pub fn memory_tolerance_mib(baseline_mib: u64) -> u64 {
    (baseline_mib / 100).max(128)
}
