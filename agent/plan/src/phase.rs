//! The one-word summary of a member.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BIRTH_REASON, Facts, Memory, NodeLookup, Seconds, Slurmd};

/// Slurm shows a released node as not responding until it has answered once more.
const RETURN_GRACE: Seconds = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

pub fn phase(memory: &Memory, facts: &Facts, now: Seconds) -> Phase {
    let record = match &facts.reading {
        _ if facts.leave.is_some() => return Phase::Leaving,
        NodeLookup::Unknown => return Phase::Unknown,
        NodeLookup::Missing => return Phase::Joining,
        NodeLookup::Found(record) => record,
    };
    let held = !facts.holds().is_empty();
    let returning = now.abs_diff(memory.last_release.max(memory.last_start)) < RETURN_GRACE;
    if record.down {
        Phase::Down
    } else if record.has_reason(BIRTH_REASON) && !held {
        Phase::Joining
    } else if facts.drained() && facts.in_standby {
        Phase::Standby
    } else if facts.drained() {
        Phase::Drained
    } else if record.closed() || held {
        Phase::Draining
    } else if facts.slurmd != Slurmd::Running || !facts.registered || record.not_responding {
        if returning { Phase::Joining } else { Phase::Down }
    } else if facts.checks_passed() && (record.idle || record.busy) {
        Phase::Ready
    } else {
        Phase::Unknown
    }
}
