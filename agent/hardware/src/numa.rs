//! The kernel's NUMA nodes.

use std::collections::BTreeSet;

use crate::sysfs::Dir;

pub(crate) struct NumaNode {
    pub id: u32,
    pub cpus: BTreeSet<u32>,
    pub memory_kib: Option<u64>,
}

pub(crate) fn read(root: &Dir) -> Vec<NumaNode> {
    let node = |(id, dir): (u32, Dir)| NumaNode {
        id,
        cpus: dir.cpus("cpulist", "cpumap").unwrap_or_default(),
        memory_kib: dir.text("meminfo").and_then(|text| mem_total_kib(&text)),
    };
    root.numbered("sys/devices/system/node", "node").into_iter().map(node).collect()
}

/// Counts nodes that claim the same CPUs once. A kernel without NUMA has one node.
pub(crate) fn count(nodes: &[NumaNode], warnings: &mut Vec<String>) -> usize {
    let mut seen = BTreeSet::new();
    let count = nodes.iter().filter(|node| node.cpus.is_empty() || seen.insert(&node.cpus)).count();
    if count < nodes.len() {
        warnings.push("several NUMA nodes claim the same CPUs and are counted as one".into());
    }
    count.max(1)
}

/// Reads `/proc/meminfo` or a node's `meminfo`, whose lines start with `Node 0`.
pub(crate) fn mem_total_kib(meminfo: &str) -> Option<u64> {
    meminfo.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()
}
