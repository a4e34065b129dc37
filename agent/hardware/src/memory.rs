//! Main memory, and the part of it that really belongs to GPUs.
//!
//! Not through `sysinfo`, which reads only the running machine's `/proc/meminfo`: it takes no other root,
//! and knows no NUMA nodes.

use serde::{Deserialize, Serialize};

use crate::gpu::procfs::ProcGpu;
use crate::numa::{NumaNode, mem_total_kib};
use crate::sysfs::Dir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    /// The kernel's `MemTotal`; 0 if unknown.
    #[serde(rename = "totalMiB")]
    pub total_mib: u64,
    /// The total without GPU memory that shows as NUMA nodes.
    #[serde(rename = "hostMiB")]
    pub host_mib: u64,
    pub gpu_numa_nodes: Vec<u32>,
}

pub(crate) fn read(root: &Dir, nodes: &[NumaNode], nvidia: &[ProcGpu], warnings: &mut Vec<String>) -> Memory {
    let total = root.text("proc/meminfo").and_then(|text| mem_total_kib(&text)).unwrap_or_else(|| {
        warnings.push("/proc/meminfo gives no MemTotal; memory is the sum of the NUMA nodes".into());
        sum_kib(nodes.iter())
    });
    let claimed = |node: &NumaNode| nvidia.iter().any(|gpu| gpu.memory_node == Some(node.id));
    let on_gpus = || nodes.iter().filter(|node| node.cpus.is_empty() && claimed(node));
    Memory {
        total_mib: total / 1024,
        host_mib: total.saturating_sub(sum_kib(on_gpus())) / 1024,
        gpu_numa_nodes: on_gpus().map(|node| node.id).collect(),
    }
}

fn sum_kib<'a>(nodes: impl Iterator<Item = &'a NumaNode>) -> u64 {
    nodes.filter_map(|node| node.memory_kib).fold(0, u64::saturating_add)
}
