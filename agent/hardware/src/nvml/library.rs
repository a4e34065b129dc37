//! The calls into NVML.

use std::error::Error;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::*;
use nvml_wrapper::{Device, Nvml};

use super::report::*;
use super::smi;

/// Bounds every loop whose length the driver gives.
const COUNT_LIMIT: u32 = 64;

/// Asks NVML about every GPU. This may never return: call it only in a child of [`super::query`].
pub fn read() -> NvmlReport {
    read_all().unwrap_or_else(|error| {
        NvmlReport::from(match error {
            NvmlError::LibloadingError(error) => unloadable(&error),
            NvmlError::LibraryNotFound => NvmlFailure::NoLibrary,
            NvmlError::DriverNotLoaded => NvmlFailure::DriverNotLoaded,
            NvmlError::LibRmVersionMismatch => NvmlFailure::VersionMismatch,
            NvmlError::NoPermission => NvmlFailure::NoPermission,
            NvmlError::Timeout => NvmlFailure::TimedOut,
            other => NvmlFailure::Other(other.to_string()),
        })
    })
}

/// Only `dlerror`'s text tells a library that is missing from one that is empty or damaged.
fn unloadable(error: &dyn Error) -> NvmlFailure {
    let said = error.source().unwrap_or(error).to_string();
    if said.starts_with("libnvidia-ml") && said.ends_with("No such file or directory") {
        return NvmlFailure::NoLibrary;
    }
    NvmlFailure::BrokenLibrary(sna_plan::one_line(&said, 160))
}

fn read_all() -> Result<NvmlReport, NvmlError> {
    let nvml = Nvml::init()?;
    let mut gpus = Vec::new();
    let mut needs_smi = false;
    for index in 0..nvml.device_count()?.min(COUNT_LIMIT) {
        let mut queries = GpuQueries::default();
        let mut gpu = NvmlGpu::default();
        if let Some(device) = queries.get(nvml.device_by_index(index)) {
            gpu = queries.gpu(&device);
            let hopper_or_later = device.cuda_compute_capability().is_ok_and(|version| version.major >= 9);
            needs_smi |= hopper_or_later && !gpu.nvlinks.is_empty();
            needs_smi |= gpu.mig.as_ref().is_some_and(|mig| !mig.instances.is_empty());
        }
        gpus.push(NvmlGpu { index, fault: queries.fault, ..gpu });
    }
    // While NVML is still open, so that the GPUs need not be initialised a second time.
    if needs_smi && let Some(output) = smi::run() {
        smi::apply(&output, &mut gpus);
    }
    Ok(NvmlReport { failure: None, driver_version: nvml.sys_driver_version().ok(), gpus })
}

/// Queries one GPU, remembering its first real error.
#[derive(Default)]
struct GpuQueries {
    fault: Option<GpuFault>,
}

