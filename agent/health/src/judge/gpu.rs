//! Whether jobs can use the GPUs, and what NVML says of each.

use sna_hardware::{
    Gpu,
    gpu::Vendor,
    nvml::{FabricState, GpuFault, NvmlFailure, NvmlGpu, NvmlReport, Slowdown},
};
use sna_plan::health::{Baseline, BaselineGpu, Check, Coverage, Expect, Fault};

use super::{
    ACCEPT, RESET_GPU,
    baseline::{active_nvlinks, lacks_instances, mig_layout},
    gpu_name,
};
use crate::{kernel::off_the_bus, probe::Hardware};

/// Drivers and device files.
pub fn availability(
    Hardware { inventory, nvml, .. }: &Hardware,
    baseline: &Baseline,
    expect: &Expect,
) -> Vec<Fault> {
    let driver = nvml.as_ref().and_then(|report| report.failure.as_ref());
    let driver = driver.map(|failure| self::driver(failure, nvml_has_answered(baseline)));
    spare(driver.into_iter().chain(inventory.gpus.iter().filter_map(not_ready)), expect)
}

/// Partial if NVML should have answered and did not.
pub fn states(hardware: &Hardware, baseline: &Baseline, expect: &Expect) -> (Vec<Fault>, Coverage) {
    let Some(report) = &hardware.nvml else { return (Vec::new(), Coverage::Complete) };
    match report.failure {
        Some(NvmlFailure::NoLibrary) if !nvml_has_answered(baseline) => {
            return (Vec::new(), Coverage::Complete);
        }
        Some(_) => return (Vec::new(), Coverage::Partial),
        None => {}
    }
    let mut faults = Vec::new();
    for gpu in hardware.inventory.gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia) {
        let name = gpu_name(gpu.pci_address);
        match report.gpu(gpu.pci_address) {
            Some(seen) => {
                let before = baseline.gpus.iter().find(|before| before.pci == gpu.pci_address.to_string());
                faults.extend(seen.fault.as_ref().map(|fault| failed(&name, fault)));
                faults.extend(memory(&name, seen));
                faults.extend(slowdown(&name, seen.slowdowns.as_deref().unwrap_or_default()));
                faults.extend(fabric(&name, seen));
                // A GPU that fails queries seems to have lost its links and instances too.
                if seen.fault.is_none() {
                    faults.extend(changes(&name, seen, before.unwrap_or(&BaselineGpu::default())));
                }
            }
            None if gpu.ready => faults.push(unlisted(&name, report)),
            None => {}
        }
    }
    (spare(faults, expect), Coverage::Complete)
}

/// A pool that expects no GPU is not drained for a stray one.
fn spare(faults: impl IntoIterator<Item = Fault>, expect: &Expect) -> Vec<Fault> {
    faults
        .into_iter()
        .map(|fault| if expect.gpus == Some(0) { fault.minor().plain() } else { fault })
        .collect()
}

/// Only NVML tells the MIG mode. The baseline also comes back to a host without a disk.
fn nvml_has_answered(baseline: &Baseline) -> bool {
    baseline.gpus.iter().any(|gpu| gpu.mig.is_some())
}

fn driver(failure: &NvmlFailure, has_answered: bool) -> Fault {
    let fault = |what: &str, step| Fault::new(Check::Gpu, "NVIDIA driver", what, step).kind("nvml");
    match failure {
        NvmlFailure::NoLibrary => fault("cannot be checked without NVML", "install libnvidia-ml.so.1")
            .serious_if(has_answered)
            .plain(),
        NvmlFailure::NoPermission => {
            fault("cannot be checked: NVML is denied", "let the agent open /dev/nvidia*")
                .serious_if(has_answered)
                .plain()
        }
        NvmlFailure::DriverNotLoaded => fault("is not loaded", "run `modprobe nvidia`").plain(),
        NvmlFailure::VersionMismatch => {
            fault("has a version mismatch with its libraries", "reboot or reload the driver")
                .plain()
                .repairable()
        }
        NvmlFailure::TimedOut => {
            fault("did not answer NVML in time", "reboot if it stays hung").plain().repairable()
        }
        NvmlFailure::Other(error) => {
            fault(&format!("cannot be queried: {error}"), "run `nvidia-smi`").definite()
        }
    }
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
    Some(Fault::new(Check::Gpu, &gpu_name(gpu.pci_address), &what, step).kind("files").plain())
}

