//! Takes the baseline that the hardware is compared with.

use sna_hardware::Gpu;
use sna_hardware::net::LinkState;
use sna_hardware::pcie::PcieLink;
use sna_hardware::rdma::PortState;
use sna_plan::health::{Baseline, BaselineGpu, BaselineLink};

use crate::discovery::{Discovery, active_nvlinks, lacks_instances, mig_layout};
use crate::network;

impl Discovery {
    pub fn baseline(&self) -> Baseline {
        let inventory = &self.inventory;
        let gpu = |gpu: &Gpu| BaselineGpu { pci: gpu.pci_address.to_string(), ..BaselineGpu::default() };
        let active = network::ports(inventory).filter(|(_, port)| port.state == PortState::Active);
        let up = network::links(inventory).filter(|(_, nic)| nic.state == LinkState::Up);
        Baseline {
            gpus: inventory.gpus.iter().take(Baseline::LIMIT).map(gpu).collect(),
            rdma: active.take(Baseline::LIMIT).map(|(name, port)| (name, network::gbps(port))).collect(),
            links: up.take(Baseline::LIMIT).map(|(name, _)| name).collect(),
            ..Baseline::default()
        }
    }

    /// Fills in what was unknown so far: a host may join before its GPU driver is up.
    pub fn complete_baseline(&self, baseline: &mut Baseline) {
        if baseline.cores == 0 {
            baseline.cores = self.inventory.cpu.cores;
        }
        if baseline.memory_mib == 0 {
            baseline.memory_mib = self.inventory.memory.host_mib;
        }
        baseline.peermem |= self.has_peermem;
        self.complete_gpus(baseline);
        self.complete_links(baseline);
        for (port, now) in network::identities(&self.inventory) {
            let is_new = baseline.rdma.contains_key(&port.name)
                && baseline.ports.iter().all(|known| known.name != port.name);
            if is_new && now.state == PortState::Active {
                baseline.ports.push(port);
            }
        }
    }

    fn complete_gpus(&self, baseline: &mut Baseline) {
        for now in &self.inventory.gpus {
            let address = now.pci_address.to_string();
            let Some(gpu) = baseline.gpus.iter_mut().find(|gpu| gpu.pci == address) else { continue };
            gpu.partitioning = gpu.partitioning.take().or_else(|| now.partitioning.clone());
            let seen = self
                .nvml
                .as_ref()
                .and_then(|report| report.gpu(now.pci_address))
                .filter(|seen| seen.fault.is_none());
            gpu.nvlinks =
                gpu.nvlinks.max(seen.map(active_nvlinks).or(now.xgmi_links).filter(|links| *links > 0));
            // MIG without instances is a layout that has not been made yet.
            if let Some(seen) = seen.filter(|seen| gpu.mig.is_none() && !lacks_instances(seen)) {
                gpu.mig = Some(mig_layout(seen));
            }
        }
    }

    /// A GPU shows its full speed only under load, so each link keeps the best that it has had.
    fn complete_links(&self, baseline: &mut Baseline) {
        for device in &self.pcie {
            let Some(PcieLink { width, speed, .. }) = device.link else { continue };
            // A host without a disk gets back only what its devices of each model have had.
            let of_model = baseline.pcie.iter().find(|known| known.pci.is_empty() && known.id == device.id);
            let (width, speed) =
                of_model.map_or((width, speed), |had| (width.max(had.width), speed.max(had.speed)));
            let now = BaselineLink { pci: device.address.to_string(), id: device.id.clone(), width, speed };
            let has_room = baseline.pcie.len() < Baseline::LIMIT;
            match baseline.pcie.iter_mut().find(|known| known.pci == now.pci) {
                Some(known) if known.id == now.id => {
                    (known.width, known.speed) = (known.width.max(width), known.speed.max(speed))
                }
                Some(known) => *known = now,
                None => baseline.pcie.extend(has_room.then_some(now)),
            }
        }
    }
}
