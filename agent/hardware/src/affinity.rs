//! Which CPUs are near each GPU, in the terms that Slurm accepts.

use std::collections::BTreeSet;

use crate::cpu::Cpu;
use crate::gpu::{Gpu, GpuAffinity};
use crate::numa::NumaNode;
use crate::sysfs::Dir;

/// `sockets` has the online CPUs of each. Slurm numbers cores as if all sockets were alike, so nothing
/// is set where they are not.
pub(crate) fn set(root: &Dir, gpus: &mut [Gpu], cpu: &Cpu, sockets: &[Vec<u32>], nodes: &[NumaNode]) {
    let online: BTreeSet<u32> = sockets.iter().flatten().copied().collect();
    let splits_evenly = |sizes: Vec<usize>| {
        let count = u32::try_from(sizes.len()).ok().filter(|count| cpu.cores.is_multiple_of(*count))?;
        sizes.iter().all(|size| size * sizes.len() == cpu.threads as usize).then_some(count)
    };
    let is_even = splits_evenly(sockets.iter().map(Vec::len).collect()).is_some();
    if !is_even || cpu.efficiency_cores > 0 || !cpu.threads.is_multiple_of(cpu.cores) {
        return;
    }
    let nodes: Vec<_> =
        nodes.iter().map(|node| &node.cpus & &online).filter(|cpus| !cpus.is_empty()).collect();
    let sub_numa_nodes =
        splits_evenly(nodes.iter().map(BTreeSet::len).collect()).filter(|count| *count > cpu.sockets);
    let affinity = |gpu: &Gpu| {
        let function = root.dir(&format!("sys/bus/pci/devices/{}", gpu.pci_address))?;
        let near = &function.cpus("local_cpulist", "local_cpus")? & &online;
        let holds_all = |socket: &Vec<u32>| !near.is_empty() && near.iter().all(|cpu| socket.contains(cpu));
        let (_, socket) = sockets.iter().zip(0..).find(|(socket, _)| holds_all(socket))?;
        Some(GpuAffinity { socket, sub_numa_nodes: sub_numa_nodes.filter(|_| nodes.contains(&near)) })
    };
    gpus.iter_mut().for_each(|gpu| gpu.affinity = affinity(gpu));
}
