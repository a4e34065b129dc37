//! What NVIDIA's driver adds to PCI: first from `/proc`, which survives a broken NVML, then NVML.

use super::device::{Gpu, NotOffered, NvLinks, OtherGpu, Vendor, set_aside, unnamed};
use super::models;
use super::procfs::ProcGpu;
use crate::gres;
use crate::nvml::{NvmlFabric, NvmlReport};
use crate::pci::PciAddress;
use crate::sysfs::field;

pub(super) fn add_proc(
    entries: &[ProcGpu],
    gpus: &mut Vec<Gpu>,
    others: &mut Vec<OtherGpu>,
    warnings: &mut Vec<String>,
) {
    for ProcGpu { address, information, .. } in entries {
        if others.iter().any(|other| other.pci_address == *address) {
            continue;
        }
        // Until a GPU is first opened, the driver fills in question marks or "Unknown".
        let get = |key| field(information, key).filter(|value| !value.contains('?') && *value != "Unknown");
        let mut gpu = take(gpus, *address, warnings);
        name(&mut gpu, get("Model"));
        gpu.uuid = get("GPU UUID").map(str::to_owned);
        gpu.firmware_version = get("Video BIOS").map(str::to_owned);
        gpu.minor = get("Device Minor").and_then(|minor| minor.parse().ok());
        if get("GPU Excluded").or(get("Blacklisted")) == Some("Yes") {
            others.push(set_aside(gpu, NotOffered::Excluded));
        } else {
            gpus.push(gpu);
        }
    }
}

pub(super) fn add_nvml(report: &NvmlReport, gpus: &mut Vec<Gpu>, warnings: &mut Vec<String>) {
    if let Some(failure) = &report.failure {
        warnings.push(failure.to_string());
        return;
    }
    for seen in &report.gpus {
        warnings.extend(seen.fault.as_ref().map(|fault| format!("NVML's GPU {}: {fault}", seen.index)));
        let Some(address) = seen.pci_address else { continue };
        let mut gpu = take(gpus, address, warnings);
        name(&mut gpu, seen.model.as_deref());
        gpu.uuid = seen.uuid.clone().or(gpu.uuid);
        gpu.serial.clone_from(&seen.serial);
        gpu.minor = seen.minor.or(gpu.minor);
        gpu.memory_mib = seen.memory_mib;
        gpu.driver_version = report.driver_version.clone().or(gpu.driver_version);
        let (active, total) = (seen.nvlinks.iter().filter(|link| link.active).count(), seen.nvlinks.len());
        gpu.nvlinks = (total > 0).then_some(NvLinks { active, total });
        gpu.nvlink_peers.clone_from(&seen.nvlink_peers);
        gpu.fabric_clique = seen.fabric.as_ref().and_then(clique);
        gpus.push(gpu);
    }
    for gpu in gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia && report.gpu(gpu.pci_address).is_none())
    {
        warnings.push(format!("GPU {}: on PCI, but NVML does not list it", gpu.pci_address));
    }
}

/// Removes the GPU that the driver knows at `address` from the list, or starts a new one.
fn take(gpus: &mut Vec<Gpu>, pci_address: PciAddress, warnings: &mut Vec<String>) -> Gpu {
    let gpu = match gpus.iter().position(|gpu| gpu.pci_address == pci_address) {
        Some(index) => gpus.swap_remove(index),
        None => {
            warnings.push(format!("GPU {pci_address}: known to the NVIDIA driver, but not found on PCI"));
            let vendor = Vendor::Nvidia;
            Gpu { vendor, pci_address, model: unnamed(vendor, None), ..Gpu::default() }
        }
    };
    Gpu { driver: gpu.driver.or_else(|| Some("nvidia".into())), ..gpu }
}

/// Only the driver's own name may become a GRES type, because Slurm compares the two.
fn name(gpu: &mut Gpu, model: Option<&str>) {
    if let Some(model) = model {
        gpu.model = model.to_owned();
        gpu.gres_type = gres::slurm_type(model);
        gpu.family = gpu.family.take().or_else(|| models::nvidia_family(model));
    }
}

/// A GPU that is alone on its NVLink fabric reports a cluster of all zeros.
fn clique(fabric: &NvmlFabric) -> Option<String> {
    let cluster =
        fabric.cluster_uuid.as_ref().filter(|uuid| uuid.chars().any(|c| !matches!(c, '0' | '-')))?;
    Some(format!("{cluster}.{}", fabric.clique_id?))
}
