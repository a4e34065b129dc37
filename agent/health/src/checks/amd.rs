//! AMD GPUs: the errors that their driver counts, bad memory pages and XGMI links.

use sna_hardware::amd::AmdGpu;
use sna_plan::health::{Check, Fault, RateLimits};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, HARDWARE, HardwareView, RESET_GPU, gpu_name};

const CORRECTABLE: RateLimits = RateLimits::in_ten_minutes(100, None);

#[derive(Default)]
pub struct AmdCheck;

impl HealthCheck for AmdCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let links = hardware
            .found
            .inventory
            .gpus
            .iter()
            .filter(|gpu| gpu.driver.as_deref() == Some("amdgpu"))
            .filter_map(|gpu| {
                // A GPU that has dropped out of its hive has no such file.
                let (had, has) =
                    (hardware.baseline_at(gpu.pci_address)?.nvlinks?, gpu.xgmi_links.unwrap_or(0));
                let (what, step) =
                    (format!("has {has} XGMI links instead of {had}"), format!("{RESET_GPU}; {ACCEPT}"));
                (has < had)
                    .then(|| Fault::new(Check::Amd, &gpu_name(gpu.pci_address), &what, &step).kind("links"))
            });
        hardware.minor_if_no_gpu_expected(hardware.found.amd.iter().flat_map(errors).chain(links))
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

fn errors(gpu: &AmdGpu) -> Vec<Fault> {
    let fault = |kind, what, step| Fault::new(Check::Amd, &gpu_name(gpu.address), what, step).kind(kind);
    let counted = || gpu.ras.iter().filter_map(|(block, counts)| Some((block, (*counts)?)));
    let mut faults = Vec::new();
    let uncorrectable =
        counted().fold(0, |total: u64, (_, counts)| total.saturating_add(counts.uncorrectable));
    if uncorrectable > 0 {
        let blocks = counted().filter(|(_, counts)| counts.uncorrectable > 0);
        let blocks: Vec<_> = blocks
            .map(|(block, counts)| format!("{block}_err_count has ue: {}", counts.uncorrectable))
            .collect();
        // As the kernel rule names it, so that one error is one finding.
        let found = fault("amd-ras", "had an uncorrectable error", RESET_GPU).evidence(&blocks.join(", "));
        faults.push(found.counted(uncorrectable).repairable());
    }
    for (block, counts) in counted() {
        let found = fault(block, "has many correctable errors", "replace it if they go on");
        faults.push(
            found.evidence(&format!("ce in {block}_err_count")).if_rising(counts.correctable, CORRECTABLE),
        );
    }
    // Some blocks of a healthy GPU cannot be asked. During a reset, none can.
    if !gpu.ras.is_empty() && counted().next().is_none() {
        faults.push(
            fault("silent", "does not report its errors", "see `dmesg` for amdgpu messages").repairable(),
        );
    }
    if gpu.unretired_pages > 0 {
        let evidence = format!("gpu_vram_bad_pages has {} pages marked P or F", gpu.unretired_pages);
        let found =
            fault("pages", "has bad memory pages that are still in use", RESET_GPU).evidence(&evidence);
        faults.push(found.counted(gpu.unretired_pages).repairable());
    }
    faults
}
