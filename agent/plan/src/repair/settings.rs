//! `HostPool.spec.repair`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Seconds;

/// What a host may try by itself against a fault, once its jobs have ended, and when it is quarantined. The
/// steps are a reset of the GPU, then rollout.repairReboots, then a power cycle.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RepairSettings {
    /// Reset a GPU whose fault a reset may mend.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reset_gpus: bool,
    /// Cycle the power of a host that is hung, or that reboots have not mended. Needs spec.bmc.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub power_cycle: bool,
    /// How long a host must have been silent before it counts as hung. Default 600.
    #[schemars(range(min = 1, max = 86_400))]
    pub hung_seconds: Option<u32>,
    /// How many hosts may be in repair at once. The default is 10% of the pool, and at least one.
    #[schemars(range(min = 1, max = 1000))]
    pub max_hosts: Option<u32>,
    /// A host or a part is quarantined at this many hardware faults within quarantineDays. Default 3, and 0
    /// quarantines nothing.
    #[schemars(range(max = 32))]
    pub quarantine_faults: Option<u32>,
    /// Default 14.
    #[schemars(range(min = 1, max = 365))]
    pub quarantine_days: Option<u32>,
}

impl RepairSettings {
    pub fn hung_seconds(&self) -> Seconds {
        self.hung_seconds.unwrap_or(600).into()
    }

    pub fn max_hosts(&self, hosts: usize) -> usize {
        self.max_hosts.map_or(hosts / 10, |most| most as usize).clamp(1, 1000)
    }

    /// `None` if nothing is quarantined.
    pub fn quarantine_faults(&self) -> Option<u32> {
        Some(self.quarantine_faults.unwrap_or(3)).filter(|faults| *faults > 0)
    }

    pub fn quarantine_days(&self) -> u32 {
        self.quarantine_days.unwrap_or(14)
    }

    /// Faults before this time no longer count.
    pub fn window_start(&self, now: Seconds) -> Seconds {
        now.saturating_sub(u64::from(self.quarantine_days()) * 86_400)
    }
}
