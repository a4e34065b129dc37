//! How a technician finds each device: by its slot, serial number or UUID.

use std::collections::BTreeMap;

use sna_hardware::pci::PciAddress;
use sna_plan::health::Fault;
use sna_plan::repair::part;

use crate::discovery::Discovery;

/// By PCI address, and by the kernel's name for an adapter, an interface or a drive.
#[derive(Default)]
pub struct Parts(pub BTreeMap<String, String>);

impl Parts {
    /// What is known of a device stays when it stops answering.
    pub fn update(&mut self, found: &Discovery) {
        let labels = |address: Option<PciAddress>| {
            let device = found.pcie.iter().find(|device| {
                address.is_some_and(|address| {
                    device.address == PciAddress { function: device.address.function, ..address }
                })
            });
            device.into_iter().flat_map(|device| device.labels.clone())
        };
        let named =
            |kind: &str, value: &Option<String>| value.as_ref().map(|value| format!("{kind} {value}"));
        let mut add = |name: Option<&String>, address: Option<PciAddress>, own: [Option<String>; 2]| {
            let part = labels(address).chain(own.into_iter().flatten()).collect::<Vec<_>>().join(", ");
            for key in name.cloned().into_iter().chain(address.map(|address| address.to_string())) {
                let known = self.0.entry(key).or_default();
                if part.matches(", ").count() >= known.matches(", ").count() && !part.is_empty() {
                    known.clone_from(&part);
                }
            }
        };
        for nic in &found.inventory.nics {
            add(Some(&nic.name), nic.pci_address, [named("MAC", &nic.mac_address), None]);
        }
        for adapter in &found.inventory.rdma {
            add(Some(&adapter.name), adapter.pci_address, [named("GUID", &adapter.node_guid), None]);
        }
        for drive in &found.drives {
            add(Some(&drive.name), drive.pci_address, [drive.model.clone(), named("serial", &drive.serial)]);
        }
        for gpu in &found.inventory.gpus {
            add(None, Some(gpu.pci_address), [named("serial", &gpu.serial), named("UUID", &gpu.uuid)]);
        }
        for device in &found.pcie {
            let Some(port) = device.port else { continue };
            let part = self.0.get(&device.address.to_string()).filter(|part| !part.is_empty());
            let part = part.map(|part| format!(", {part}")).unwrap_or_default();
            self.0.insert(port.to_string(), format!("leads to {}{part}", device.address));
        }
    }

    pub fn of(&self, fault: &Fault) -> Option<String> {
        self.0.get(&part::key(&fault.device)).cloned()
    }
}
