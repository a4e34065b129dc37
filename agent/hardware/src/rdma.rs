//! RDMA adapters and their ports.

use serde::{Deserialize, Serialize};

use crate::pci::{self, PciAddress};
use crate::pcie;
use crate::sysfs::Dir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RdmaAdapter {
    pub name: String,
    pub model: Option<String>,
    pub firmware_version: Option<String>,
    pub node_guid: Option<String>,
    pub driver: Option<String>,
    pub pci_address: Option<PciAddress>,
    /// The lanes between it and the processor.
    pub pcie_width: Option<u32>,
    pub numa_node: Option<u32>,
    /// Its parent, if it is an SR-IOV virtual function.
    pub physical_function: Option<PciAddress>,
    /// The network interfaces of the same PCI function.
    pub interfaces: Vec<String>,
    pub ports: Vec<RdmaPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RdmaPort {
    pub number: u32,
    pub fabric: RdmaFabric,
    pub state: PortState,
    pub speed_mbps: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
pub enum RdmaFabric {
    InfiniBand,
    #[strum(to_string = "Ethernet")]
    Roce,
    #[strum(to_string = "iWARP")]
    Iwarp,
    #[strum(to_string = "Omni-Path")]
    OmniPath,
    #[strum(to_string = "EFA")]
    Efa,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PortState {
    Down,
    /// The link is up, but no subnet manager has configured it.
    Init,
    Armed,
    Active,
    #[default]
    Unknown,
}

/// The adapters, by name.
pub fn read(root: &Dir, warnings: &mut Vec<String>) -> Vec<RdmaAdapter> {
    let entries = root.children("sys/class/infiniband").into_iter();
    let adapters: Vec<_> =
        entries.filter(|(_, dir)| is_hardware(dir)).map(|(name, dir)| adapter(name, &dir)).collect();
    for adapter in &adapters {
        if adapter.ports.is_empty() || adapter.ports.iter().any(|port| port.state == PortState::Unknown) {
            warnings.push(format!("RDMA adapter {}: cannot read the state of its ports", adapter.name));
        }
    }
    adapters
}

/// Soft-RoCE, soft-iWARP and Xeon Phi's SCIF register here too, but sit on no bus.
fn is_hardware(dir: &Dir) -> bool {
    let Ok(path) = dir.path().strip_prefix("sys/devices") else { return true };
    path.starts_with("platform") || path.iter().any(|part| part.as_encoded_bytes().starts_with(b"pci"))
}

fn adapter(name: String, dir: &Dir) -> RdmaAdapter {
    let (pci_address, function) = pci::function_of(dir).unzip();
    let function = function.as_ref();
    let driver = function.and_then(|function| function.link_name("driver"));
    // udev may rename the adapter, so the driver is the better witness.
    let family = driver.as_deref().unwrap_or(&name);
    let is_rnic = dir.text("node_type").is_some_and(|kind| kind.ends_with("RNIC"));
    let port = |(number, port): (u32, Dir)| RdmaPort {
        number,
        fabric: match port.text("link_layer").as_deref() {
            _ if family.starts_with("hfi1") => RdmaFabric::OmniPath,
            _ if family.starts_with("efa") => RdmaFabric::Efa,
            _ if is_rnic => RdmaFabric::Iwarp,
            Some("InfiniBand" | "IB") => RdmaFabric::InfiniBand,
            Some("Ethernet") => RdmaFabric::Roce,
            _ => RdmaFabric::Unknown,
        },
        state: match port.text("state").as_deref().and_then(|state| state.split(':').next()) {
            Some("1") => PortState::Down,
            Some("2") => PortState::Init,
            Some("3") => PortState::Armed,
            Some("4" | "5") => PortState::Active,
            _ => PortState::Unknown,
        },
        speed_mbps: port.text("rate").and_then(|rate| speed_mbps(&rate)),
    };
    let ports = dir.numbered("ports", "").into_iter().map(port).collect();
    RdmaAdapter {
        model: dir.text("hca_type"),
        firmware_version: dir.text("fw_ver"),
        node_guid: dir.text("node_guid"),
        pci_address,
        pcie_width: pci_address.zip(function).and_then(|(address, function)| pcie::width(address, function)),
        numa_node: function.and_then(pci::numa_node),
        physical_function: function.and_then(pci::physical_function),
        interfaces: dir.dir("device/net").map(|net| net.names()).unwrap_or_default(),
        ports,
        name,
        driver,
    }
}

/// Parses `400 Gb/sec (4X NDR)` or `2.5 Gb/sec (1X SDR)`.
fn speed_mbps(rate: &str) -> Option<u32> {
    let gbps: f64 = rate.split_once(" Gb/sec")?.0.parse().ok()?;
    (0.001..1e6).contains(&gbps).then(|| (gbps * 1000.0).round() as u32)
}
