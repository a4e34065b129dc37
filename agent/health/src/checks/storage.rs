//! NVMe drives and software RAID. The rules for the kernel log find I/O errors and broken file systems.

use std::io;

use sna_hardware::block::{self, RaidArray};
use sna_hardware::nvme::{self, NvmeDrive, Smart};
use sna_hardware::sysfs::Dir;
use sna_plan::health::{Check, Fault, FaultTracker, Policy, ProbeVerdict};

use crate::check::HealthCheck;
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::ProbeContext;

const SOURCE: &str = "storage";
const WORN_PERCENT: u8 = 90;
const RELIABILITY: u8 = 1 << 2;
/// Each critical warning's bit, its meaning, and whether jobs suffer.
const WARNINGS: [(u8, &str, bool); 6] = [
    (1 << 3, "it has turned read-only", true),
    (1 << 4, "its power-loss protection has failed", true),
    (RELIABILITY, "it is no longer reliable", true),
    (1 << 0, "it is running out of spare blocks", false),
    (1 << 1, "it is too hot or too cold", false),
    (0xe0, "see `nvme smart-log`", false),
];

struct StorageReading {
    drives: Vec<(NvmeDrive, io::Result<Smart>)>,
    arrays: Vec<RaidArray>,
}

#[derive(Default)]
pub struct StorageCheck;

impl HealthCheck for StorageCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let (root, devices, policy) = (context.root.clone(), context.devices.clone(), policy.clone());
        let read = move || {
            let root = Dir::root(&root);
            let ask = |drive: NvmeDrive| {
                let smart = match drive.state.as_deref() {
                    None | Some("live") => devices.smart_page(&drive.name).map(|page| Smart::from(&page)),
                    Some(state) => Err(io::Error::other(format!("its state is {state}"))),
                };
                (drive, smart)
            };
            // A drive that is left out may be one that hangs.
            let drives =
                nvme::drives(&root).into_iter().filter(|drive| !policy.ignores_device(&fault(drive, "", "")));
            StorageReading { drives: drives.map(ask).collect(), arrays: block::raid_arrays(&root) }
        };
        vec![Probe::on_thread(SOURCE, DEADLINE, read, |reading, tracker| match reading {
            Some(reading) => judge(&reading, tracker),
            None => {
                let hung = Fault::new(Check::Storage, "an NVMe drive", "does not answer", "see `dmesg`");
                vec![ProbeEffect::Verdict(ProbeVerdict::Partial(vec![hung]))]
            }
        })]
    }

    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        Some(SOURCE)
    }
}

fn judge(StorageReading { drives, arrays }: &StorageReading, tracker: &FaultTracker) -> Vec<ProbeEffect> {
    let (mut faults, mut effects, mut is_partial) =
        (Vec::from_iter(arrays.iter().filter_map(degraded)), Vec::new(), false);
    for (drive, smart) in drives {
        // Names change between boots.
        let key =
            sna_plan::one_line(&format!("SMART of {}", drive.serial.as_ref().unwrap_or(&drive.name)), 64);
        let found = match smart {
            Ok(smart) => {
                effects.push(ProbeEffect::Worked(key));
                health(drive, *smart)
            }
            // Most containers see the host's drives, and may not ask them.
            Err(_) if !tracker.has_worked(&key) && drive.state.as_deref() != Some("dead") => continue,
            Err(error) => {
                is_partial = true;
                vec![fault(drive, "silent", "does not report its health").evidence(&error.to_string())]
            }
        };
        let is_covered = block::is_redundant(arrays, &drive.name);
        faults.extend(found.into_iter().map(|fault| if is_covered { fault.minor() } else { fault }));
    }
    let verdict = if is_partial { ProbeVerdict::Partial(faults) } else { ProbeVerdict::Complete(faults) };
    effects.push(ProbeEffect::Verdict(verdict));
    effects.extend((drives.is_empty() && arrays.is_empty()).then_some(ProbeEffect::Rest));
    effects
}

fn fault(drive: &NvmeDrive, kind: &str, what: &str) -> Fault {
    Fault::new(Check::Storage, &format!("drive {}", drive.name), what, "replace the drive").kind(kind)
}

fn health(drive: &NvmeDrive, Smart { critical_warning, percentage_used, media_errors }: Smart) -> Vec<Fault> {
    // Many drives call themselves unreliable for no other reason than having passed their rated writes.
    let is_only_worn = percentage_used >= 100 && media_errors == 0;
    let warning =
        WARNINGS.iter().find(|(bit, ..)| critical_warning & bit != 0).map(|(bit, meaning, ends_jobs)| {
            let found = fault(drive, "warning", &format!("has a critical warning: {meaning}"));
            found.serious_if(*ends_jobs && !(*bit == RELIABILITY && is_only_worn)).definite()
        });
    let worn = (percentage_used >= WORN_PERCENT).then(|| {
        fault(drive, "wear", &format!("has used {WORN_PERCENT}% or more of its rated writes"))
            .minor()
            .immediate()
    });
    let errors = (media_errors > 0)
        .then(|| fault(drive, "media", "has had media errors").minor().counted(media_errors));
    let evidence = format!(
        "critical_warning {critical_warning:#04x}, percentage_used {percentage_used}, media_errors {media_errors}"
    );
    [warning, worn, errors].into_iter().flatten().map(|fault| fault.evidence(&evidence)).collect()
}

/// It still holds all its data. An array that fails says so in the kernel log.
fn degraded(array: &RaidArray) -> Option<Fault> {
    let evidence = format!("/proc/mdstat has {}", array.degraded.as_ref()?);
    let fault = Fault::new(
        Check::Storage,
        &format!("RAID array {}", array.name),
        "is degraded",
        "replace its failed drive",
    );
    Some(fault.part(&array.failed.join(", ")).evidence(&evidence).minor().immediate())
}
