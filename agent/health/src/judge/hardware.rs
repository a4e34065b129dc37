//! GPU, CPU and memory counts against what is expected, and EDAC's counters.

use sna_hardware::Inventory;
use sna_plan::health::{Baseline, Check, Expect, Fault, memory_tolerance_mib};

use super::{ACCEPT, CORRECT_EXPECT};
use crate::{kernel::memory_controller_fault, probe::Hardware};

pub fn hung() -> Fault {
    Fault::new(Check::Hardware, "hardware discovery", "does not finish", "see `dmesg` for a hung driver")
        .plain()
}

pub fn faults(hardware: &Hardware, baseline: &Baseline, expect: &Expect) -> Vec<Fault> {
    let inventory = &hardware.inventory;
    let counts = [gpus, cpus, memory].map(|judge| {
        let as_ever = judge(inventory, baseline, &Expect::default()).is_none();
        judge(inventory, baseline, expect).map(|fault| fault.only_expected_if(as_ever))
    });
    let errors = hardware.memory_errors.iter().filter(|(_, count)| *count > 0);
    let errors = errors.map(|(controller, count)| memory_controller_fault(*controller).counted(*count));
    counts.into_iter().flatten().map(Fault::plain).chain(errors).collect()
}

/// By count, because a virtual machine's PCI addresses can change with each boot.
fn gpus(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let (found, wanted) =
        (inventory.gpus.len(), expect.gpus.map_or(baseline.gpus.len(), |gpus| gpus as usize));
    if found >= wanted {
        return None;
    }
    let present: Vec<_> = inventory.gpus.iter().map(|gpu| gpu.pci_address.to_string()).collect();
    let gone: Vec<_> =
        baseline.gpus.iter().map(|gpu| &gpu.pci).filter(|pci| !present.contains(pci)).cloned().collect();
    let names = if gone.is_empty() { String::new() } else { format!(", missing {}", gone.join(", ")) };
    let step =
        if expect.gpus.is_some() { CORRECT_EXPECT } else { &format!("reseat or replace the GPU; {ACCEPT}") };
    Some(Fault::new(Check::Hardware, "GPUs", &format!("number {found} instead of {wanted}{names}"), step))
}

/// The baseline counts cores, because some sites let a job turn SMT off.
fn cpus(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let (unit, found, wanted, step) = match expect.cpus {
        Some(threads) => ("threads", inventory.cpu.threads, threads, CORRECT_EXPECT.into()),
        None => ("cores", inventory.cpu.cores, baseline.cores, format!("bring them online; {ACCEPT}")),
    };
    let fault = || {
        Fault::new(Check::Hardware, "CPUs", &format!("have {found} {unit} online instead of {wanted}"), &step)
    };
    (found < wanted).then(|| if found == 0 { unreadable("CPUs", baseline.cores > 0) } else { fault() })
}

fn memory(inventory: &Inventory, baseline: &Baseline, expect: &Expect) -> Option<Fault> {
    let found = inventory.memory.host_mib;
    let (wanted, tolerance, step) = match expect.memory_mib {
        // MemTotal leaves out what firmware and the kernel keep.
        Some(installed) => (installed, installed / 100 * 3 + 512, CORRECT_EXPECT.into()),
        None => (
            baseline.memory_mib,
            memory_tolerance_mib(baseline.memory_mib),
            format!("check the DIMMs; {ACCEPT}"),
        ),
    };
    let fault =
        || Fault::new(Check::Hardware, "memory", &format!("is {found} MiB instead of {wanted} MiB"), &step);
    (found < wanted.saturating_sub(tolerance))
        .then(|| if found == 0 { unreadable("memory", baseline.memory_mib > 0) } else { fault() })
}

fn unreadable(device: &str, was_readable: bool) -> Fault {
    Fault::new(
        Check::Hardware,
        device,
        "cannot be counted",
        "see the warnings of `slurm-node-agent discover`",
    )
    .serious_if(was_readable)
}
