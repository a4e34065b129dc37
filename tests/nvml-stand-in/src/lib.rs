//! Speaks enough of NVML's C interface for nvml-wrapper to run without a GPU. For tests only.
//!
//! Install it as `libnvidia-ml.so.1`. It describes the GPUs in the JSON file named by
//! `NVML_STAND_IN`, or else in `/etc/nvml-stand-in.json`; `host.rs` has the format.
//!
//! Callers keep NVML's contract: handles come from this library, and pointers are valid.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod host;

use std::{
    ffi::{c_char, c_int, c_uint},
    process, ptr, slice, thread,
};

use nvml_wrapper_sys::bindings::{
    field_id::*, nvmlDevice_t as Handle, nvmlFieldValue_t, nvmlMemory_v2_t, nvmlPciInfo_t, nvmlProcessInfo_t,
    nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as DRIVER_NOT_LOADED,
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH as VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED as RESET_REQUIRED,
    nvmlReturn_enum_NVML_ERROR_UNKNOWN as UNKNOWN, nvmlReturn_enum_NVML_SUCCESS as SUCCESS,
    nvmlReturn_t as Code, nvmlUtilization_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_LONG_LONG,
};

use crate::host::{Device, Init, State, host};

fn hang() -> ! {
    loop {
        thread::park();
    }
}

