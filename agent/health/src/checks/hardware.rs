//! The counts of GPUs, CPUs and memory, and how the GPUs are partitioned, against what is expected.

use sna_hardware::Inventory;
use sna_hardware::pci::PciAddress;
use sna_plan::health::{Baseline, Check, Expect, Fault, memory_tolerance_mib};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, CORRECT_EXPECT, HardwareView, gpu_name, mig_layout};

#[derive(Default)]
pub struct HardwareCheck;

impl HealthCheck for HardwareCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let HardwareView { found, baseline, expect, .. } = hardware;
        let faults = [gpus, cpus, memory].map(|count| {
            let unchanged = count(&found.inventory, baseline, &Expect::default()).is_none();
            count(&found.inventory, baseline, expect)
                .map(|fault| fault.only_expected_if(unchanged).immediate())
        });
        let partitioned = found.inventory.gpus.iter().filter_map(|gpu| {
            let (old, now) =
                (hardware.baseline_at(gpu.pci_address)?.partitioning.as_ref()?, gpu.partitioning.as_ref()?);
            (old != now).then(|| {
                changed(&gpu_name(gpu.pci_address), &format!("is partitioned as {now} instead of {old}"))
            })
        });
        faults
            .into_iter()
            .flatten()
            .chain(still_offered(&found.inventory, baseline))
            .chain(partitioned)
            .collect()
    }

    fn nvml_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let layouts = hardware.nvml_gpus().filter_map(|(name, gpu)| {
            let (old, layout) = (hardware.baseline_of(gpu)?.mig.as_ref()?, mig_layout(gpu));
            let what = format!("has the MIG layout {layout} instead of {old}");
            (*old != layout).then(|| changed(&name, &what))
        });
        layouts.collect()
    }
}

fn changed(gpu: &str, what: &str) -> Fault {
    Fault::new(Check::Hardware, gpu, what, &format!("restore it; {ACCEPT}")).kind("mig").immediate()
}

/// The checks no longer watch a GPU that is left out, so no job may get it.
fn still_offered(inventory: &Inventory, baseline: &Baseline) -> Option<Fault> {
    let was_offered = |address: &PciAddress| baseline.gpus.iter().any(|gpu| gpu.pci == address.to_string());
    let (address, step) = match inventory.left_out_in_vain() {
        Some(address) => (address, "unbind its driver"),
        None => (inventory.left_out().map(|gpu| gpu.pci_address).find(was_offered)?, ACCEPT),
    };
    let what = "is in node.exclude_gpus, but jobs would still get it";
    Some(Fault::new(Check::Hardware, &gpu_name(address), what, step).kind("left-out").immediate())
}

/// By count, because a virtual machine's PCI addresses can change with each boot.
fn gpus(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let left_out: Vec<_> = inventory.left_out().map(|gpu| gpu.pci_address.to_string()).collect();
    let had = || baseline.gpus.iter().map(|gpu| &gpu.pci).filter(|pci| !left_out.contains(pci));
    let (found, wanted) = match expect.gpus {
        Some(installed) => (inventory.gpus.len() + left_out.len(), installed as usize),
        None => (inventory.gpus.len(), had().count()),
    };
    if found >= wanted {
        return None;
    }
    let present: Vec<_> = inventory.gpus.iter().map(|gpu| gpu.pci_address.to_string()).collect();
    let gone: Vec<_> = had().filter(|pci| !present.contains(pci)).cloned().collect();
    let names =
        if gone.is_empty() { String::new() } else { format!("; the host has lost {}", gone.join(", ")) };
    let step =
        if expect.gpus.is_some() { CORRECT_EXPECT } else { &format!("reseat or replace the GPU; {ACCEPT}") };
    let message = format!("the number of GPUs is {found} instead of {wanted}{names}");
    Some(Fault::new(Check::Hardware, "GPUs", "", step).message(&message))
}

/// The baseline counts cores, because some sites let a job turn SMT off.
fn cpus(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let (unit, found, wanted, step) = match expect.cpus {
        Some(threads) => ("threads", inventory.cpu.threads, threads, CORRECT_EXPECT.into()),
        None => ("cores", inventory.cpu.cores, baseline.cores, format!("bring them online; {ACCEPT}")),
    };
    let message = format!("the number of online CPU {unit} is {found} instead of {wanted}");
    let fault = || Fault::new(Check::Hardware, "CPUs", "", &step).message(&message);
    (found < wanted).then(|| if found == 0 { unreadable("CPUs", baseline.cores > 0) } else { fault() })
}

fn memory(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let (found, had) = (inventory.memory.host_mib, baseline.memory_mib);
    let (wanted, tolerance, step) = match expect.memory_mib {
        // MemTotal leaves out what firmware and the kernel keep.
        Some(installed) => (installed, installed / 100 * 3 + 512, CORRECT_EXPECT.into()),
        None => (had, memory_tolerance_mib(had), format!("check the DIMMs; {ACCEPT}")),
    };
    let message = format!("the host has {found} MiB of memory instead of {wanted} MiB");
    let fault = || Fault::new(Check::Hardware, "memory", "", &step).message(&message);
    (found < wanted.saturating_sub(tolerance))
        .then(|| if found == 0 { unreadable("memory", had > 0) } else { fault() })
}

fn unreadable(device: &str, was_readable: bool) -> Fault {
    let step = "see the warnings of `slurm-node-agent discover`";
    Fault::new(Check::Hardware, device, "cannot be counted", step).serious_if(was_readable)
}
