//! What a probe saw, and what is shown of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Check;
use crate::{Hold, HoldSource, Seconds, one_line};

/// A fault that stands. Its text does not change while the fault does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    pub check: Check,
    pub device: String,
    /// The device's slot, serial number or UUID, as far as the host tells them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub part: String,
    /// Names the device and the fault.
    pub message: String,
    pub next_step: String,
    /// When it began (RFC 3339).
    #[serde(skip_serializing_if = "String::is_empty")]
    pub since: String,
    /// The log line or the reading that first showed it. It may hold a job's text, so Slurm never gets it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub evidence: String,
    pub drains: bool,
    /// Stays until a resume or, unless it needs a new part, a reboot with clean checks.
    pub latched: bool,
    /// The host has all that it ever had, and falls short only of the pool's `expect`.
    #[serde(skip)]
    pub only_expected: bool,
    /// A reboot may mend it.
    pub repairable: bool,
    /// No reboot mends it, though one hides it.
    #[serde(skip)]
    pub needs_part: bool,
}

impl Finding {
    /// The fault, the part and the next step, in one line.
    pub fn describe(&self) -> String {
        let part = if self.part.is_empty() { String::new() } else { format!(" [{}]", self.part) };
        format!("{}{part}: {}", self.message, self.next_step)
    }

    /// The hold that it puts on the node, if it drains.
    pub fn hold(&self) -> Option<Hold> {
        let reason = || format!("{} ({})", self.message, self.next_step);
        self.drains.then(|| Hold::new(HoldSource::Health, self.check.name(), &reason()))
    }
}

/// When a fault begins and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultTiming {
    /// Damped as it goes and, unless it is definite, as it comes.
    #[serde(rename = "passing")]
    Damped,
    /// Stands exactly as long as it is seen.
    #[serde(rename = "plain")]
    Immediate,
    /// Stays after it is no longer seen.
    #[default]
    #[serde(rename = "latching", other)]
    Latched,
}

/// One observation, before damping and policy.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fault {
    pub check: Check,
    pub device: String,
    /// Tells apart the faults of one device under one check.
    pub kind: String,
    /// An Xid or SXid.
    pub code: Option<u32>,
    pub message: String,
    pub next_step: String,
    /// Worth a drain, if its check drains.
    pub serious: bool,
    #[serde(rename = "nature")]
    pub timing: FaultTiming,
    /// It cannot be a flicker, so it counts at once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub definite: bool,
    /// The error counter behind it. After a resume, only another value is a fault.
    pub count: Option<u64>,
    /// The host has all that it ever had, and falls short only of the pool's `expect`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_expected: bool,
    /// A reboot may mend it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repairable: bool,
    /// The name of the kernel rule that found it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rule: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub part: String,
    pub since: Option<Seconds>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub evidence: String,
    /// It is a fault only if `count` rises this fast.
    #[serde(skip)]
    pub limits: Option<RateLimits>,
}

/// How far a counter may rise within `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimits {
    pub window: Duration,
    pub report_at: u64,
    pub drain_at: Option<u64>,
}

impl RateLimits {
    pub const fn in_ten_minutes(report_at: u64, drain_at: Option<u64>) -> Self {
        Self { window: Duration::from_secs(600), report_at, drain_at }
    }
}

/// What one run of a probe found.
pub enum ProbeVerdict {
    /// All that is wrong. The probe's other faults end.
    Complete(Vec<Fault>),
    /// The probe could not look at everything, so its earlier faults stand beside these.
    Partial(Vec<Fault>),
    /// Its earlier faults stand. This one is serious only if the probe has given a verdict before.
    CannotRun(Box<Fault>),
}

impl From<Option<Fault>> for ProbeVerdict {
    fn from(fault: Option<Fault>) -> Self {
        Self::Complete(Vec::from_iter(fault))
    }
}

