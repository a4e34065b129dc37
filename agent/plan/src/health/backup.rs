//! The part of the tracker that is kept off the host, for one that loses its disk.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Baseline, Check, Fault, FaultTiming, FaultTracker, LogPosition, entry::TrackedFault};
use crate::one_line;

const MAX_LATCHED: usize = 4;

/// What a reinstalled or diskless host gets back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthBackup {
    /// The boot that the latched faults belong to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub boot_id: String,
    /// The sequence number of the last kernel message that a resume has cleared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<u64>,
    /// The hardware that the host had when it joined, or when a change was last accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// The oldest latched faults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub latched: Vec<LatchedFault>,
}

/// A hardware fault that stays until a resume, or a reboot with clean checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LatchedFault {
    /// The check that found it.
    #[serde(default)]
    #[schemars(with = "String", length(max = 32))]
    pub check: Check,
    /// The faulty device.
    #[serde(default)]
    #[schemars(length(max = 48))]
    pub device: String,
    /// Which of the device's faults it is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 16))]
    pub kind: String,
    /// Its Xid or SXid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u32>,
    /// What is wrong.
    #[serde(default)]
    #[schemars(length(max = 100))]
    pub message: String,
    /// A reboot may mend it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repairable: bool,
}

impl FaultTracker {
    pub fn backup(&self) -> HealthBackup {
        let mut latched: Vec<_> = self.entries.iter().filter(|entry| entry.is_latched()).collect();
        // The others would end with the reboot that loses the disk.
        latched.sort_by_key(|entry| !entry.fault.needs_part());
        let latched = latched.into_iter().take(MAX_LATCHED).map(|TrackedFault { fault, .. }| LatchedFault {
            check: fault.check,
            device: one_line(&fault.device, 48),
            kind: one_line(&fault.kind, 16),
            code: fault.code,
            message: one_line(&fault.message, 100),
            repairable: fault.repairable,
        });
        let latched: Vec<_> = latched.collect();
        // Left out when nothing depends on it, so that a healthy host's reboot changes nothing here.
        let needs_boot = !latched.is_empty() || self.resumed_at.is_some();
        HealthBackup {
            boot_id: if needs_boot { one_line(&self.boot_id, 64) } else { String::new() },
            resumed_at: self.resumed_at,
            baseline: self.baseline.as_ref().map(Baseline::condensed),
            latched,
        }
    }
}

impl From<HealthBackup> for FaultTracker {
    fn from(HealthBackup { boot_id, resumed_at, baseline, latched }: HealthBackup) -> Self {
        let entry = |latched: LatchedFault| TrackedFault {
            fault: Fault {
                check: latched.check,
                device: one_line(&latched.device, 48),
                kind: one_line(&latched.kind, 16),
                code: latched.code,
                message: one_line(&latched.message, 100),
                next_step: "repair or replace it".into(),
                serious: true,
                repairable: latched.repairable,
                timing: FaultTiming::Latched,
                ..Fault::default()
            },
            ..TrackedFault::default()
        };
        let entries = latched.into_iter().take(MAX_LATCHED).map(entry).collect();
        let log = LogPosition { sequence: resumed_at, file: None };
        Self { boot_id, baseline, log, resumed_at, entries, ..Self::default() }
    }
}
