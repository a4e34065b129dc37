//! PCI addresses, and the attributes that every PCI function has.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::sysfs::Dir;

/// Written as the kernel does: `0000:3b:00.0`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("not a PCI address, such as 0000:3b:00.0")]
pub struct InvalidPciAddress;

impl FromStr for PciAddress {
    type Err = InvalidPciAddress;

    /// Also takes NVML's spelling, `00000000:3B:00.0`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let byte = |text| u8::from_str_radix(text, 16).ok();
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: byte(bus)?, device: byte(device)?, function: byte(function)? })
        };
        parse().ok_or(InvalidPciAddress)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// The directories in `path` that are named after a PCI address, in PCI order.
pub fn by_address<'a>(root: &Dir<'a>, path: &str) -> Vec<(PciAddress, Dir<'a>)> {
    let children = root.children(path).into_iter();
    let mut found: Vec<_> = children.filter_map(|(name, dir)| Some((name.parse().ok()?, dir))).collect();
    found.sort_by_key(|(address, _)| *address);
    found.dedup_by_key(|(address, _)| *address);
    found
}

/// The PCI function behind an entry of `/sys/class`.
pub fn function_of<'a>(entry: &Dir<'a>) -> Option<(PciAddress, Dir<'a>)> {
    let mut device = entry.dir("device").or_else(|| entry.dir("../.."))?;
    // Virtio devices and mlx5 subfunctions sit one level below their function.
    if device.name().starts_with("virtio") || device.name().contains(".sf.") {
        device = device.dir("..")?;
    }
    Some((device.name().parse().ok()?, device))
}

/// `None` also where the kernel says -1, for "no particular node".
pub fn numa_node(function: &Dir) -> Option<u32> {
    function.parse("numa_node")
}

/// The function that this SR-IOV virtual function belongs to.
pub fn physical_function(function: &Dir) -> Option<PciAddress> {
    function.link_name("physfn")?.parse().ok()
}
