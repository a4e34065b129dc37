//! Counts sockets, cores and threads the way hwloc does, since that is what slurmd will report.

mod identity;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::identity::CpuIdentity;
pub use self::identity::CpuVendor;
use crate::numa::{self, NumaNode};
use crate::sysfs::{Dir, cpu_list};

const CPUS: &str = "sys/devices/system/cpu";

/// Counts are totals of the machine's online CPUs, whatever the caller's cpuset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpu {
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
    pub numa_nodes: u32,
    /// How many of `cores` are the small ones of a hybrid CPU.
    pub efficiency_cores: u32,
    pub offline_threads: u32,
    /// Empty if unknown.
    pub model: String,
    pub vendor: Option<CpuVendor>,
    /// Such as `zen4`, `icelake` or `neoverse_v2`.
    pub microarchitecture: Option<String>,
    /// The vector and matrix extensions, as the kernel names them.
    pub instruction_sets: Vec<String>,
}

/// The `topology` directory of each online CPU.
type Online<'a> = BTreeMap<u32, Option<Dir<'a>>>;

/// Also returns the CPUs of each socket, in hwloc's order.
pub(crate) fn read(root: &Dir, nodes: &[NumaNode], warnings: &mut Vec<String>) -> (Cpu, Vec<Vec<u32>>) {
    // The first CPU's entry is enough, and the kernel is slow to produce the others.
    let cpuinfo = root.text_up_to("proc/cpuinfo", 8 << 10).unwrap_or_default();
    let identity = CpuIdentity::parse(&cpuinfo);
    if identity.model.is_empty() {
        warnings.push("/proc/cpuinfo names no CPU model".into());
    }
    let present = root.numbered(CPUS, "cpu");
    let online = online(root, &present);
    if online.is_empty() {
        warnings.push(format!("/{CPUS} shows no online CPU"));
    }

    let cores = group(&online, |topology| {
        let siblings = (topology.cpus("thread_siblings_list", "thread_siblings"))
            .or_else(|| topology.cpus("core_cpus_list", "core_cpus"))?;
        let core_id = |cpu| online.get(cpu)?.as_ref()?.text("core_id");
        let distinct =
            identity.has_compute_units && siblings.first().map(core_id) != siblings.last().map(core_id);
        Some(if distinct { BTreeSet::new() } else { siblings })
    });
    let sockets = group(&online, |topology| {
        (topology.cpus("core_siblings_list", "core_siblings"))
            .or_else(|| topology.cpus("package_cpus_list", "package_cpus"))
    });
    if !cores.unknown.is_empty() || !sockets.unknown.is_empty() {
        warnings.push("some CPUs have no readable topology; the core and socket counts are a guess".into());
    }
    let socket_count = if sockets.unknown.is_empty() {
        sockets.groups.len()
    } else {
        let ids = online.values().flatten().filter_map(|topology| topology.parse("physical_package_id"));
        ids.collect::<BTreeSet<u32>>().len().max(sockets.groups.len()).max(1)
    };

    let offline = present.len().saturating_sub(online.len());
    let intel_all_online = identity.vendor == Some(CpuVendor::Intel) && offline == 0;
    let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
    let cpu = Cpu {
        sockets: count(socket_count),
        cores: count(cores.groups.len() + cores.unknown.len()),
        threads: count(online.len()),
        numa_nodes: if online.is_empty() { 0 } else { count(numa::count(nodes, warnings)) },
        efficiency_cores: count(efficiency_cores(root, &cores.groups, intel_all_online)),
        offline_threads: count(offline),
        model: identity.model,
        vendor: identity.vendor,
        microarchitecture: identity.microarchitecture,
        instruction_sets: identity.instruction_sets,
    };
    (cpu, sockets.groups)
}

fn online<'a>(root: &Dir, present: &[(u32, Dir<'a>)]) -> Online<'a> {
    let listed = root.text(&format!("{CPUS}/online")).and_then(|text| cpu_list(&text));
    let mut online: Online = present
        .iter()
        .filter(|(id, _)| listed.as_ref().is_none_or(|listed| listed.contains(id)))
        .filter(|(_, cpu)| cpu.parse("online") != Some(0))
        .map(|(id, cpu)| (*id, cpu.dir("topology")))
        .collect();
    // Old kernels show that a CPU is offline only by removing its topology.
    if listed.is_none() && online.values().any(Option::is_some) {
        online.retain(|_, topology| topology.is_some());
    }
    online
}

#[derive(Default)]
struct Grouping {
    groups: Vec<Vec<u32>>,
    unknown: Vec<u32>,
}

/// Splits the CPUs by their sibling sets. Ids will not do: they repeat, or are -1, on real machines.
fn group(online: &Online, siblings: impl Fn(&Dir) -> Option<BTreeSet<u32>>) -> Grouping {
    let mut left: BTreeSet<u32> = online.keys().copied().collect();
    let mut grouping = Grouping::default();
    while let Some(cpu) = left.pop_first() {
        match online.get(&cpu).and_then(Option::as_ref).and_then(&siblings) {
            Some(set) => {
                let others = set.into_iter().filter(|other| left.remove(other));
                grouping.groups.push([cpu].into_iter().chain(others).collect());
            }
            None => grouping.unknown.push(cpu),
        }
    }
    grouping
}

fn efficiency_cores(root: &Dir, cores: &[Vec<u32>], intel_all_online: bool) -> usize {
    let leaders = || cores.iter().filter_map(|core| core.first());
    if let Some(atoms) = root.text("sys/devices/cpu_atom/cpus").and_then(|text| cpu_list(&text)) {
        return leaders().filter(|cpu| atoms.contains(cpu)).count();
    }
    // Before that file existed, Intel's small cores stood out by having one thread.
    if intel_all_online {
        let single = cores.iter().filter(|core| core.len() == 1).count();
        return if single < cores.len() { single } else { 0 };
    }
    let Some(cpus) = root.dir(CPUS) else { return 0 };
    let capacities: Vec<u32> =
        leaders().map_while(|cpu| cpus.parse(&format!("cpu{cpu}/cpu_capacity"))).collect();
    // Equal cores differ by a few percent with their top frequency.
    let threshold = capacities.iter().max().map_or(0, |max| max / 4 * 3);
    capacities.iter().filter(|capacity| **capacity < threshold).count()
}
