//! The hardware discovery that several checks share, and the baseline that it is compared with.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sna_hardware::gpu::Vendor;
use sna_hardware::net::LinkState;
use sna_hardware::nvml::{NvmlFailure, NvmlGpu, NvmlReport};
use sna_hardware::pci::PciAddress;
use sna_hardware::rdma::PortState;
use sna_hardware::sysfs::Dir;
use sna_hardware::{Gpu, Inventory, NvmlSource, counters, discover_with_report};
use sna_plan::health::{Baseline, BaselineGpu, Check, Expect, Fault};
use sna_plan::one_line;

use crate::network;
use crate::setup::CommandFactory;

/// The source of what discovery finds, and the name of its probe.
pub const HARDWARE: &str = "hardware";
/// The source of what only NVML can tell.
pub const NVML: &str = "nvml";

pub const ACCEPT: &str = "if that is planned, run `slurm-node-agent accept-hardware` on the host";
pub const CORRECT_EXPECT: &str = "repair the host, or correct the HostPool's spec.expect";
pub const RESET_GPU: &str = "reset the GPU";

pub struct Discovery {
    pub inventory: Inventory,
    pub nvml: Option<NvmlReport>,
    /// Uncorrected errors since boot, by memory controller.
    pub memory_errors: Vec<(u32, u64)>,
}

impl Discovery {
    pub fn read(
        root: &Path,
        nvml: Option<CommandFactory>,
        deadline: Duration,
        left_out: &[PciAddress],
    ) -> Self {
        let source = nvml.map_or(NvmlSource::Off, |command| NvmlSource::Child(command(), deadline));
        let (mut inventory, mut nvml) = discover_with_report(root, source);
        inventory.leave_out(left_out);
        nvml.take_if(|_| {
            !left_out.is_empty() && inventory.gpus.iter().all(|gpu| gpu.vendor != Vendor::Nvidia)
        });
        Self { inventory, nvml, memory_errors: counters::uncorrected_memory_errors(&Dir::root(root)) }
    }

    pub fn hung() -> Fault {
        Fault::new(Check::Hardware, "hardware discovery", "does not finish", "see `dmesg` for a hung driver")
            .immediate()
    }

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
        let Self { inventory, nvml, .. } = self;
        if baseline.cores == 0 {
            baseline.cores = inventory.cpu.cores;
        }
        if baseline.memory_mib == 0 {
            baseline.memory_mib = inventory.memory.host_mib;
        }
        for seen in nvml.iter().flat_map(|report| &report.gpus).filter(|seen| seen.fault.is_none()) {
            let address = seen.pci_address.map(|address| address.to_string());
            let Some(gpu) = baseline.gpus.iter_mut().find(|gpu| Some(&gpu.pci) == address.as_ref()) else {
                continue;
            };
            gpu.nvlinks = gpu.nvlinks.max(Some(active_nvlinks(seen)).filter(|links| *links > 0));
            // MIG without instances is a layout that has not been made yet.
            if gpu.mig.is_none() && !lacks_instances(seen) {
                gpu.mig = Some(mig_layout(seen));
            }
        }
    }
}

/// What the host has, what it had, and what its pool expects.
pub struct HardwareView<'a> {
    pub found: &'a Discovery,
    pub baseline: &'a Baseline,
    pub expect: &'a Expect,
}

impl HardwareView<'_> {
    /// `None` unless NVML answered.
    pub fn nvml(&self) -> Option<&NvmlReport> {
        self.found.nvml.as_ref().filter(|report| report.failure.is_none())
    }

    /// NVML should have answered, and did not.
    pub fn nvml_is_silent(&self) -> bool {
        let failure = self.found.nvml.as_ref().and_then(|report| report.failure.as_ref());
        failure.is_some_and(|failure| *failure != NvmlFailure::NoLibrary || self.nvml_has_answered())
    }

    /// Only NVML tells the MIG mode. The baseline also comes back to a host without a disk.
    pub fn nvml_has_answered(&self) -> bool {
        self.baseline.gpus.iter().any(|gpu| gpu.mig.is_some())
    }

    /// Each NVIDIA GPU, with what NVML says of it.
    pub fn nvidia_gpus(&self) -> impl Iterator<Item = (&Gpu, Option<&NvmlGpu>)> {
        let gpus = self.found.inventory.gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia);
        gpus.map(|gpu| (gpu, self.nvml().and_then(|report| report.gpu(gpu.pci_address))))
    }

    /// The GPUs that NVML describes, by name.
    pub fn nvml_gpus(&self) -> impl Iterator<Item = (String, &NvmlGpu)> {
        self.nvidia_gpus().filter_map(|(gpu, seen)| Some((gpu_name(gpu.pci_address), seen?)))
    }

    /// `None` also for a GPU that fails queries, which seems to have lost its links and instances too.
    pub fn baseline_of(&self, gpu: &NvmlGpu) -> Option<&BaselineGpu> {
        let address = gpu.pci_address.filter(|_| gpu.fault.is_none())?.to_string();
        self.baseline.gpus.iter().find(|before| before.pci == address)
    }

    /// A pool that expects no GPU is not drained for a stray one.
    pub fn minor_if_no_gpu_expected(&self, faults: impl Iterator<Item = Fault>) -> Vec<Fault> {
        let is_stray = self.expect.gpus == Some(0);
        faults.map(|fault| if is_stray { fault.minor().immediate() } else { fault }).collect()
    }
}

pub fn gpu_name(address: PciAddress) -> String {
    format!("GPU {address}")
}

pub fn active_nvlinks(gpu: &NvmlGpu) -> u32 {
    gpu.nvlinks.iter().map(|link| u32::from(link.active)).sum()
}

pub fn lacks_instances(gpu: &NvmlGpu) -> bool {
    gpu.mig.as_ref().is_some_and(|mig| mig.enabled && mig.instances.is_empty())
}

/// Such as `2x1g.10gb,1x3g.40gb`.
pub fn mig_layout(gpu: &NvmlGpu) -> String {
    let Some(mig) = gpu.mig.as_ref().filter(|mig| mig.enabled) else { return "off".into() };
    let mut counts = BTreeMap::<_, u32>::new();
    for instance in &mig.instances {
        *counts.entry(instance.profile.as_deref().unwrap_or("unknown")).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(profile, count)| format!("{count}x{profile}")).collect();
    if parts.is_empty() { "no instances".into() } else { one_line(&parts.join(","), Baseline::LIMIT) }
}
