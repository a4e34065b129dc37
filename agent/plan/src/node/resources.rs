//! The memory, cores and GPUs that a node registers with.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SlurmNode;

/// The part of a Slurm record that only its re-creation can change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Resources {
    /// Slurm's RealMemory.
    #[serde(rename = "realMemoryMiB")]
    pub real_memory_mib: u64,
    /// Slurm's CoreSpecCount.
    pub reserved_cores: u32,
    /// Slurm's TmpDisk.
    #[serde(rename = "tmpDiskMiB")]
    pub tmp_disk_mib: u64,
    /// GPU counts by Slurm type; the key `any` stands for no type.
    pub gpus: BTreeMap<String, u32>,
    /// The shards or MPS units of all the GPUs, under the key `shard` or `mps`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 2))]
    pub shared_gpus: BTreeMap<String, u32>,
    /// Set if each NUMA node is registered as a socket. Otherwise slurmd counts the CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_layout: Option<CpuLayout>,
    /// The host's part of gres.conf has Flags, Cores and Links.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpu_details: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CpuLayout {
    /// Slurm's Sockets.
    pub sockets: u32,
    /// Slurm's CoresPerSocket.
    pub cores_per_socket: u32,
    /// Slurm's ThreadsPerCore.
    pub threads_per_core: u32,
}

impl Resources {
    pub const MEMORY_STEP_MIB: u64 = 64;

    pub(super) fn gpu_count(&self) -> u32 {
        self.gpus.values().copied().fold(0, u32::saturating_add)
    }

    /// Whether a record made with `declared` can stand for these. Memory moves a little with each
    /// kernel, which is not worth a new record, and neither are the GPUs' details.
    pub(super) fn fit(&self, declared: &Self, record: Option<&SlurmNode>) -> bool {
        let recorded_mib = record.map_or(declared.real_memory_mib, |it| it.attributes.real_memory_mib);
        self.real_memory_mib.abs_diff(recorded_mib) <= Self::MEMORY_STEP_MIB.max(recorded_mib / 1000)
            && *self
                == Self {
                    real_memory_mib: self.real_memory_mib,
                    gpu_details: self.gpu_details,
                    ..declared.clone()
                }
    }

    pub(super) fn has_gpus_of(&self, other: &Self) -> bool {
        (&self.gpus, &self.shared_gpus, self.cpu_layout)
            == (&other.gpus, &other.shared_gpus, other.cpu_layout)
    }
}

/// What a record's resources were worked out from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceBasis {
    pub cores: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    #[serde(rename = "reservedMiB")]
    pub reserved_mib: u64,
}
