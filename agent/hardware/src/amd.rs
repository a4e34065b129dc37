//! What the amdgpu driver says of a GPU's health, and what its compute driver (KFD) says of its use.

use crate::pci::PciAddress;
use crate::pcie;
use crate::sysfs::{Dir, field};

#[derive(Clone, Debug, Default)]
pub struct AmdGpu {
    pub address: PciAddress,
    /// For each block that the driver watches, such as `umc` (memory) or `xgmi_wafl`.
    pub ras: Vec<(String, Option<RasCounts>)>,
    /// Bad pages that jobs could still be given.
    pub unretired_pages: u64,
    pub pcie_replays: Option<u64>,
    /// Degrees Celsius until the nearest sensor reaches the temperature at which the GPU slows down.
    pub thermal_margin: Option<i64>,
    pub busy_percent: Option<u32>,
    pub used_mib: Option<u64>,
    /// Those that hold some of its memory. `None` without KFD.
    pub processes: Option<Vec<u32>>,
}

/// Since the driver was loaded.
#[derive(Clone, Copy, Debug)]
pub struct RasCounts {
    pub uncorrectable: u64,
    pub correctable: u64,
}

/// A GPU as KFD shows it, or one of its partitions.
pub(crate) struct KfdNode {
    id: u64,
    pub render_minor: u64,
}

/// `None` while the GPU is powered down.
pub fn read(root: &Dir, address: PciAddress) -> Option<AmdGpu> {
    let dir = root.dir(&format!("sys/bus/pci/devices/{address}")).filter(|dir| !pcie::is_suspended(dir))?;
    let block = |file: String| {
        let text = dir.text(&format!("ras/{file}")).unwrap_or_default();
        let count = |key| field(&text, key)?.parse().ok();
        let counts = count("ue").zip(count("ce"));
        let counts = counts.map(|(uncorrectable, correctable)| RasCounts { uncorrectable, correctable });
        Some((file.strip_suffix("_err_count")?.to_owned(), counts))
    };
    let files = dir.dir("ras").map(|ras| ras.names()).unwrap_or_default();
    // A line ends in R once its page is reserved, in P until the next reset, and in F if that failed.
    let pages = dir.text("ras/gpu_vram_bad_pages").unwrap_or_default();
    Some(AmdGpu {
        address,
        ras: files
            .into_iter()
            .filter(|file| file.ends_with("_err_count"))
            .take(64)
            .filter_map(block)
            .collect(),
        unretired_pages: pages.lines().filter(|line| line.ends_with(": P") || line.ends_with(": F")).count()
            as u64,
        pcie_replays: dir.parse("pcie_replay_count"),
        thermal_margin: dir.numbered("hwmon", "hwmon").first().and_then(|(_, hwmon)| thermal_margin(hwmon)),
        busy_percent: dir.parse("gpu_busy_percent"),
        used_mib: dir.parse("mem_info_vram_used").map(|bytes: u64| bytes >> 20),
        processes: processes(root, address),
    })
}

/// The sensors are the edge, the junction and the memory.
fn thermal_margin(hwmon: &Dir) -> Option<i64> {
    let margin = |sensor| {
        let read = |file| hwmon.parse::<i32>(&format!("temp{sensor}_{file}")).map(i64::from);
        Some((read("crit").filter(|limit| *limit > 0)? - read("input")?) / 1000)
    };
    (1..=3).filter_map(margin).min()
}

fn processes(root: &Dir, address: PciAddress) -> Option<Vec<u32>> {
    let users = root.dir("sys/class/kfd/kfd/proc")?.numbered(".", "");
    let nodes = if users.is_empty() { Vec::new() } else { kfd_nodes(root, address) };
    let holds_memory =
        |dir: &Dir| nodes.iter().any(|node| dir.parse(&format!("vram_{}", node.id)) > Some(0u64));
    Some(users.iter().filter(|(_, dir)| holds_memory(dir)).map(|(pid, _)| *pid).collect())
}

pub(crate) fn kfd_nodes(root: &Dir, address: PciAddress) -> Vec<KfdNode> {
    let node = |(_, dir): (u32, Dir)| {
        let properties = dir.text("properties")?;
        let number = |key: &str| {
            properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        // A partition's number takes the place of the function.
        let slot = u64::from(address.bus) << 5 | u64::from(address.device);
        let is_ours = (number("domain")?, number("location_id")? >> 3) == (address.domain.into(), slot);
        let render_minor = number("drm_render_minor").filter(|minor| is_ours && *minor > 0)?;
        Some(KfdNode { id: dir.parse("gpu_id")?, render_minor })
    };
    root.numbered("sys/class/kfd/kfd/topology/nodes", "").into_iter().filter_map(node).collect()
}

/// The file has a count, in hexadecimal, for each GPU of the hive.
pub(crate) fn xgmi_links(function: &Dir) -> Option<u32> {
    let counts = function.text("xgmi_num_links")?;
    counts.split_whitespace().map(|count| u8::from_str_radix(count, 16).ok().map(u32::from)).sum()
}