impl Fault {
    /// A serious, damped fault, whose message is `device` and then `what`.
    pub fn new(check: Check, device: &str, what: &str, next_step: &str) -> Self {
        Self {
            check,
            device: one_line(device, 270),
            message: one_line(&format!("{} {what}", one_line(device, 100)), 240),
            next_step: one_line(next_step, 200),
            serious: true,
            timing: FaultTiming::Damped,
            ..Self::default()
        }
    }

    /// For a sentence that does not start with the device.
    pub fn message(self, message: &str) -> Self {
        Self { message: one_line(message, 240), ..self }
    }

    pub fn kind(self, kind: &str) -> Self {
        Self { kind: kind.to_owned(), ..self }
    }

    pub fn part(self, part: &str) -> Self {
        Self { part: one_line(part, 160), ..self }
    }

    pub fn evidence(self, evidence: &str) -> Self {
        Self { evidence: one_line(evidence, 400), ..self }
    }

    /// For a counter of errors that a healthy device makes too. [`super::Rates`] decides.
    pub fn if_rising(self, count: u64, limits: RateLimits) -> Self {
        Self { count: Some(count), limits: Some(limits), ..self }
    }

    /// The device without the words for its kind: `nvme0` of `drive nvme0`.
    pub fn device_name(&self) -> &str {
        self.device.trim_end_matches('/').rsplit(' ').next().unwrap_or_default()
    }

    /// Whether the device goes by `name`, or is a port of that adapter or a part of that drive.
    pub fn is_about(&self, name: &str) -> bool {
        let (device, name) = (self.device.trim_end_matches('/'), name.trim_end_matches('/'));
        let last = self.device_name();
        let is_port = !name.is_empty() && last.split_once('/').is_some_and(|(adapter, _)| adapter == name);
        let ends_so = device.strip_suffix(name).is_some_and(|kind| kind.is_empty() || kind.ends_with(' '));
        ends_so || is_port || self.check == Check::Storage && is_on_drive(last, name)
    }

    pub fn serious_if(self, serious: bool) -> Self {
        Self { serious, ..self }
    }

    pub fn only_expected_if(self, only_expected: bool) -> Self {
        Self { only_expected, ..self }
    }

    pub fn repairable_if(self, repairable: bool) -> Self {
        Self { repairable, ..self }
    }

    pub fn repairable(self) -> Self {
        self.repairable_if(true)
    }

    pub fn minor(self) -> Self {
        self.serious_if(false)
    }

    pub fn definite(self) -> Self {
        Self { definite: true, ..self }
    }

    pub fn immediate(self) -> Self {
        Self { timing: FaultTiming::Immediate, ..self }
    }

    pub fn latched(self) -> Self {
        Self { timing: FaultTiming::Latched, ..self }
    }

    pub fn counted(self, count: u64) -> Self {
        Self { count: Some(count), ..self.latched() }
    }

    /// No reboot mends it, though one hides it. Derived, so that it holds for faults stored by any release.
    pub fn needs_part(&self) -> bool {
        self.timing == FaultTiming::Latched
            && match self.check {
                Check::Xid => self.code == Some(64),
                Check::Gpu => self.kind == "remap-failed",
                Check::Amd => self.kind == "amd-bad-pages",
                Check::Memory => true,
                _ => false,
            }
    }

    /// The same fault, whatever its wording.
    pub fn is(&self, other: &Self) -> bool {
        (self.check, self.code, self.serious, &self.device, &self.kind)
            == (other.check, other.code, other.serious, &other.device, &other.kind)
    }
}

/// Whether `device` is `drive` or a part of it: `nvme1` has `nvme1n1p2` but not `nvme10n1`, and `sda` has
/// `sda1` but not `sdaa`.
pub fn is_on_drive(device: &str, drive: &str) -> bool {
    let is_numbered = drive.ends_with(|c: char| c.is_ascii_digit());
    let next = device.strip_prefix(drive).map(|rest| rest.chars().next());
    next.is_some_and(|next| next.is_none_or(|next| next.is_ascii_digit() != is_numbered))
}
