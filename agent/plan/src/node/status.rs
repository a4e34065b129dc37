//! How the node is, for the member's status, local commands and systemd.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RequestTime;
use crate::burn_in::TestStatus;
use crate::fleet::Work;
use crate::repair::PowerCause;
use crate::{ConditionType, Hold};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus {
    pub phase: Phase,
    pub conditions: Vec<NodeCondition>,
    /// The faults come first.
    pub holds: Vec<Hold>,
    pub work: WorkStatus,
    pub tests: TestStatus,
    /// A fault that waiting will not mend.
    pub blocker: Option<String>,
    pub drained: bool,
    /// The spec that it answers.
    pub generation: Option<i64>,
    /// It is worth writing into the member.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub kind: ConditionType,
    /// `None` for unknown.
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl NodeStatus {
    pub(super) fn condition(&self, kind: ConditionType) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Phase {
    Joining,
    Ready,
    Draining,
    Drained,
    Standby,
    Testing,
    Down,
    Leaving,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub const ALL: [Self; 9] = {
        use Phase::*;
        [Joining, Ready, Draining, Drained, Standby, Testing, Down, Leaving, Unknown]
    };
}

/// The host's planned work.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkStatus {
    /// The work for which the host wants its turn: Record (to re-register in Slurm), Reboot or Restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub wants: Vec<Work>,
    /// What the host is doing, or what it is waiting for.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512))]
    pub message: String,
    /// The host still has to re-register, reboot or restart slurmd, or is doing so now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    /// The host is to reboot, and no reboot window is open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_window: bool,
    /// The host has no job left, and reboots once the controller has evicted its Node's pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_eviction: bool,
    /// The host has begun the work. So far it may only have run the site's hook.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub begun: bool,
    /// The host is out of service for the work, and has not come back yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub away: bool,
    /// What has gone wrong. If it is this host's turn, the failure halts the pool's rollout.
    #[schemars(length(max = 512))]
    pub failure: Option<String>,
    /// The id of the last turn that the host has finished.
    #[schemars(length(max = 32))]
    pub finished: Option<String>,
    /// The latest rebootAt for which the host has rebooted.
    pub rebooted_for: Option<RequestTime>,
    /// The latest restartAt for which the host has restarted slurmd.
    pub restarted_for: Option<RequestTime>,
    /// How many times in a row the host has rebooted to repair a fault.
    pub repairs: u32,
    /// The host is in repair, or has no job left and waits for its turn to be.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wants_repair: bool,
    /// Why the host asks the controller to switch its power: Repair or Standby.
    pub wants_power: Option<PowerCause>,
    /// The host stays out until it has been repaired by hand.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// The latest repairedAt that the host has acted on.
    pub repaired_for: Option<RequestTime>,
}
