//! Whether jobs can use the GPUs: their drivers, device files and memory.

use sna_hardware::Gpu;
use sna_hardware::gpu::Vendor;
use sna_hardware::nvml::{GpuFault, NvmlFailure, NvmlGpu, NvmlReport, RecoveryAction};
use sna_hardware::pci::PciAddress;
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, HARDWARE, HardwareView, RESET_GPU, gpu_name, lacks_instances};

const UNLOADABLE: &str = "has a library, libnvidia-ml.so.1, that cannot be loaded";
const REINSTALL: &str = "install the driver's libraries again";

#[derive(Default)]
pub struct GpuCheck {
    /// The GPU that NVIDIA's driver has begun to speak of, and how many more of its lines may be about it.
    subject: Option<(PciAddress, u8)>,
}

impl HealthCheck for GpuCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let failure = hardware.found.nvml.as_ref().and_then(|report| report.failure.as_ref());
        let driver = failure.map(|failure| driver(failure, hardware.nvml_has_answered()));
        let files =
            hardware.found.inventory.gpus.iter().filter(|_| hardware.has_device_files).filter_map(not_ready);
        hardware.minor_if_no_gpu_expected(driver.into_iter().chain(files).chain(peermem(hardware)))
    }

    fn nvml_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (gpu, seen) in hardware.nvidia_gpus() {
            let name = gpu_name(gpu.pci_address);
            let Some(seen) = seen else {
                faults.extend(hardware.nvml().filter(|_| gpu.ready).map(|report| unlisted(&name, report)));
                continue;
            };
            faults.extend(seen.fault.as_ref().map(|fault| failed(&name, fault)));
            faults.extend(memory(&name, seen));
            faults.extend(seen.recovery_action.map(|action| recovery(&name, action)));
            // A layout that has been lost is the hardware check's.
            let had_layout = hardware.baseline_of(seen).is_some_and(|before| before.mig.is_some());
            if seen.fault.is_none() && lacks_instances(seen) && !had_layout {
                let (what, step) = ("is in MIG mode without instances", "create them, or turn MIG off");
                faults.push(fault("mig", &name, what, step).immediate());
            }
        }
        faults
    }

    fn kernel_fault(&mut self, message: &str) -> Option<Fault> {
        let text = message.strip_prefix("NVRM: ").filter(|text| !text.starts_with("Xid ("))?;
        if let Some(text) = text.strip_prefix("The NVIDIA GPU ") {
            // `/dev/kmsg` gives the whole message as one record, with its newlines escaped.
            let address = text.split([' ', '\\']).next()?.parse().ok()?;
            if text.contains("fallen off the bus") {
                return Some(off_the_bus(&gpu_name(address)));
            }
            self.subject = Some((address, 3));
            return None;
        }
        if let Some((address, left)) = self.subject.take() {
            if text.starts_with("fallen off the bus") {
                return Some(off_the_bus(&gpu_name(address)));
            }
            self.subject = left.checked_sub(1).map(|left| (address, left));
        }
        // A job can cause the next two, with its own library or by using up memory. NVML decides.
        if text.starts_with("API mismatch") {
            let what = "refused a program whose NVIDIA library is of another version";
            let step = "check that jobs bring no driver library of their own";
            return Some(fault("client", "NVIDIA driver", what, step).minor());
        }
        let text = text.strip_prefix("GPU ")?;
        let (address, text) = text.strip_prefix("at ").unwrap_or(text).split_once(' ')?;
        let gpu = gpu_name(address.trim_end_matches(':').parse().ok()?);
        if text.strip_prefix("GPU ").unwrap_or(text).starts_with("has fallen off the bus") {
            return Some(off_the_bus(&gpu));
        }
        (text.starts_with("RmInitAdapter failed") || text.starts_with("rm_init_adapter failed"))
            .then(|| fault("init", &gpu, "failed to initialise", "run `nvidia-smi`").minor())
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

fn fault(kind: &str, device: &str, what: &str, step: &str) -> Fault {
    Fault::new(Check::Gpu, device, what, step).kind(kind)
}

fn off_the_bus(gpu: &str) -> Fault {
    fault("bus", gpu, "has fallen off the bus", "check its power and seating").latched().repairable()
}

fn driver(failure: &NvmlFailure, has_answered: bool) -> Fault {
    let fault = |what: &str, step| fault("nvml", "NVIDIA driver", what, step);
    let unchecked = |what, step| fault(what, step).serious_if(has_answered).immediate();
    match failure {
        NvmlFailure::NoLibrary if has_answered => {
            unchecked(UNLOADABLE, REINSTALL).evidence(&failure.to_string())
        }
        // A library that is there will be loaded by jobs too.
        NvmlFailure::BrokenLibrary(error) => fault(UNLOADABLE, REINSTALL).evidence(error).immediate(),
        NvmlFailure::NoLibrary => unchecked("cannot be checked without NVML", "install libnvidia-ml.so.1"),
        NvmlFailure::NoPermission => {
            unchecked("cannot be checked: NVML is denied", "let the agent open /dev/nvidia*")
        }
        NvmlFailure::DriverNotLoaded => fault("is not loaded", "run `modprobe nvidia`").immediate(),
        NvmlFailure::VersionMismatch => {
            fault("has a version mismatch with its libraries", "reboot or reload the driver")
                .immediate()
                .repairable()
        }
        NvmlFailure::TimedOut => {
            fault("did not answer NVML in time", "reboot if it stays hung").immediate().repairable()
        }
        NvmlFailure::Other(error) => {
            fault(&format!("cannot be queried: {error}"), "run `nvidia-smi`").definite()
        }
    }
}

/// Without it, traffic between hosts may go through main memory.
fn peermem(HardwareView { found, baseline, .. }: &HardwareView) -> Option<Fault> {
    let step = format!("run `modprobe nvidia-peermem`; {ACCEPT}");
    (baseline.peermem && !found.has_peermem).then(|| {
        fault("peermem", "nvidia-peermem", "is no longer loaded", &step)
            .evidence("/sys/module/nvidia_peermem is missing")
    })
}

/// It ends when the driver no longer asks.
fn recovery(name: &str, action: RecoveryAction) -> Fault {
    let (what, step) = match action {
        RecoveryAction::Reset => ("needs a reset, says its driver", RESET_GPU),
        RecoveryAction::Reboot => ("needs a reboot, says its driver", "reboot the host"),
        RecoveryAction::DrainPeerTraffic => {
            ("must stop its NVLink traffic, says its driver", "let its jobs end")
        }
    };
    let fault = fault("recovery", name, what, step).evidence(&format!("GPU Recovery Action: {action:?}"));
    fault.definite().repairable()
}

fn not_ready(gpu: &Gpu) -> Option<Fault> {
    let what = match (&gpu.driver, gpu.device_files.first()) {
        _ if gpu.ready => {
            gpu.mig_instances.as_ref()?.iter().find(|instance| !instance.ready)?;
            "is waiting for the device files of its MIG instances".into()
        }
        (None, _) => "is waiting for its driver".into(),
        (Some(_), Some(file)) => format!("is waiting for {file}"),
        (Some(driver), None) => format!("has no device file under the driver {driver}"),
    };
    let step = match gpu.vendor {
        Vendor::Nvidia => "load the driver and run `nvidia-smi`, which makes the device files",
        _ => "load its driver",
    };
    Some(fault("files", &gpu_name(gpu.pci_address), &what, step).immediate())
}

fn failed(name: &str, cause: &GpuFault) -> Fault {
    match cause {
        GpuFault::Lost => off_the_bus(name),
        GpuFault::ResetRequired => fault("reset", name, "needs a reset", RESET_GPU).latched().repairable(),
        GpuFault::Other(error) => {
            fault("query", name, &format!("fails queries: {error}"), "run `nvidia-smi -q`").definite()
        }
    }
}

/// A GPU in a bad way cannot even tell its address, so it is found by elimination.
fn unlisted(name: &str, report: &NvmlReport) -> Fault {
    let nameless = report.gpus.iter().filter(|gpu| gpu.pci_address.is_none());
    match nameless.filter_map(|gpu| gpu.fault.as_ref()).next() {
        Some(fault) => failed(name, fault),
        None => {
            let what = "is on the PCI bus, but NVML does not list it";
            fault("unlisted", name, what, "see `dmesg` for NVRM messages").immediate()
        }
    }
}

/// Lifetime counts are history: the driver has mapped that memory out.
fn memory(name: &str, gpu: &NvmlGpu) -> impl Iterator<Item = Fault> {
    let fault = |kind, what, step| fault(kind, name, what, step).latched().repairable_if(step == RESET_GPU);
    let (rows, pages) = (gpu.remapped_rows.unwrap_or_default(), gpu.retired_pages.unwrap_or_default());
    let errors = gpu.ecc.and_then(|ecc| ecc.volatile_uncorrected).unwrap_or(0);
    let faults = [
        rows.failed.then(|| fault("remap-failed", "failed to remap a memory row", "replace the GPU")),
        rows.pending.then(|| fault("remap", "has a memory row remapping pending", RESET_GPU)),
        pages.pending.then(|| fault("retire", "has a memory page retirement pending", RESET_GPU)),
        (errors > 0).then(|| fault("ecc", "has uncorrected ECC errors", RESET_GPU).counted(errors)),
    ];
    let evidence = format!(
        "{errors} uncorrected ECC errors, {} remapped rows and {} retired pages",
        rows.correctable.saturating_add(rows.uncorrectable),
        pages.single_bit.saturating_add(pages.double_bit)
    );
    faults.into_iter().flatten().map(move |fault| fault.evidence(&evidence))
}
