//! One time that a fault kept a host out: from the first finding until the host had passed its tests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::part;
use crate::health::{Check, Finding};
use crate::{Seconds, UtcTime, one_line};

/// These stand where a check's name would, for a failed test and for a host that had to be power-cycled.
pub const TEST: &str = "test";
pub const HUNG: &str = "hung";
const MAX_FAULTS: usize = 4;
const MAX_ATTEMPTS: usize = 16;
const MAX_JOBS: usize = 32;

/// One of an incident's faults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IncidentFault {
    /// The check that found it, or test, or hung.
    #[schemars(length(max = 16))]
    pub check: String,
    /// The device.
    #[schemars(length(max = 64))]
    pub device: String,
    /// The device's slot, serial number or UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 160))]
    pub part: String,
    /// What was wrong.
    #[schemars(length(max = 240))]
    pub message: String,
    /// The log line or the reading that showed it.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 400))]
    pub evidence: String,
    /// The hardware is at fault, and not the host's software or settings.
    pub hardware: bool,
    /// It calls for a new part.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_part: bool,
}

impl IncidentFault {
    pub fn of(finding: &Finding) -> Self {
        Self {
            check: finding.check.name().to_owned(),
            device: one_line(&finding.device, 64),
            part: one_line(&finding.part, 160),
            message: one_line(&finding.message, 240),
            evidence: one_line(&finding.evidence, 400),
            hardware: finding.check.is_about_hardware()
                && finding.check != Check::Log
                && !finding.only_expected,
            needs_part: finding.needs_part,
        }
    }

    /// A hardware fault that no check has found.
    pub fn of_host(check: &str, device: &str, message: &str) -> Self {
        let (check, device, message) = (check.to_owned(), one_line(device, 64), one_line(message, 240));
        Self { check, device, message, hardware: true, ..Self::default() }
    }

    /// Such as `GPU 0000:12:00.0 logged Xid 79 [serial 1322]`.
    pub fn describe(&self) -> String {
        if self.part.is_empty() { self.message.clone() } else { format!("{} [{}]", self.message, self.part) }
    }

    pub fn identity(&self) -> Option<&str> {
        part::identity(&self.part)
    }
}

// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RepairStep {
    #[strum(to_string = "GPU reset")]
    ResetGpu,
    #[strum(to_string = "reboot")]
    Reboot,
    #[strum(to_string = "power cycle")]
    PowerCycle,
    #[strum(to_string = "test")]
    Test,
    #[strum(to_string = "quarantine")]
    Quarantine,
    #[default]
    #[serde(other)]
    #[strum(to_string = "by hand")]
    ByHand,
}

/// Something that was tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RepairAttempt {
    /// When.
    pub at: UtcTime,
    /// ResetGpu, Reboot, PowerCycle, Test, Quarantine or ByHand.
    pub step: RepairStep,
    /// How it ended. Empty while it is under way.
    #[schemars(length(max = 240))]
    pub outcome: String,
}

/// One time that a fault kept the host out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Incident {
    /// Counts this host's incidents.
    pub number: u32,
    /// When the first fault began.
    pub began: UtcTime,
    /// When the faults were gone and the tests had passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned: Option<UtcTime>,
    /// The first faults that were found.
    #[schemars(length(max = 4))]
    pub faults: Vec<IncidentFault>,
    /// It counts toward a quarantine.
    pub counts: bool,
    /// The GPUs that the host has.
    pub gpus: u32,
    /// The first jobs that were on the host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub jobs: Vec<u32>,
    /// The latest of what was tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tried: Vec<RepairAttempt>,
    /// The repairs that will not be tried again before a resume.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub spent: Vec<RepairStep>,
    /// The jobs have been told.
    pub jobs_told: bool,
    /// The site's hook has run.
    pub hook_ran: bool,
}

impl Incident {
    pub fn is_about_hardware(&self) -> bool {
        self.faults.iter().any(|fault| fault.hardware)
    }

    /// The fault that it is booked under: the first that is the hardware's and names its part.
    pub fn cause(&self) -> Option<&IncidentFault> {
        self.faults.iter().min_by_key(|fault| (!fault.hardware, fault.identity().is_none()))
    }

    pub fn gpu_seconds(&self, now: Seconds) -> u64 {
        self.returned.map_or(now, |at| at.0).saturating_sub(self.began.0).saturating_mul(self.gpus.into())
    }

    /// A part's labels may be read only after its fault.
    pub(crate) fn add_fault(&mut self, fault: IncidentFault) {
        let is_same =
            |known: &&mut IncidentFault| (&known.check, &known.device) == (&fault.check, &fault.device);
        if let Some(known) = self.faults.iter_mut().find(is_same) {
            if known.part.is_empty() {
                known.part = fault.part;
            }
            known.needs_part |= fault.needs_part;
            return;
        }
        if fault.hardware && !self.is_about_hardware() {
            self.faults.truncate(MAX_FAULTS - 1);
            (self.jobs_told, self.hook_ran) = (false, false);
        }
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }

    pub(crate) fn add_jobs(&mut self, jobs: &[u32]) {
        self.jobs.extend(jobs);
        self.jobs.sort_unstable();
        self.jobs.dedup();
        self.jobs.truncate(MAX_JOBS);
    }

    pub(crate) fn note(&mut self, step: RepairStep, outcome: &str, now: Seconds) {
        self.tried.drain(..self.tried.len().saturating_sub(MAX_ATTEMPTS - 1));
        self.tried.push(RepairAttempt { at: UtcTime(now), step, outcome: one_line(outcome, 240) });
    }

    pub(crate) fn is_under_way(&self, step: RepairStep) -> bool {
        self.tried.iter().any(|attempt| attempt.step == step && attempt.outcome.is_empty())
    }

    /// Does nothing unless the step is under way.
    pub(crate) fn end(&mut self, step: RepairStep, outcome: &str) {
        let is_open = |attempt: &&mut RepairAttempt| attempt.step == step && attempt.outcome.is_empty();
        let Some(attempt) = self.tried.iter_mut().find(is_open) else { return };
        attempt.outcome = one_line(outcome, 240);
        if !self.spent.contains(&step) {
            self.spent.push(step);
        }
    }
}
