//! Physical network interfaces and the bonds over them.

use serde::{Deserialize, Serialize};

use crate::pci::{self, PciAddress};
use crate::sysfs::Dir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Nic {
    pub name: String,
    pub kind: NicKind,
    pub state: LinkState,
    pub speed_mbps: Option<u32>,
    pub mtu: Option<u32>,
    pub mac_address: Option<String>,
    pub driver: Option<String>,
    pub pci_address: Option<PciAddress>,
    pub numa_node: Option<u32>,
    /// The bond that it is a member of.
    pub bond: Option<String>,
    /// How many SR-IOV virtual functions are enabled, if it can have any.
    pub virtual_functions: Option<u32>,
    /// Its parent, if it is itself a virtual function.
    pub physical_function: Option<PciAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bond {
    pub name: String,
    pub state: LinkState,
    pub speed_mbps: Option<u32>,
    pub mtu: Option<u32>,
    pub mode: Option<String>,
    pub members: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NicKind {
    Ethernet,
    InfiniBand,
    Wireless,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    Up,
    Down,
    #[default]
    Unknown,
}

/// The physical interfaces and the bonds, each by name.
pub fn read(root: &Dir) -> (Vec<Nic>, Vec<Bond>) {
    let (mut nics, mut bonds) = (Vec::new(), Vec::new());
    for (name, dir) in root.children("sys/class/net") {
        if dir.exists("bonding") {
            bonds.push(bond(name, &dir));
        } else if is_physical(&name, &dir) {
            nics.push(nic(name, &dir));
        }
    }
    for nic in &mut nics {
        nic.bond = bonds.iter().find(|bond| bond.members.contains(&nic.name)).map(|bond| bond.name.clone());
    }
    (nics, bonds)
}

fn is_physical(name: &str, dir: &Dir) -> bool {
    if dir.path().starts_with("sys/devices/virtual") || name == "lo" || dir.exists("bridge") {
        return false;
    }
    // An IPoIB partition (ib0.8001) sits beside its parent, under the same PCI function.
    !(kind(dir) == NicKind::InfiniBand && dir.exists("parent"))
}

fn nic(name: String, dir: &Dir) -> Nic {
    let (pci_address, function) = pci::function_of(dir).unzip();
    let function = function.as_ref();
    Nic {
        name,
        kind: kind(dir),
        state: state(dir),
        speed_mbps: speed(dir),
        mtu: dir.parse("mtu"),
        mac_address: dir.text("address"),
        driver: dir.dir("device").and_then(|device| device.link_name("driver")),
        pci_address,
        numa_node: function.and_then(pci::numa_node),
        bond: None,
        virtual_functions: function.and_then(|function| function.parse("sriov_numvfs")),
        physical_function: function.and_then(pci::physical_function),
    }
}

fn bond(name: String, dir: &Dir) -> Bond {
    let words = |path| dir.text(path).unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    let (members, mode): (Vec<_>, Vec<_>) = (words("bonding/slaves"), words("bonding/mode"));
    let mode = mode.into_iter().next();
    Bond { name, state: state(dir), speed_mbps: speed(dir), mtu: dir.parse("mtu"), mode, members }
}

fn kind(dir: &Dir) -> NicKind {
    // ARPHRD_ETHER and ARPHRD_INFINIBAND.
    match dir.parse("type") {
        Some(1) if dir.exists("wireless") || dir.exists("phy80211") => NicKind::Wireless,
        Some(1) => NicKind::Ethernet,
        Some(32) => NicKind::InfiniBand,
        _ => NicKind::Other,
    }
}

fn state(dir: &Dir) -> LinkState {
    match dir.text("operstate").as_deref() {
        Some("up") => LinkState::Up,
        Some("down" | "lowerlayerdown" | "notpresent" | "dormant" | "testing") => LinkState::Down,
        // Some drivers only ever report the carrier.
        _ if dir.parse("carrier") == Some(1) => LinkState::Up,
        _ => LinkState::Unknown,
    }
}

/// Drivers write an unknown speed as 0, or as -1 in any width.
fn speed(dir: &Dir) -> Option<u32> {
    dir.parse("speed").filter(|speed| ![0, u16::MAX.into(), u32::MAX].contains(speed))
}