/// Runs `answer` on a working device; `None` from it means "not supported".
unsafe fn with(handle: Handle, answer: impl FnOnce(&'static Device) -> Option<Code>) -> Code {
    let Some(device) = (unsafe { handle.cast::<Device>().as_ref() }) else { return INVALID_ARGUMENT };
    match device.state {
        State::Ok => answer(device).unwrap_or(NOT_SUPPORTED),
        State::Hang => hang(),
        State::Lost => GPU_IS_LOST,
        State::ResetRequired => RESET_REQUIRED,
    }
}

unsafe fn put<T>(out: *mut T, value: T) -> Code {
    if out.is_null() {
        return INVALID_ARGUMENT;
    }
    unsafe { out.write(value) };
    SUCCESS
}

unsafe fn put_text(out: *mut c_char, size: c_uint, text: &str) -> Code {
    if text.len() >= size as usize {
        return INSUFFICIENT_SIZE;
    }
    unsafe {
        ptr::copy_nonoverlapping(text.as_ptr().cast(), out, text.len());
        put(out.add(text.len()), 0)
    }
}

fn handle(device: &'static Device) -> Handle {
    ptr::from_ref(device).cast_mut().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Code {
    host().map_or(UNKNOWN, |host| match host.init {
        Init::Ok => SUCCESS,
        Init::Hang => hang(),
        Init::Crash => process::exit(139),
        Init::DriverNotLoaded => DRIVER_NOT_LOADED,
        Init::VersionMismatch => VERSION_MISMATCH,
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Code {
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut c_char, size: c_uint) -> Code {
    let version = host().and_then(|host| host.driver_version.as_deref());
    unsafe { put_text(out, size, version.unwrap_or("580.65.06")) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCount_v2(out: *mut c_uint) -> Code {
    host().map_or(UNKNOWN, |host| unsafe { put(out, host.gpus.len() as c_uint) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: *mut Handle) -> Code {
    let gpu = host().and_then(|host| host.gpus.get(index as usize));
    gpu.map_or(INVALID_ARGUMENT, |gpu| unsafe { put(out, handle(gpu)) })
}

/// Exports `name(handle, arguments...)`, answered by an expression of type `Option<Code>`.
macro_rules! device_queries {
    ($($name:ident($device:ident $(, $argument:ident: $type:ty)*) => $answer:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(handle: Handle $(, $argument: $type)*) -> Code {
            unsafe { with(handle, |$device| $answer) }
        }
    )*};
}

device_queries! {
    nvmlDeviceGetName(gpu, out: *mut c_char, size: c_uint) => Some(put_text(out, size, gpu.model.as_ref()?));
    nvmlDeviceGetUUID(gpu, out: *mut c_char, size: c_uint) => Some(put_text(out, size, gpu.uuid.as_ref()?));
    nvmlDeviceGetSerial(gpu, out: *mut c_char, size: c_uint) => Some(put_text(out, size, gpu.serial.as_ref()?));
    nvmlDeviceGetMinorNumber(gpu, out: *mut c_uint) => Some(put(out, gpu.minor?));
    nvmlDeviceGetPciInfo_v3(gpu, out: *mut nvmlPciInfo_t) => {
        let bus_id = &mut out.as_mut()?.busId;
        Some(put_text(bus_id.as_mut_ptr(), bus_id.len() as c_uint, &bus_id_of(gpu.pci_address.as_ref()?)))
    };
    nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu, link: c_uint, out: *mut nvmlPciInfo_t) => {
        let (bus_id, peer) = (&mut out.as_mut()?.busId, gpu.nvlink_peers.get(link as usize)?);
        Some(put_text(bus_id.as_mut_ptr(), bus_id.len() as c_uint, &bus_id_of(peer)))
    };
    nvmlDeviceGetMemoryInfo_v2(gpu, out: *mut nvmlMemory_v2_t) => {
        let (memory, total) = (out.as_mut()?, gpu.memory_mib? << 20);
        (memory.total, memory.used) = (total, gpu.used_mib << 20);
        memory.free = total.saturating_sub(memory.used);
        Some(SUCCESS)
    };
    nvmlDeviceGetCudaComputeCapability(gpu, major: *mut c_int, minor: *mut c_int) =>
        gpu.compute_capability.map(|version| put(major, version.0).max(put(minor, version.1)));
    nvmlDeviceGetMigMode(gpu, current: *mut c_uint, pending: *mut c_uint) =>
        gpu.mig.as_ref().map(|_| put(current, 1).max(put(pending, 1)));
    nvmlDeviceGetMaxMigDeviceCount(gpu, out: *mut c_uint) => Some(put(out, gpu.mig.as_ref()?.len().max(7) as c_uint));
    nvmlDeviceGetMigDeviceHandleByIndex(gpu, index: c_uint, out: *mut Handle) => {
        let slot = gpu.mig.as_ref()?.get(index as usize).and_then(Option::as_ref);
        Some(slot.map_or(NOT_FOUND, |instance| put(out, handle(instance))))
    };
    nvmlDeviceGetEccMode(gpu, current: *mut c_uint, pending: *mut c_uint) =>
        gpu.ecc.as_ref().map(|_| put(current, 1).max(put(pending, 1)));
    nvmlDeviceGetTotalEccErrors(gpu, uncorrected: c_uint, aggregate: c_uint, out: *mut u64) => {
        let ecc = gpu.ecc.as_ref()?;
        Some(match (uncorrected, aggregate) {
            (0, 0) => put(out, ecc.volatile_corrected),
            (1, 0) => put(out, ecc.volatile_uncorrected),
            (0, 1) => put(out, ecc.aggregate_corrected),
            (1, 1) => put(out, ecc.aggregate_uncorrected),
            _ => INVALID_ARGUMENT,
        })
    };
    nvmlDeviceGetCurrentClocksThrottleReasons(gpu, out: *mut u64) =>
        Some(put(out, gpu.slowdowns.iter().fold(0, |bits, reason| bits | *reason as u64)));
    nvmlDeviceGetNvLinkState(gpu, link: c_uint, out: *mut c_uint) =>
        Some(put(out, (*gpu.nvlinks.get(link as usize)?).into()));
    nvmlDeviceGetNvLinkErrorCounter(gpu, _link: c_uint, counter: c_uint, out: *mut u64) =>
        gpu.nvlink_errors.map(|(replays, recoveries)| put(out, *[replays, recoveries].get(counter as usize).unwrap_or(&0)));
    nvmlDeviceGetPcieReplayCounter(gpu, out: *mut c_uint) => Some(put(out, gpu.pcie_replays?));
    nvmlDeviceGetTemperature(gpu, _sensor: c_uint, out: *mut c_uint) => Some(put(out, gpu.temperature?));
    nvmlDeviceGetTemperatureThreshold(gpu, _kind: c_uint, out: *mut c_uint) => gpu.temperature.map(|_| put(out, 90));
    nvmlDeviceGetUtilizationRates(gpu, out: *mut nvmlUtilization_t) =>
        Some(put(out, nvmlUtilization_t { gpu: gpu.busy_percent?, memory: 0 }));
    nvmlDeviceGetComputeRunningProcesses_v3(gpu, count: *mut c_uint, out: *mut nvmlProcessInfo_t) => {
        let pids = gpu.processes.as_ref()?;
        if (count.replace(pids.len() as c_uint) as usize) < pids.len() {
            return Some(INSUFFICIENT_SIZE);
        }
        pids.iter().enumerate().for_each(|(index, pid)| (*out.add(index)).pid = *pid);
        Some(SUCCESS)
    };
    nvmlDeviceGetFieldValues(gpu, count: c_int, values: *mut nvmlFieldValue_t) => {
        for value in slice::from_raw_parts_mut(values, count.try_into().ok()?) {
            let number = field(gpu, value.fieldId);
            value.nvmlReturn = number.map_or(NOT_SUPPORTED, |_| SUCCESS);
            value.valueType = UNSIGNED_LONG_LONG;
            value.value.ullVal = number.unwrap_or(0);
        }
        Some(SUCCESS)
    };
}

/// NVML writes a longer domain than the kernel does, and capitals.
fn bus_id_of(address: &str) -> String {
    format!("{:0>16}", address.to_uppercase())
}

fn field(gpu: &Device, id: u32) -> Option<u64> {
    let (rows, pages) = (gpu.remapped_rows.as_ref(), gpu.retired_pages.as_ref());
    Some(match id {
        NVML_FI_DEV_REMAPPED_COR => rows?.correctable,
        NVML_FI_DEV_REMAPPED_UNC => rows?.uncorrectable,
        NVML_FI_DEV_REMAPPED_PENDING => rows?.pending.into(),
        NVML_FI_DEV_REMAPPED_FAILURE => rows?.failed.into(),
        NVML_FI_DEV_RETIRED_SBE => pages?.single_bit,
        NVML_FI_DEV_RETIRED_DBE => pages?.double_bit,
        NVML_FI_DEV_RETIRED_PENDING => pages?.pending.into(),
        NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => gpu.recovery_action?,
        _ => return None,
    })
}
