//! The hardware discovery that several checks share.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sna_hardware::amd::{self, AmdGpu};
use sna_hardware::counters::{self, DimmErrors, Throttling};
use sna_hardware::gpu::Vendor;
use sna_hardware::nvme::{self, NvmeDrive};
use sna_hardware::nvml::{NvmlFailure, NvmlGpu, NvmlReport};
use sna_hardware::pci::PciAddress;
use sna_hardware::pcie::{self, PcieDevice};
use sna_hardware::sysfs::Dir;
use sna_hardware::tasks::{self, Task};
use sna_hardware::{Gpu, Inventory, NvmlSource, discover_with_report};
use sna_plan::health::{Baseline, BaselineGpu, Check, Expect, Fault};
use sna_plan::one_line;

use crate::setup::CommandFactory;

/// More memory than a driver keeps for itself.
pub const LEFTOVER_MIB: u64 = 2048;

/// The source of what discovery finds, and the name of its probe.
pub const HARDWARE: &str = "hardware";
/// The source of what only NVML can tell.
pub const NVML: &str = "nvml";

pub const ACCEPT: &str = "if that is planned, run `slurm-node-agent accept-hardware` for this host";
pub const CORRECT_EXPECT: &str = "repair the host, or correct the HostPool's spec.expect";
pub const RESET_GPU: &str = "reset the GPU";

#[derive(Default)]
pub struct Discovery {
    pub inventory: Inventory,
    pub nvml: Option<NvmlReport>,
    /// Uncorrected errors since boot, by memory controller.
    pub memory_errors: Vec<(u32, Option<u64>)>,
    pub dimms: Vec<DimmErrors>,
    pub throttling: Vec<Throttling>,
    pub pcie: Vec<PcieDevice>,
    pub amd: Vec<AmdGpu>,
    pub drives: Vec<NvmeDrive>,
    pub has_peermem: bool,
    /// The processes on GPUs that nothing accounts for.
    pub unowned: Vec<Task>,
    /// Only looked up while something may have been left on a GPU.
    pub has_job_steps: bool,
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
        let root = Dir::root(root);
        let gpus: Vec<_> = inventory.gpus.iter().map(|gpu| gpu.pci_address).collect();
        let amd = inventory.gpus.iter().filter(|gpu| gpu.driver.as_deref() == Some("amdgpu"));
        let mut found = Self {
            memory_errors: counters::uncorrected_memory_errors(&root),
            dimms: counters::dimm_errors(&root),
            throttling: counters::throttling(&root),
            pcie: pcie::read(&root, &gpus),
            amd: amd.filter_map(|gpu| amd::read(&root, gpu.pci_address)).collect(),
            drives: nvme::drives(&root),
            has_peermem: root.exists("sys/module/nvidia_peermem") || root.exists("sys/module/nv_peer_mem"),
            inventory,
            nvml,
            ..Self::default()
        };
        found.find_owners(&root);
        found
    }

    /// After the drivers have answered, so that a job that has ended meanwhile leaves no process.
    fn find_owners(&mut self, root: &Dir) {
        let pids = self.gpu_readings().filter_map(|(_, readings)| readings.processes).flatten();
        let processes = pids.filter_map(|pid| tasks::task(root, *pid));
        self.unowned = processes.filter(|process| !tasks::has_owner(root, process)).collect();
        let has_memory =
            |(_, gpu): (_, GpuReadings)| gpu.processes == Some(&[]) && gpu.used_mib >= Some(LEFTOVER_MIB);
        self.has_job_steps =
            (!self.unowned.is_empty() || self.gpu_readings().any(has_memory)) && tasks::has_job_steps(root);
    }

    pub fn hung() -> Fault {
        Fault::new(Check::Hardware, "hardware discovery", "does not finish", "see `dmesg` for a hung driver")
            .immediate()
    }
}

/// What NVIDIA's and AMD's drivers both tell of a GPU.
pub struct GpuReadings<'a> {
    pub pcie_replays: Option<u64>,
    pub thermal_margin: Option<i64>,
    pub busy_percent: Option<u32>,
    pub used_mib: Option<u64>,
    pub processes: Option<&'a [u32]>,
}

impl Discovery {
    /// Of each GPU whose driver has answered.
    pub fn gpu_readings(&self) -> impl Iterator<Item = (&Gpu, GpuReadings<'_>)> {
        self.inventory.gpus.iter().filter_map(|gpu| {
            let readings = match self.nvml.as_ref().and_then(|report| report.gpu(gpu.pci_address)) {
                Some(&NvmlGpu {
                    pcie_replays,
                    thermal_margin,
                    busy_percent,
                    used_mib,
                    ref processes,
                    ..
                }) => GpuReadings {
                    pcie_replays,
                    thermal_margin,
                    busy_percent,
                    used_mib,
                    processes: processes.as_deref(),
                },
                None => {
                    let &AmdGpu {
                        pcie_replays, thermal_margin, busy_percent, used_mib, ref processes, ..
                    } = self.amd.iter().find(|amd| amd.address == gpu.pci_address)?;
                    GpuReadings {
                        pcie_replays,
                        thermal_margin,
                        busy_percent,
                        used_mib,
                        processes: processes.as_deref(),
                    }
                }
            };
            Some((gpu, readings))
        })
    }
}

/// What the host has, what it had, and what its pool expects.
pub struct HardwareView<'a> {
    pub found: &'a Discovery,
    pub baseline: &'a Baseline,
    pub expect: &'a Expect,
    pub has_device_files: bool,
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
        self.baseline_at(gpu.pci_address.filter(|_| gpu.fault.is_none())?)
    }

    pub fn baseline_at(&self, address: PciAddress) -> Option<&BaselineGpu> {
        let address = address.to_string();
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