impl GpuQueries {
    fn get<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        use NvmlError::*;
        match result {
            Ok(value) => return Some(value),
            Err(GpuLost) => self.fault = Some(GpuFault::Lost),
            Err(ResetRequired) if self.fault != Some(GpuFault::Lost) => {
                self.fault = Some(GpuFault::ResetRequired)
            }
            // How older drivers, smaller GPUs and missing privileges decline a question.
            Err(NotSupported | NotFound | InvalidArg | NoPermission | FunctionNotFound) => {}
            Err(FailedToLoadSymbol(_) | UnexpectedVariant(_) | VgpuEccNotSupported | NoData) => {}
            Err(other) => _ = self.fault.get_or_insert(GpuFault::Other(other.to_string())),
        }
        None
    }

    fn gpu(&mut self, device: &Device) -> NvmlGpu {
        let link =
            |index| Some(NvLink { index, active: self.get(device.link_wrapper_for(index).is_active())? });
        let nvlinks: Vec<NvLink> = (0..COUNT_LIMIT).filter_map(link).collect();
        // A switch that a virtual machine cannot see gives an error, which is no fault.
        let peer =
            |link: &NvLink| device.link_wrapper_for(link.index).remote_pci_info().ok()?.bus_id.parse().ok();
        NvmlGpu {
            nvlink_peers: nvlinks.iter().filter(|link| link.active).filter_map(peer).collect(),
            nvlink_errors: nvlink_errors(device, &nvlinks),
            nvlinks,
            pci_address: self.get(device.pci_info()).and_then(|pci| pci.bus_id.parse().ok()),
            model: self.get(device.name()),
            uuid: self.get(device.uuid()),
            serial: device.serial().ok(),
            minor: self.get(device.minor_number()),
            memory_mib: self.memory_mib(device),
            mig: self.mig(device),
            ecc: self.ecc(device),
            remapped_rows: self.remapped_rows(device),
            retired_pages: self.retired_pages(device),
            slowdowns: self.get(device.current_throttle_reasons()).map(slowdowns),
            recovery_action: match self.field(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
                None | Some(0) => None,
                Some(2) => Some(RecoveryAction::Reboot),
                Some(3) => Some(RecoveryAction::DrainPeerTraffic),
                Some(_) => Some(RecoveryAction::Reset),
            },
            // A GPU that cannot give one of these readings is not broken for that.
            pcie_replays: device.pcie_replay_counter().ok().map(u64::from),
            thermal_margin: thermal_margin(device),
            busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
            used_mib: device.memory_info().ok().map(|memory| memory.used >> 20),
            processes: (device.running_compute_processes().ok())
                .map(|all| all.iter().map(|process| process.pid).collect()),
            ..NvmlGpu::default()
        }
    }

    fn memory_mib(&mut self, device: &Device) -> Option<u64> {
        self.get(device.memory_info()).map(|memory| memory.total >> 20)
    }

    fn mig(&mut self, device: &Device) -> Option<Mig> {
        let mode = self.get(device.mig_mode())?;
        let enabled = mode.current == 1;
        let slots = if enabled { self.get(device.mig_device_count())?.min(COUNT_LIMIT) } else { 0 };
        // Deleting an instance leaves its slot empty.
        let instance = |index| {
            let instance = self.get(device.mig_device_by_index(index))?;
            Some(MigDevice {
                index,
                profile: self.mig_profile(&instance),
                uuid: self.get(instance.uuid()),
                memory_mib: self.memory_mib(&instance),
                ids: None,
            })
        };
        let instances = (0..slots).filter_map(instance).collect();
        Some(Mig { enabled, enabled_after_reset: mode.pending == 1, instances })
    }

    /// The end of `NVIDIA H100 80GB HBM3 MIG 1g.10gb`, or on older drivers the same from its parts.
    fn mig_profile(&mut self, instance: &Device) -> Option<String> {
        if let Some((_, profile)) =
            self.get(instance.name()).as_deref().and_then(|name| name.split_once(" MIG "))
        {
            return Some(profile.to_owned());
        }
        let size = self.get(instance.attributes())?;
        let (compute, slices) = (size.compute_instance_slice_count, size.gpu_instance_slice_count);
        let shared = if compute == slices { String::new() } else { format!("{compute}c.") };
        Some(format!("{shared}{slices}g.{}gb", size.memory_size_mb.div_ceil(1024)))
    }

    fn ecc(&mut self, device: &Device) -> Option<Ecc> {
        let enabled = self.get(device.is_ecc_enabled())?.currently_enabled;
        let mut count = |kind, counter| self.get(device.total_ecc_errors(kind, counter));
        Some(Ecc {
            enabled,
            volatile_corrected: count(MemoryError::Corrected, EccCounter::Volatile),
            volatile_uncorrected: count(MemoryError::Uncorrected, EccCounter::Volatile),
            aggregate_corrected: count(MemoryError::Corrected, EccCounter::Aggregate),
            aggregate_uncorrected: count(MemoryError::Uncorrected, EccCounter::Aggregate),
        })
    }

    fn remapped_rows(&mut self, device: &Device) -> Option<RemappedRows> {
        Some(RemappedRows {
            correctable: self.field(device, NVML_FI_DEV_REMAPPED_COR)?,
            uncorrectable: self.field(device, NVML_FI_DEV_REMAPPED_UNC)?,
            pending: self.field(device, NVML_FI_DEV_REMAPPED_PENDING)? != 0,
            failed: self.field(device, NVML_FI_DEV_REMAPPED_FAILURE)? != 0,
        })
    }

    fn retired_pages(&mut self, device: &Device) -> Option<RetiredPages> {
        Some(RetiredPages {
            single_bit: self.field(device, NVML_FI_DEV_RETIRED_SBE)?,
            double_bit: self.field(device, NVML_FI_DEV_RETIRED_DBE)?,
            pending: self.field(device, NVML_FI_DEV_RETIRED_PENDING)? != 0,
        })
    }

    fn field(&mut self, device: &Device, id: u32) -> Option<u64> {
        let sample = self.get(device.field_values_for(&[FieldId(id)]))?.pop()?;
        match self.get(sample.and_then(|sample| sample.value))? {
            SampleValue::U32(value) => Some(value.into()),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(value) => value.try_into().ok(),
            SampleValue::F64(_) => None,
        }
    }
}

fn nvlink_errors(device: &Device, links: &[NvLink]) -> Option<NvLinkErrors> {
    let total = |counter| {
        let mut counts = links.iter().map(|link| device.link_wrapper_for(link.index).error_counter(counter));
        // A total that lacked one link would seem to rise when that link answers again.
        counts
            .try_fold(0, |total: u64, count| Some(total.saturating_add(count.ok()?)))
            .filter(|_| !links.is_empty())
    };
    let corrected = total(ErrorCounter::DlReplay)?.saturating_add(total(ErrorCounter::DlCrcFlit)?);
    Some(NvLinkErrors { corrected, recoveries: total(ErrorCounter::DlRecovery)? })
}

fn thermal_margin(device: &Device) -> Option<i64> {
    // Newer GPUs may give an offset from their limit here, and nvidia-smi then has the margin.
    let limit = device
        .temperature_threshold(TemperatureThreshold::Slowdown)
        .ok()
        .filter(|limit| (50..200).contains(limit))?;
    Some(i64::from(limit) - i64::from(device.temperature(TemperatureSensor::Gpu).ok()?))
}

fn slowdowns(reasons: ThrottleReasons) -> Vec<Slowdown> {
    let known = [
        (ThrottleReasons::SW_POWER_CAP, Slowdown::PowerCap),
        (ThrottleReasons::SW_THERMAL_SLOWDOWN, Slowdown::SoftwareThermal),
        (ThrottleReasons::HW_SLOWDOWN, Slowdown::Hardware),
        (ThrottleReasons::HW_THERMAL_SLOWDOWN, Slowdown::HardwareThermal),
        (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Slowdown::PowerBrake),
    ];
    known.into_iter().filter(|(bit, _)| reasons.contains(*bit)).map(|(_, slowdown)| slowdown).collect()
}
