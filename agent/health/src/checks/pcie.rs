//! The width and speed of PCIe links against the baseline, and their error counters.

use std::cell::RefCell;
use std::collections::BTreeMap;

use sna_hardware::pci::PciAddress;
use sna_hardware::pcie::{AerCounts, PcieDevice, PcieRole};
use sna_plan::health::{BaselineLink, Check, Fault, RateLimits};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, HARDWARE, HardwareView, gpu_name};

/// A healthy H100 makes about a hundred replays between two resets.
const CORRECTED: RateLimits = RateLimits::in_ten_minutes(100, None);
const BUSY_PERCENT: u32 = 50;
/// The link is read a moment after the load, so one slow reading may be of a job that has just ended.
const SLOW_READINGS: u8 = 3;

#[derive(Default)]
pub struct PcieCheck {
    /// How often in a row each GPU has had a slow link under load.
    slow: RefCell<BTreeMap<PciAddress, u8>>,
}

impl HealthCheck for PcieCheck {
    fn hardware_faults(&self, hardware: &HardwareView) -> Vec<Fault> {
        let HardwareView { found, baseline, .. } = hardware;
        let (mut of_gpus, mut faults) = (Vec::new(), Vec::new());
        for device in found.pcie.iter().filter(|device| !device.is_suspended) {
            let best = baseline
                .pcie
                .iter()
                .find(|best| best.pci == device.address.to_string() && best.id == device.id);
            let readings = found.gpu_readings().find(|(gpu, _)| gpu.pci_address == device.address);
            let is_busy = readings.is_some_and(|(_, readings)| readings.busy_percent >= Some(BUSY_PERCENT));
            let list = if device.role == PcieRole::Gpu { &mut of_gpus } else { &mut faults };
            list.extend(best.and_then(|best| self.link(device, best, is_busy)));
        }
        for (gpu, readings) in found.gpu_readings() {
            let fault =
                Fault::new(Check::Pcie, &gpu_name(gpu.pci_address), "has many PCIe replays", "reseat it");
            of_gpus.extend(
                readings
                    .pcie_replays
                    .map(|count| fault.kind("replays").evidence("replays").if_rising(count, CORRECTED)),
            );
        }
        // Devices behind one switch share its ports.
        let counts: BTreeMap<_, _> = found
            .pcie
            .iter()
            .flat_map(|device| &device.errors)
            .map(|counts| (counts.address, counts))
            .collect();
        faults.extend(counts.into_values().flat_map(errors));
        faults.extend(hardware.minor_if_no_gpu_expected(of_gpus.into_iter()));
        faults
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(HARDWARE)
    }
}

impl PcieCheck {
    fn link(&self, device: &PcieDevice, best: &BaselineLink, is_busy: bool) -> Option<Fault> {
        let (name, slows_jobs) = match device.role {
            PcieRole::Gpu => (gpu_name(device.address), true),
            PcieRole::Rdma => (format!("adapter {}", device.address), true),
            PcieRole::Ethernet => (format!("adapter {}", device.address), false),
            PcieRole::Nvme => (format!("drive {}", device.address), false),
        };
        let fault = |what: &str| {
            Fault::new(Check::Pcie, &name, what, &format!("reseat it; {ACCEPT}"))
                .kind("link")
                .serious_if(slows_jobs)
        };
        let Some(link) = device.link else { return Some(fault("does not report its PCIe link")) };
        let gts = |speed: u32| f64::from(speed) / 1000.0;
        let evidence = format!("the link of {} is x{} at {} GT/s", link.at, link.width, gts(link.speed));
        if link.width < best.width {
            return Some(
                fault(&format!("has a PCIe link of x{} instead of x{}", link.width, best.width))
                    .evidence(&evidence),
            );
        }
        let what = format!("has a PCIe link of {} GT/s instead of {}", gts(link.speed), gts(best.speed));
        let slow = (link.speed < best.speed).then(|| fault(&what).evidence(&evidence));
        if device.role != PcieRole::Gpu {
            return slow;
        }
        // An idle GPU lowers its speed, so the fault cannot be seen once the node has drained.
        let mut readings = self.slow.borrow_mut();
        let count = readings.entry(device.address).or_default();
        *count = if is_busy && slow.is_some() { count.saturating_add(1) } else { 0 };
        slow.filter(|_| *count >= SLOW_READINGS).map(|fault| fault.kind("speed").latched().repairable())
    }
}

fn errors(counts: &AerCounts) -> impl Iterator<Item = Fault> {
    let fault = |kind, what| {
        Fault::new(Check::Pcie, &format!("PCIe device {}", counts.address), what, "reseat or replace it")
            .kind(kind)
    };
    let corrected = fault("corrected", "has many corrected PCIe errors").evidence("TOTAL_ERR_COR");
    // As the kernel rule names it, so that one error is one finding.
    let fatal =
        fault("aer-fatal", "had a fatal PCIe error").evidence(&format!("TOTAL_ERR_FATAL {}", counts.fatal));
    let fatal = (counts.fatal > 0).then(|| fatal.counted(counts.fatal).repairable());
    fatal.into_iter().chain([corrected.if_rising(counts.corrected, CORRECTED)])
}
