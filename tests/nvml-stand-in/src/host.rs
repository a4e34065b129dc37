//! The JSON file that describes the pretended host.

use std::{env, fs, sync::OnceLock};

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Host {
    pub init: Init,
    pub driver_version: Option<String>,
    pub gpus: Vec<Device>,
}

/// What `nvmlInit` does.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Init {
    #[default]
    Ok,
    Hang,
    Crash,
    DriverNotLoaded,
    VersionMismatch,
}

/// A GPU or a MIG instance. What is left out is "not supported".
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Device {
    pub state: State,
    pub pci_address: Option<String>,
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub minor: Option<u32>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub compute_capability: Option<(i32, i32)>,
    /// Turns MIG on; `null` is an empty slot.
    pub mig: Option<Vec<Option<Device>>>,
    pub ecc: Option<Ecc>,
    pub remapped_rows: Option<RemappedRows>,
    pub retired_pages: Option<RetiredPages>,
    pub slowdowns: Vec<Slowdown>,
    /// Whether each link is active.
    pub nvlinks: Vec<bool>,
    /// The PCI address at the far end of each link.
    pub nvlink_peers: Vec<String>,
    /// Each link's count of replays, and of recoveries.
    pub nvlink_errors: Option<(u64, u64)>,
    /// NVML's number for it: 1 is a reset, and 2 a reboot.
    pub recovery_action: Option<u64>,
    pub pcie_replays: Option<u32>,
    /// In degrees Celsius. It slows down at 90.
    pub temperature: Option<u32>,
    pub busy_percent: Option<u32>,
    #[serde(rename = "usedMiB")]
    pub used_mib: u64,
    /// The ids of those with a compute context.
    pub processes: Option<Vec<u32>>,
}

/// How every query about a device ends.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    Ok,
    Hang,
    Lost,
    ResetRequired,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Ecc {
    pub volatile_corrected: u64,
    pub volatile_uncorrected: u64,
    pub aggregate_corrected: u64,
    pub aggregate_uncorrected: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RemappedRows {
    pub correctable: u64,
    pub uncorrectable: u64,
    pub pending: bool,
    pub failed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RetiredPages {
    pub single_bit: u64,
    pub double_bit: u64,
    pub pending: bool,
}

/// With NVML's bit for each.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Slowdown {
    Idle = 0x01,
    PowerCap = 0x04,
    Hardware = 0x08,
    SoftwareThermal = 0x20,
    HardwareThermal = 0x40,
    PowerBrake = 0x80,
}

/// Read once a process. `None` if the file is missing or wrong.
pub fn host() -> Option<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    let load = || -> Result<Host, Box<dyn std::error::Error>> {
        let path = env::var_os("NVML_STAND_IN").unwrap_or_else(|| "/etc/nvml-stand-in.json".into());
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    };
    HOST.get_or_init(|| load().inspect_err(|error| eprintln!("NVML stand-in: {error}")).ok()).as_ref()
}