fn failed(name: &str, fault: &GpuFault) -> Fault {
    match fault {
        GpuFault::Lost => off_the_bus(name),
        GpuFault::ResetRequired => {
            Fault::new(Check::Gpu, name, "needs a reset", RESET_GPU).kind("reset").latching().repairable()
        }
        GpuFault::Other(error) => {
            Fault::new(Check::Gpu, name, &format!("fails queries: {error}"), "run `nvidia-smi -q`")
                .kind("query")
                .definite()
        }
    }
}

/// A GPU in a bad way cannot even tell its address, so it is found by elimination.
fn unlisted(name: &str, report: &NvmlReport) -> Fault {
    let nameless = report.gpus.iter().filter(|gpu| gpu.pci_address.is_none());
    match nameless.filter_map(|gpu| gpu.fault.as_ref()).next() {
        Some(fault) => failed(name, fault),
        None => {
            let what = "is on PCI, but NVML does not list it";
            Fault::new(Check::Gpu, name, what, "see `dmesg` for NVRM messages").kind("unlisted").plain()
        }
    }
}

/// Lifetime counts are history: the driver has mapped that memory out.
fn memory(name: &str, gpu: &NvmlGpu) -> impl Iterator<Item = Fault> {
    let fault = |kind, what, step| {
        Fault::new(Check::Gpu, name, what, step).kind(kind).latching().repairable_if(step == RESET_GPU)
    };
    let (rows, pages) = (gpu.remapped_rows.unwrap_or_default(), gpu.retired_pages.unwrap_or_default());
    let errors = gpu.ecc.and_then(|ecc| ecc.volatile_uncorrected).unwrap_or(0);
    let faults = [
        rows.failed.then(|| fault("remap-failed", "failed to remap a memory row", "replace the GPU")),
        rows.pending.then(|| fault("remap", "has a memory row remapping pending", RESET_GPU)),
        pages.pending.then(|| fault("retire", "has a memory page retirement pending", RESET_GPU)),
        (errors > 0).then(|| fault("ecc", "has uncorrected ECC errors", RESET_GPU).counted(errors)),
    ];
    faults.into_iter().flatten()
}

/// Load alone causes the power cap and the driver's thermal slowdown, and a clock change can raise
/// the hardware flag for a moment. So it takes that flag and a cause to drain.
fn slowdown(name: &str, reasons: &[Slowdown]) -> Option<Fault> {
    let has = |reason| reasons.contains(&reason);
    let (what, step, hardware_cause) = if has(Slowdown::PowerBrake) {
        ("is slowed by the power brake", "check the power supplies", true)
    } else if has(Slowdown::HardwareThermal) {
        ("is slowed by overheating", "check the cooling", true)
    } else if has(Slowdown::SoftwareThermal) {
        ("is slowed to stay cool", "check the cooling", false)
    } else if has(Slowdown::Hardware) {
        ("is slowed by its hardware", "check power and cooling", false)
    } else {
        return None;
    };
    Some(Fault::new(Check::Slowdown, name, what, step).serious_if(hardware_cause && has(Slowdown::Hardware)))
}

fn fabric(name: &str, gpu: &NvmlGpu) -> Option<Fault> {
    let what = match &gpu.fabric.as_ref()?.state {
        FabricState::Registered => return None,
        FabricState::Failed(status) if status == "Not Supported" => return None,
        FabricState::NotStarted | FabricState::InProgress => "is waiting for the fabric manager".into(),
        FabricState::Failed(status) => format!("was refused by the fabric manager: {status}"),
    };
    Some(Fault::new(Check::Nvlink, name, &what, "see `systemctl status nvidia-fabricmanager`").kind("fabric"))
}

fn changes(name: &str, gpu: &NvmlGpu, before: &BaselineGpu) -> impl Iterator<Item = Fault> {
    let (layout, active) = (mig_layout(gpu), active_nvlinks(gpu));
    let mig = match &before.mig {
        Some(old) if *old != layout => {
            let what = format!("is present, but its MIG layout changed from {old} to {layout}");
            Some(Fault::new(Check::Hardware, name, &what, &format!("restore it; {ACCEPT}")))
        }
        None if lacks_instances(gpu) => Some(Fault::new(
            Check::Gpu,
            name,
            "is in MIG mode without instances",
            "create them, or turn MIG off",
        )),
        _ => None,
    };
    // MIG turns NVLink off.
    let links = before.nvlinks.filter(|had| active < *had && layout == "off").map(|had| {
        let what = format!("has {active} NVLink links active instead of {had}");
        Fault::new(Check::Nvlink, name, &what, &format!("{RESET_GPU}; {ACCEPT}")).kind("links")
    });
    mig.map(|fault| fault.kind("mig").plain()).into_iter().chain(links)
}
