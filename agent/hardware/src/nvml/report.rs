//! What the NVML child tells the agent. `None` means unsupported or unreadable, never "fine".

use serde::{Deserialize, Serialize};

use crate::pci::PciAddress;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NvmlReport {
    /// If set, nothing is known about the GPUs.
    pub failure: Option<NvmlFailure>,
    pub driver_version: Option<String>,
    // Has no default, so that stray JSON is not taken for a host without GPUs.
    pub gpus: Vec<NvmlGpu>,
}

impl NvmlReport {
    pub fn gpu(&self, address: PciAddress) -> Option<&NvmlGpu> {
        self.gpus.iter().find(|gpu| gpu.pci_address == Some(address))
    }
}

impl From<NvmlFailure> for NvmlReport {
    fn from(failure: NvmlFailure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum NvmlFailure {
    #[error("NVML (libnvidia-ml.so.1) is not installed")]
    NoLibrary,
    #[error("NVML (libnvidia-ml.so.1) cannot be loaded: {0}")]
    BrokenLibrary(String),
    #[error("NVML says that the NVIDIA driver is not loaded")]
    DriverNotLoaded,
    #[error("NVML and the loaded NVIDIA driver have different versions; reboot or reload the driver")]
    VersionMismatch,
    #[error("NVML may not open the NVIDIA device files")]
    NoPermission,
    /// Also while a child that timed out earlier cannot be killed.
    #[error("NVML did not answer in time; the NVIDIA driver may be hung")]
    TimedOut,
    #[error("NVML failed: {0}")]
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NvmlGpu {
    pub index: u32,
    /// The first query that failed for another reason than lack of support.
    pub fault: Option<GpuFault>,
    pub pci_address: Option<PciAddress>,
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub minor: Option<u32>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub mig: Option<Mig>,
    pub ecc: Option<Ecc>,
    pub remapped_rows: Option<RemappedRows>,
    pub retired_pages: Option<RetiredPages>,
    pub slowdowns: Option<Vec<Slowdown>>,
    pub nvlinks: Vec<NvLink>,
    /// The device at the far end of each active link.
    pub nvlink_peers: Vec<PciAddress>,
    pub fabric: Option<NvmlFabric>,
    /// What the driver says has to be done, unless that is nothing.
    pub recovery_action: Option<RecoveryAction>,
    /// Over all links, since the last reset.
    pub nvlink_errors: Option<NvLinkErrors>,
    pub pcie_replays: Option<u64>,
    /// Degrees Celsius until the hardware slows it down.
    pub thermal_margin: Option<i64>,
    pub busy_percent: Option<u32>,
    #[serde(rename = "usedMiB")]
    pub used_mib: Option<u64>,
    /// Those with a compute context.
    pub processes: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecoveryAction {
    Reset,
    Reboot,
    /// Its traffic to other GPUs has to stop before the driver can say more.
    DrainPeerTraffic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NvLinkErrors {
    /// CRC errors and replays, which cost bandwidth.
    pub corrected: u64,
    /// How often a link had to retrain.
    pub recoveries: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum GpuFault {
    #[error("it has fallen off the bus")]
    Lost,
    #[error("it needs a reset")]
    ResetRequired,
    #[error("{0}")]
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mig {
    pub enabled: bool,
    pub enabled_after_reset: bool,
    pub instances: Vec<MigDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MigDevice {
    pub index: u32,
    pub profile: Option<String>,
    pub uuid: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    pub ids: Option<MigIds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MigIds {
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

/// Volatile counts start when the driver loads; aggregate ones cover the GPU's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ecc {
    pub enabled: bool,
    pub volatile_corrected: Option<u64>,
    pub volatile_uncorrected: Option<u64>,
    pub aggregate_corrected: Option<u64>,
    pub aggregate_uncorrected: Option<u64>,
}

/// Ampere and later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemappedRows {
    pub correctable: u64,
    pub uncorrectable: u64,
    pub pending: bool,
    pub failed: bool,
}

/// Before Ampere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetiredPages {
    pub single_bit: u64,
    pub double_bit: u64,
    pub pending: bool,
}

/// Why the clocks are held down, other than by idleness or a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Slowdown {
    /// Normal under load.
    PowerCap,
    SoftwareThermal,
    Hardware,
    HardwareThermal,
    PowerBrake,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvLink {
    pub index: u32,
    pub active: bool,
}

/// The GPU's registration with the NVLink fabric manager, on Hopper and later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NvmlFabric {
    pub state: FabricState,
    pub cluster_uuid: Option<String>,
    pub clique_id: Option<u32>,
    /// The driver's summary, such as `Unhealthy` or `Limited Capacity`, unless all is well.
    pub ill_health: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FabricState {
    NotStarted,
    InProgress,
    Registered,
    Failed(String),
}
