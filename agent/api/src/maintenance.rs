//! `HostMaintenance`: a period for which some hosts are taken out of service.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::{Hold, HoldSource, MAINTENANCE_PREFIX, RequestTime, Seconds, UtcTime};

use crate::member::JobSummary;

pub const MAX_NAME_CHARS: usize = 40;
pub const MAX_MINUTES: u32 = 90 * 24 * 60;

/// Which hosts, when, and for what.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "HostMaintenance",
    plural = "hostmaintenances",
    namespaced,
    status = "MaintenanceStatus",
    doc = "Takes hosts out of service for a period. It is a Slurm reservation from the moment that it is made, so \
           no new job runs into it. Deleting it cancels it.",
    validation = Rule::new("size(self.metadata.name) <= 40").message("the name must be at most 40 characters"),
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Start","type":"string","jsonPath":".spec.start"}"#,
    printcolumn = r#"{"name":"Minutes","type":"integer","jsonPath":".spec.durationMinutes"}"#,
    printcolumn = r#"{"name":"Hosts","type":"integer","jsonPath":".status.hosts"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceSpec {
    /// Member names or Slurm hostlists, such as gpu[01-16].
    #[schemars(length(min = 1, max = 1024), inner(length(max = 65_536), pattern(r"^[\[\]a-z0-9.,-]+$")))]
    pub hosts: Vec<String>,
    /// When it begins, such as 2027-01-12T08:00:00Z.
    pub start: RequestTime,
    /// How long it lasts.
    #[schemars(range(min = 1, max = 129_600))]
    pub duration_minutes: u32,
    /// Why, in one line. It becomes part of the nodes' reason in Slurm.
    #[serde(default)]
    #[schemars(length(max = 256), pattern(r"^[^\x00-\x1f\x7f]*$"))]
    pub reason: String,
    /// Each host runs its before-reboot hook and reboots, whatever the pool's maxUnavailable and rebootWindows.
    #[serde(default)]
    pub reboot: bool,
}

impl MaintenanceSpec {
    pub fn start(&self) -> Seconds {
        RequestTime::seconds(Some(&self.start))
    }

    pub fn end(&self) -> Seconds {
        self.start() + Seconds::from(self.duration_minutes) * 60
    }
}

impl HostMaintenance {
    /// `None` until the controller has seen the latest edit.
    pub fn current_status(&self) -> Option<&MaintenanceStatus> {
        self.status.as_ref().filter(|status| Some(status.observed_generation) == self.metadata.generation)
    }

    pub fn has_finished(&self) -> bool {
        self.current_status().is_some_and(|status| status.phase == MaintenancePhase::Finished)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum MaintenancePhase {
    Scheduled,
    Active,
    Overrunning,
    Finished,
    #[default]
    #[serde(other)]
    Unknown,
}

/// What the controller found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MaintenanceStatus {
    /// The generation of the spec that this answers.
    pub observed_generation: i64,
    /// Scheduled, Active, Overrunning while a reboot that has begun outlasts the period, or Finished.
    pub phase: MaintenancePhase,
    /// How many of the hosts are members.
    pub hosts: u32,
    /// Slurm starts no job that would run into the period.
    pub reserved: bool,
    /// How it stands, and what is wrong.
    pub message: String,
    /// How many jobs on the hosts may still run when it begins. They are never killed.
    pub overlap_count: u32,
    /// Up to 50 of those jobs, the last to end first.
    pub overlapping_jobs: Vec<OverlappingJob>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OverlappingJob {
    #[serde(flatten)]
    pub job: JobSummary,
    /// Those of the hosts that it runs on.
    pub hosts: String,
}

/// A HostMaintenance, as one of its hosts is told of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MaintenanceOrder {
    /// The HostMaintenance's name.
    #[schemars(length(max = 63))]
    pub name: String,
    /// When it begins.
    pub start: UtcTime,
    /// When it ends.
    pub end: UtcTime,
    /// Why.
    #[schemars(length(max = 256))]
    pub reason: String,
    /// The host reboots.
    pub reboot: bool,
    /// When the controller began it. While this is set, the node is held.
    pub began: Option<UtcTime>,
}

impl MaintenanceOrder {
    pub fn hold(&self) -> Option<Hold> {
        let name = format!("{MAINTENANCE_PREFIX}{}", self.name);
        self.began.map(|_| Hold::new(HoldSource::Spec, &name, &self.reason))
    }

    /// The time of its request to reboot, or 0.
    pub fn reboot_at(&self) -> Seconds {
        self.began.filter(|_| self.reboot).unwrap_or_default().0
    }
}

impl std::fmt::Display for MaintenanceOrder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [start, end] = [self.start.0, self.end.0].map(crate::format_time);
        write!(f, "maintenance {} from {start} until {end}", self.name)?;
        f.write_str(if self.reboot { ", with a reboot" } else { "" })
    }
}
