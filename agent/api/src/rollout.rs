//! The parts of the resources that steer and show planned work.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sna_plan::RequestTime;
use sna_plan::fleet::{Grant, RequiredVersions};
pub use sna_plan::node::WorkStatus;
use sna_plan::node::maintenance::Requests;

/// A key of `spec.drain` that also takes the host out of every rollout.
pub const SKIP: &str = "skip";

/// When and how hosts reboot, restart slurmd and apply changes.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// While this is true, no further host begins to re-register, restart slurmd or reboot, even for a
    /// repair.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Reboots every host once, not before this time, such as 2026-01-31T22:00:00Z. To reboot again, set a
    /// later time.
    pub reboot_at: Option<RequestTime>,
    /// Restarts every slurmd once, not before this time. Running jobs continue.
    pub restart_at: Option<RequestTime>,
    /// Reboot a host on which this file appears, such as /run/reboot-required.
    #[schemars(length(max = 255), pattern(r"^/[^\x00-\x1f\x7f]*$"))]
    pub reboot_required_file: Option<String>,
    /// When hosts may drain for a reboot, and reboot. Default: at any time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub reboot_windows: Vec<MaintenanceWindow>,
    /// The time zone of rebootWindows, such as Europe/Berlin. Default UTC.
    #[schemars(length(max = 64), pattern(r"^[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z0-9_+-]+)*$"))]
    pub time_zone: Option<String>,
    /// The versions that hosts must have. A host with another is not updated, and one that reboots into another
    /// has failed: it stays closed, and halts the rollout.
    pub versions: Option<RequiredVersions>,
    /// Before a host that is also a Kubernetes Node reboots, cordon it and evict its pods. Default true.
    pub evict_pods: Option<bool>,
    /// Reboot a host whose fault calls for it, at most this many times in a row. Default 0.
    #[schemars(range(max = 10))]
    pub repair_reboots: Option<u32>,
    /// How long a changed host must stay healthy before the next begins. Default 0.
    #[schemars(range(max = 86_400))]
    pub min_ready_seconds: Option<u32>,
    /// The rollout halts if a host has not come back into service after this many seconds. Default 1800.
    #[schemars(range(min = 1, max = 604_800))]
    pub return_timeout_seconds: Option<u32>,
    /// How long one of the site's hooks may run. Default 3600.
    #[schemars(range(min = 1, max = 604_800))]
    pub hook_timeout_seconds: Option<u32>,
}

impl Rollout {
    pub fn return_timeout(&self) -> u64 {
        self.return_timeout_seconds.unwrap_or(1800).into()
    }

    pub fn requests(&self) -> Requests {
        Requests {
            reboot: RequestTime::seconds(self.reboot_at.as_ref()),
            restart: RequestTime::seconds(self.restart_at.as_ref()),
        }
    }
}

/// A period that repeats every day, or on some days of the week.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MaintenanceWindow {
    /// The days on which it starts. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// Such as "22:00".
    #[schemars(pattern(r"^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// Such as "06:00". Unless it is after start, it is on the next day.
    #[schemars(pattern(r"^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub end: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl MaintenanceWindow {
    /// `weekday` counts from Monday, which is 0, and `minute` from midnight.
    pub fn contains(&self, weekday: u8, minute: u16) -> bool {
        let minutes = |time: &str| {
            let (hours, minutes) = time.split_once(':')?;
            Some(u16::from(hours.parse::<u8>().ok()?) * 60 + u16::from(minutes.parse::<u8>().ok()?))
        };
        let starts_on =
            |day: u8| self.days.is_empty() || self.days.iter().any(|listed| *listed as u8 == day % 7);
        match minutes(&self.start).zip(minutes(&self.end)) {
            Some((start, end)) if start < end => starts_on(weekday) && (start..end).contains(&minute),
            Some((start, end)) => {
                starts_on(weekday) && minute >= start || starts_on(weekday + 6) && minute < end
            }
            None => false,
        }
    }
}

/// Lends hosts in standby to Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lending {
    /// The effect of the taint that a Node has while it serves Slurm: NoSchedule, or NoExecute to evict pods too.
    #[serde(default)]
    pub effect: TaintEffect,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
pub enum TaintEffect {
    #[default]
    NoSchedule,
    NoExecute,
}

/// Permission for one host to do planned work. The HostPool records it before the host is told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Disruption {
    /// The member that holds it.
    pub member: String,
    #[serde(flatten)]
    pub grant: Grant,
    /// When the host began to reboot or restart (RFC 3339).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub away_since: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_on_which_it_starts() {
        let open = |start: &str, end: &str| {
            let window = MaintenanceWindow { days: vec![Day::Sun], start: start.into(), end: end.into() };
            let times = [(6, 0), (6, 1320), (0, 359), (0, 360), (0, 1320)];
            times.map(|(day, minute)| window.contains(day, minute))
        };
        assert_eq!(open("22:00", "06:00"), [false, true, true, false, false]);
        assert_eq!(open("00:00", "00:00"), [true, true, false, false, false]);
        assert_eq!(open("00:00", "22:00"), [true, false, false, false, false]);
        assert_eq!(open("late", "06:00"), [false; 5]);
    }
}
