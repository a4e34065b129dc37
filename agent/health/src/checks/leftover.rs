//! Processes and memory on a GPU that no job owns, which the next job would have to share it with.

use std::cell::RefCell;
use std::collections::BTreeSet;

use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::{HardwareView, LEFTOVER_MIB, RESET_GPU, gpu_name};

#[derive(Default)]
pub struct LeftoverCheck {
    /// A running job may own a process that has left its care, as in a Docker container. These were seen
    /// while the host had no job.
    strays: RefCell<BTreeSet<u32>>,
}

impl HealthCheck for LeftoverCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let (found, mut strays) = (hardware.found, self.strays.borrow_mut());
        let unowned = found.unowned.iter().map(|process| process.pid);
        *strays = unowned.filter(|pid| !found.has_job_steps || strays.contains(pid)).collect();
        let faults = found.gpu_readings().filter_map(|(gpu, readings)| {
            let (name, processes) = (gpu_name(gpu.pci_address), readings.processes?);
            if let Some(stray) =
                found.unowned.iter().find(|it| strays.contains(&it.pid) && processes.contains(&it.pid))
            {
                let what = format!("is in use by process {}, which no job owns", stray.pid);
                let evidence = format!("{} ({}) of uid {}", stray.pid, stray.name, stray.uid);
                return Some(
                    Fault::new(Check::Leftover, &name, &what, "end that process").evidence(&evidence),
                );
            }
            // Their memory is the host's too, and holds its page cache.
            let is_shared = matches!(gpu.family.as_deref(), Some("gh200" | "gb200" | "gb300" | "mi300a"));
            let is_unused =
                processes.is_empty() && !found.has_job_steps && !is_shared && gpu.mig_instances.is_none();
            let used = readings.used_mib.filter(|used| is_unused && *used >= LEFTOVER_MIB)?;
            let fault =
                Fault::new(Check::Leftover, &name, "has memory in use that no process owns", RESET_GPU);
            Some(fault.repairable().evidence(&format!("{used} MiB are in use")))
        });
        let faults = faults.filter(|_| hardware.expect.gpus != Some(0));
        faults.collect()
    }
}
