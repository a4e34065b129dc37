//! Error counters, which change too often to be part of the inventory.

use crate::sysfs::Dir;

/// Uncorrected errors since boot, by EDAC memory controller. `None` where the file holds no count.
pub fn uncorrected_memory_errors(root: &Dir) -> Vec<(u32, Option<u64>)> {
    let count = |(number, dir): (u32, Dir)| {
        let unplaced: u64 = dir.parse("ue_noinfo_count").unwrap_or(0);
        // Whether the total includes the errors of no known DIMM depends on the kernel.
        dir.exists("ue_count").then(|| (number, dir.parse("ue_count").map(|count| unplaced.max(count))))
    };
    root.numbered("sys/devices/system/edac/mc", "mc").into_iter().filter_map(count).collect()
}

#[derive(Clone, Debug)]
pub struct DimmErrors {
    pub controller: u32,
    /// Its name in sysfs, such as `mc0/dimm3`.
    pub place: String,
    /// As printed on the board, if firmware or `ras-mc-ctl` has told the kernel.
    pub label: String,
    pub corrected: u64,
    pub uncorrected: u64,
}

pub fn dimm_errors(root: &Dir) -> Vec<DimmErrors> {
    let mut dimms = Vec::new();
    for (controller, mc) in root.numbered("sys/devices/system/edac/mc", "mc") {
        let read = |dir: &Dir, prefix: &str, label: &str| {
            let count = |kind| dir.parse(&format!("{prefix}_{kind}_count"));
            let corrected = count("ce")?;
            let channel = if prefix == "dimm" { String::new() } else { format!("/{prefix}") };
            let place = format!("mc{controller}/{}{channel}", dir.name());
            let label = dir.text(label).unwrap_or_else(|| place.clone());
            Some(DimmErrors { controller, place, label, corrected, uncorrected: count("ue").unwrap_or(0) })
        };
        let children = mc.children(".");
        let named = |prefix: &'static str| children.iter().filter(move |(name, _)| name.starts_with(prefix));
        let before = dimms.len();
        dimms.extend(
            named("dimm").chain(named("rank")).filter_map(|(_, dir)| read(dir, "dimm", "dimm_label")),
        );
        // The older layout shows the same counts again.
        for (_, row) in named("csrow").take(if dimms.len() == before { usize::MAX } else { 0 }) {
            dimms.extend(
                (0..16).filter_map(|at| read(row, &format!("ch{at}"), &format!("ch{at}_dimm_label"))),
            );
        }
    }
    dimms
}

/// Since boot. Only Intel's processors tell.
#[derive(Clone, Copy, Debug)]
pub struct Throttling {
    /// The package's first CPU.
    pub cpu: u32,
    pub package: Option<u32>,
    pub events: u64,
    pub milliseconds: Option<u64>,
}

/// How often heat has slowed each processor package.
pub fn throttling(root: &Dir) -> Vec<Throttling> {
    let Some(cpus) = root.dir("sys/devices/system/cpu") else { return Vec::new() };
    let (mut left, mut packages) = (cpus.cpus("online", "online").unwrap_or_default(), Vec::new());
    while let Some(cpu) = left.pop_first()
        && let Some(dir) = cpus.dir(&format!("cpu{cpu}"))
        && let Some(events) = dir.parse("thermal_throttle/package_throttle_count")
    {
        let siblings = dir.cpus("topology/core_siblings_list", "topology/core_siblings").unwrap_or_default();
        left.retain(|other| !siblings.contains(other));
        let milliseconds = dir.parse("thermal_throttle/package_throttle_total_time_ms");
        packages.push(Throttling {
            cpu,
            package: dir.parse("topology/physical_package_id"),
            events,
            milliseconds,
        });
    }
    packages
}

/// Those of the `files` that an RDMA port has, such as `counters/symbol_error`.
pub fn rdma_counters<'f>(root: &Dir, adapter: &str, port: u32, files: &[&'f str]) -> Vec<(&'f str, u64)> {
    let Some(port) = root.dir(&format!("sys/class/infiniband/{adapter}/ports/{port}")) else {
        return Vec::new();
    };
    files.iter().filter_map(|file| Some((*file, port.parse(file)?))).collect()
}

/// How often an RDMA port's link has gone down. It may stop at 255.
pub fn rdma_link_downs(root: &Dir, adapter: &str, port: u32) -> Option<u64> {
    root.parse(&format!("sys/class/infiniband/{adapter}/ports/{port}/counters/link_downed"))
}

pub fn carrier_downs(root: &Dir, interface: &str) -> Option<u64> {
    root.parse(&format!("sys/class/net/{interface}/carrier_down_count"))
}
