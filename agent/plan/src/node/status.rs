//! How the node is, for the member's status, local commands and systemd.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::maintenance::Requests;
use crate::fleet::Work;
use crate::{ConditionType, Hold};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus {
    pub phase: Phase,
    pub conditions: Vec<NodeCondition>,
    /// The faults come first.
    pub holds: Vec<Hold>,
    pub work: WorkReport,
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
    Down,
    Leaving,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub const ALL: [Self; 8] = {
        use Phase::*;
        [Joining, Ready, Draining, Drained, Standby, Down, Leaving, Unknown]
    };
}

/// `status.agent.work`, which explains each field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkReport {
    pub wants: Vec<Work>,
    pub message: String,
    pub pending: bool,
    pub begun: bool,
    pub away: bool,
    pub failure: Option<String>,
    pub finished: Option<String>,
    pub served: Requests,
    pub repairs: u32,
}
