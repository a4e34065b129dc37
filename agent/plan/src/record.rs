//! What Slurm says about a node, reduced to what decisions need.

/// The outcome of asking Slurm about the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NodeLookup {
    /// No trustworthy answer.
    #[default]
    Unknown,
    /// Slurm confirmed that it has no such node.
    Missing,
    Found(SlurmNode),
}

impl NodeLookup {
    pub fn record(&self) -> Option<&SlurmNode> {
        match self {
            Self::Found(record) => Some(record),
            Self::Unknown | Self::Missing => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlurmNode {
    /// Positively without jobs. False for every state that this version does not know.
    pub idle: bool,
    /// Positively running or finishing jobs.
    pub busy: bool,
    pub down: bool,
    pub drain: bool,
    pub fail: bool,
    pub not_responding: bool,
    pub invalid_registration: bool,
    /// `scontrol reboot` is under way, which RESUME would cancel.
    pub rebooting: bool,
    pub reason: String,
    /// SlurmUser set the reason, as it does for Slurm's own.
    pub reason_by_slurm: bool,
}

impl SlurmNode {
    /// Reads Slurm's state list, such as `["IDLE", "DRAIN"]`.
    pub fn new(states: &[impl AsRef<str>], reason: &str, reason_by_slurm: bool) -> Self {
        let any = |names: &[&str]| states.iter().any(|state| names.contains(&state.as_ref()));
        let busy = any(&["ALLOCATED", "MIXED", "COMPLETING"]);
        // Slurm keeps the last reason after resuming a busy node, and 24.11 without slurmdbd always does.
        let reason = if any(&["DOWN", "DRAIN", "FAIL"]) { reason } else { "" };
        Self {
            // A record whose first registration was invalid has never left the state UNKNOWN.
            idle: (any(&["IDLE", "DOWN"]) || any(&["UNKNOWN"]) && any(&["INVALID_REG"])) && !busy,
            busy,
            down: any(&["DOWN"]),
            drain: any(&["DRAIN"]),
            fail: any(&["FAIL"]),
            not_responding: any(&["NOT_RESPONDING"]),
            invalid_registration: any(&["INVALID_REG"]),
            rebooting: any(&["REBOOT_REQUESTED", "REBOOT_ISSUED"]),
            reason: reason.to_owned(),
            reason_by_slurm,
        }
    }

    /// The reason is `text`, apart from what Slurm has appended for silence.
    pub(crate) fn has_reason(&self, text: &str) -> bool {
        matches!(self.reason.strip_prefix(text), Some("" | " : Not responding"))
    }

    /// Slurm starts no new job here.
    pub fn closed(&self) -> bool {
        self.drain || self.down || self.fail
    }

    /// Closed, with no job left.
    pub fn drained(&self) -> bool {
        self.closed() && self.idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_left_on_an_open_node_is_none() {
        assert_eq!(SlurmNode::new(&["IDLE"], crate::BIRTH_REASON, true).reason, "");
        assert_eq!(SlurmNode::new(&["MIXED", "DRAIN"], "fan", false).reason, "fan");
    }

    #[test]
    fn drained_needs_positive_evidence() {
        let drained = |states: &[&str]| SlurmNode::new(states, "", false).drained();
        assert!(drained(&["IDLE", "DRAIN"]));
        assert!(drained(&["DOWN"]));
        assert!(drained(&["UNKNOWN", "DRAIN", "INVALID_REG"]));
        for states in [
            &["DRAIN"][..],
            &["UNKNOWN", "DRAIN"],
            &["A_FUTURE_STATE", "DRAIN"],
            &["MIXED", "DRAIN"],
            &["IDLE", "COMPLETING", "DRAIN"],
            &["IDLE"],
            &[],
        ] {
            assert!(!drained(states), "{states:?}");
        }
    }
}
