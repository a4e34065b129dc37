//! Finds a host's CPUs, memory, GPUs and network adapters under any root directory, and names them
//! for Slurm.
//!
//! [`discover`] reads `/sys` and `/proc` through [`sysfs`], and asks NVIDIA's library through a child
//! process ([`nvml`]). What it cannot read becomes a warning, never an error.
//!
//! [`counters`], [`pcie`], [`amd`], [`block`], [`nvme`], [`bmc`] and [`tasks`] take readings for the health checks.
//! [`process`] and [`deadline`] put limits on child processes and threads, for the whole agent.

mod affinity;
pub mod amd;
pub mod block;
pub mod bmc;
pub mod counters;
pub mod cpu;
pub mod deadline;
mod display;
mod features;
pub mod gpu;
mod gres;
pub mod memory;
pub mod neighbours;
pub mod net;
mod numa;
pub mod nvme;
pub mod nvml;
pub mod oom;
pub mod pci;
pub mod pcie;
mod platform;
pub mod process;
pub mod rdma;
pub mod sysfs;
pub mod tasks;

use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};

pub use crate::cpu::Cpu;
pub use crate::gpu::Gpu;
use crate::gpu::{NotOffered, OtherGpu};
pub use crate::gres::GresDevice;
pub use crate::memory::Memory;
use crate::net::Bond;
pub use crate::net::Nic;
use crate::nvml::NvmlReport;
use crate::pci::PciAddress;
pub use crate::platform::Platform;
pub use crate::rdma::RdmaAdapter;
use crate::sysfs::Dir;

/// The hardware of one host. Its JSON is the output of `discover -o json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub platform: Platform,
    pub cpu: Cpu,
    pub memory: Memory,
    /// The GPUs meant for jobs, in PCI order, whether or not their driver works.
    pub gpus: Vec<Gpu>,
    /// Display chips and GPUs that are never offered to jobs.
    pub other_gpus: Vec<OtherGpu>,
    /// Physical network interfaces.
    pub nics: Vec<Nic>,
    pub bonds: Vec<Bond>,
    pub rdma: Vec<RdmaAdapter>,
    pub warnings: Vec<String>,
}

impl Inventory {
    /// In PCI order, including the devices that are not ready yet.
    pub fn gres(&self) -> Vec<GresDevice> {
        self.gpus.iter().flat_map(GresDevice::all_of).collect()
    }

    /// Moves the GPUs at these addresses to those that are never offered.
    pub fn leave_out(&mut self, addresses: &[PciAddress]) {
        let left_out = self.gpus.extract_if(.., |gpu| addresses.contains(&gpu.pci_address));
        self.other_gpus.extend(left_out.map(|gpu| gpu::set_aside(gpu, NotOffered::LeftOut)));
    }

    pub fn left_out(&self) -> impl Iterator<Item = &OtherGpu> {
        self.other_gpus.iter().filter(|gpu| gpu.reason == NotOffered::LeftOut)
    }

    /// A GPU that is left out, and that jobs would get all the same. Slurm tells a job its GPUs by their places
    /// among those that are offered, and CUDA and AutoDetect count every card of the model that has a driver.
    pub fn left_out_in_vain(&self) -> Option<PciAddress> {
        let displaces = |card: &OtherGpu, gpu: &Gpu| {
            let is_twin = (&card.pci_id, &card.driver) == (&gpu.pci_id, &gpu.driver) && card.driver.is_some();
            let follows_a_gap = gpu.minor.is_some_and(|minor| minor as usize >= self.gpus.len());
            is_twin && (card.pci_address < gpu.pci_address || follows_a_gap)
        };
        self.left_out()
            .find(|card| self.gpus.iter().any(|gpu| displaces(card, gpu)))
            .map(|card| card.pci_address)
    }
}

/// How to reach NVIDIA's management library.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "made once for each discovery")]
pub enum NvmlSource {
    Off,
    /// A command that prints the JSON of [`nvml::read`], and its deadline.
    Child(Command, std::time::Duration),
}

/// Lists the hardware under `root`. Blocks, for about a minute if an NVIDIA driver is hung.
pub fn discover(root: &Path, nvml: NvmlSource) -> Inventory {
    discover_with_report(root, nvml).0
}

/// Like [`discover`], but also returns NVML's whole answer if it was asked.
pub fn discover_with_report(root: &Path, nvml: NvmlSource) -> (Inventory, Option<NvmlReport>) {
    let mut warnings = Vec::new();
    let nvidia = gpu::procfs::read(root, &mut warnings);
    let root = Dir::root(root);
    let nodes = numa::read(&root);
    let (cpu, sockets) = cpu::read(&root, &nodes, &mut warnings);
    let memory = memory::read(&root, &nodes, &nvidia, &mut warnings);
    let (mut gpus, mut other_gpus) = gpu::read(&root, &nvidia, &mut warnings);
    gpu::set_console_aside(&root, &mut gpus, &mut other_gpus);
    let report = match nvml {
        NvmlSource::Child(command, deadline) if gpus.iter().any(|gpu| gpu.vendor == gpu::Vendor::Nvidia) => {
            Some(nvml::query(command, deadline))
        }
        _ => None,
    };
    gpu::complete(&root, &mut gpus, report.as_ref(), &mut warnings);
    affinity::set(&root, &mut gpus, &cpu, &sockets, &nodes);
    let (nics, bonds) = net::read(&root);
    let rdma = rdma::read(&root, &mut warnings);
    let platform = platform::read(&root);
    (Inventory { platform, cpu, memory, gpus, other_gpus, nics, bonds, rdma, warnings }, report)
}
