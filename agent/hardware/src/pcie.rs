//! The PCIe links and error counters of the devices that jobs use.

use crate::pci::{self, PciAddress};
use crate::sysfs::Dir;

/// Real hosts have at most a few switches above a device.
const DEPTH_LIMIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PcieRole {
    Gpu,
    Rdma,
    Ethernet,
    Nvme,
}

#[derive(Clone, Debug)]
pub struct PcieDevice {
    pub address: PciAddress,
    /// Vendor and device, such as `10de:2330`.
    pub id: String,
    pub role: PcieRole,
    /// The port that it is plugged into.
    pub port: Option<PciAddress>,
    pub link: Option<PcieLink>,
    /// It has powered down, link and all.
    pub is_suspended: bool,
    /// Of the device, and of each port above it that counts errors.
    pub errors: Vec<AerCounts>,
    /// Its slot, and what else identifies it.
    pub labels: Vec<String>,
}

/// The least width and speed on the way from the root port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PcieLink {
    pub width: u32,
    /// In MT/s.
    pub speed: u32,
    /// Where it is narrowest, or else slowest.
    pub at: PciAddress,
}

/// Since boot.
#[derive(Clone, Copy, Debug)]
pub struct AerCounts {
    pub address: PciAddress,
    pub corrected: u64,
    pub fatal: u64,
}

/// The `gpus`, and the first function of each network adapter and NVMe drive.
pub fn read(root: &Dir, gpus: &[PciAddress]) -> Vec<PcieDevice> {
    let named = |(name, slot): (String, Dir)| Some((slot.text("address")?, name));
    let slots: Vec<_> = root.children("sys/bus/pci/slots").into_iter().filter_map(named).collect();
    let device = |(address, dir): (PciAddress, Dir)| {
        let role = match dir.hex("class") {
            _ if gpus.contains(&address) => PcieRole::Gpu,
            Some(0x01_08_02) => PcieRole::Nvme,
            Some(0x02_00_00..=0x02_ff_ff) if dir.exists("infiniband") => PcieRole::Rdma,
            Some(0x02_00_00) => PcieRole::Ethernet,
            _ => return None,
        };
        if role != PcieRole::Gpu && pci::physical_function(&dir).is_some() {
            return None;
        }
        let path = path_to_root(address, &dir);
        let slot = path.iter().find_map(|(at, _)| {
            let (_, name) = slots.iter().find(|(slot, _)| at.to_string().starts_with(slot))?;
            Some(format!("slot {name}"))
        });
        let id = |file| dir.hex(file).unwrap_or(0) & 0xffff;
        Some(PcieDevice {
            address,
            id: format!("{:04x}:{:04x}", id("vendor"), id("device")),
            role,
            port: path.get(1).map(|(port, _)| *port),
            link: link_along(&path),
            is_suspended: is_suspended(&dir),
            errors: path.iter().filter_map(|(address, dir)| aer_counts(*address, dir)).collect(),
            labels: slot.into_iter().chain(dir.text("label")).collect(),
        })
    };
    let functions = root.dir("sys/bus/pci/devices");
    // A large host has hundreds of functions, and following each one's link would cost more than all the rest.
    let wanted = |name: &String| {
        let (address, functions): (PciAddress, _) = (name.parse().ok()?, functions.as_ref()?);
        let is_candidate = || {
            address.function == 0
                && matches!(functions.hex(&format!("{name}/class")), Some(0x01_08_02..=0x02_ff_ff))
        };
        (gpus.contains(&address) || is_candidate()).then(|| Some((address, functions.dir(name)?)))?
    };
    functions.iter().flat_map(Dir::names).filter_map(|name| wanted(&name)).filter_map(device).collect()
}

pub fn is_suspended(function: &Dir) -> bool {
    function.text("power/runtime_status").as_deref() == Some("suspended")
}

/// The lanes between the processor and a function.
pub(crate) fn width(address: PciAddress, function: &Dir) -> Option<u32> {
    Some(link_along(&path_to_root(address, function))?.width)
}

fn path_to_root<'a>(address: PciAddress, function: &Dir<'a>) -> Vec<(PciAddress, Dir<'a>)> {
    let parent = |(_, dir): &(PciAddress, Dir<'a>)| {
        let parent = dir.dir("..")?;
        Some((parent.name().parse().ok()?, parent))
    };
    std::iter::successors(Some((address, function.clone())), parent).take(DEPTH_LIMIT).collect()
}

/// Both ends of a link report it, and a bridge that is no PCIe port reports none.
fn link_along(path: &[(PciAddress, Dir)]) -> Option<PcieLink> {
    let mut links = path.iter().map(|(at, dir)| {
        // A device that does not answer reads as all ones, and a virtual one as 0.
        let width = dir.parse("current_link_width").filter(|width| (1..=32).contains(width))?;
        let gts: f64 = dir.text("current_link_speed")?.split_once(" GT/s")?.0.parse().ok()?;
        (1.0..1000.0).contains(&gts).then_some(PcieLink { width, speed: (gts * 1000.0) as u32, at: *at })
    });
    let own = links.next()??;
    Some(links.flatten().fold(own, |least, link| PcieLink {
        width: least.width.min(link.width),
        speed: least.speed.min(link.speed),
        at: if (link.width, link.speed) < (least.width, least.speed) { link.at } else { least.at },
    }))
}

fn aer_counts(address: PciAddress, function: &Dir) -> Option<AerCounts> {
    let total = |file| function.text(file)?.rsplit_once("TOTAL_ERR_")?.1.split_once(' ')?.1.parse().ok();
    Some(AerCounts { address, corrected: total("aer_dev_correctable")?, fatal: total("aer_dev_fatal")? })
}
