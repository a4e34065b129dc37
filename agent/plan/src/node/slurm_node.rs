//! What Slurm says about a node, reduced to what decisions need.

use crate::{Seconds, is_own_reason};

/// The reasons that Slurm gives a host that was silent, or came back at the wrong time.
const OUTAGES: [&str; 3] = ["Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached"];

/// Who holds a node through a reservation of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservedBy {
    Agent,
    /// For a `spec.drain` that the agent has not acted on.
    Controller,
}

impl ReservedBy {
    pub const ALL: [Self; 2] = [Self::Agent, Self::Controller];

    /// A node's name has no underscore, so no two of these are alike.
    pub fn name(self, node: &str) -> String {
        match self {
            Self::Agent => format!("slurm-node-agent_{node}"),
            Self::Controller => format!("slurm-node-agent_{node}_spec"),
        }
    }

    pub fn of(reservation: &str, node: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|holder| holder.name(node) == reservation)
    }
}

/// What Slurm itself is doing with the host's power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    On,
    /// `scontrol reboot` waits for jobs. RESUME would cancel it.
    RebootRequested,
    /// `scontrol update state=power_down` waits for jobs.
    PowerDownRequested,
    /// `scontrol reboot` has set the node DOWN until it registers.
    Rebooting,
    /// Power saving has it off or on its way, or a job waits for it to boot. DRAIN would end that job.
    Cycling,
}

impl Power {
    /// Slurm is taking the host down or bringing it up, and will open the node by itself.
    pub fn is_changing(self) -> bool {
        matches!(self, Self::Rebooting | Self::Cycling)
    }
}

/// The parts of a record that are not its state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub features: Vec<String>,
    pub weight: u32,
    /// Slurm 24.11 does not show it.
    pub topology: Option<String>,
    pub address: String,
    pub comment: String,
    pub extra: String,
    pub instance_id: String,
    pub cpus: u32,
    pub gpus: u32,
    pub real_memory_mib: u64,
}

/// The outcome of asking Slurm about the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NodeLookup {
    /// No trustworthy answer.
    #[default]
    Unknown,
    /// Slurm confirmed that it has no such node.
    Missing,
    Found(Box<SlurmNode>),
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
    /// Slurm has asked slurmd to register again, as it does after every resume, and has not heard yet.
    pub awaits_registration: bool,
    pub invalid_registration: bool,
    pub power: Power,
    /// Anyone's maintenance reservation covers the node. Slurm shows that up to 5 s late.
    pub maintenance: bool,
    /// Of several reservations Slurm names only one.
    pub reserved_by: Option<ReservedBy>,
    pub reason: String,
    /// SlurmUser set the reason, as it does for Slurm's own.
    pub reason_by_slurm: bool,
    /// When the reason was set, by Slurm's clock. It outlasts a resume wherever the reason does.
    pub reason_at: Seconds,
    /// When this was read, by Slurm's clock.
    pub read_at: Seconds,
    /// When the slurmd that last registered had started.
    pub slurmd_started: Option<Seconds>,
    /// When its last job ended, by Slurm's clock.
    pub last_busy: Seconds,
    pub attributes: Attributes,
}

impl SlurmNode {
    /// Reads Slurm's state list, such as `["IDLE", "DRAIN"]`.
    pub fn new(states: &[impl AsRef<str>], reason: &str, reason_by_slurm: bool) -> Self {
        let any = |names: &[&str]| states.iter().any(|state| names.contains(&state.as_ref()));
        let busy = any(&["ALLOCATED", "MIXED", "COMPLETING"]);
        // Slurm keeps the last reason after resuming a busy node, and 24.11 without slurmdbd always does.
        let reason = if any(&["DOWN", "DRAIN", "FAIL"]) { reason } else { "" };
        let power = [
            (Power::Cycling, &["POWERING_UP", "POWERING_DOWN", "POWERED_DOWN"][..]),
            (Power::Rebooting, &["REBOOT_ISSUED"]),
            (Power::RebootRequested, &["REBOOT_REQUESTED"]),
            (Power::PowerDownRequested, &["POWER_DOWN"]),
        ];
        Self {
            // A record whose first registration was invalid has never left the state UNKNOWN.
            idle: (any(&["IDLE", "DOWN"]) || any(&["UNKNOWN"]) && any(&["INVALID_REG"])) && !busy,
            busy,
            down: any(&["DOWN"]),
            drain: any(&["DRAIN"]),
            fail: any(&["FAIL"]),
            not_responding: any(&["NOT_RESPONDING"]),
            invalid_registration: any(&["INVALID_REG"]),
            power: power.into_iter().find(|(_, flags)| any(flags)).map_or(Power::On, |(power, _)| power),
            maintenance: any(&["MAINTENANCE"]),
            reason: reason.to_owned(),
            reason_by_slurm,
            ..Self::default()
        }
    }

    /// The reason is `text`, apart from what Slurm has appended for silence.
    pub(crate) fn has_reason(&self, text: &str) -> bool {
        matches!(self.reason.strip_prefix(text), Some("" | " : Not responding"))
    }

    pub(crate) fn shows_outage(&self) -> bool {
        let reason = self.reason.as_str();
        self.down && !self.drain && (OUTAGES.contains(&reason) || reason.ends_with("reboot timed out"))
    }

    /// Closed by a person or a script, as far as the record alone can tell.
    pub fn closed_by_another(&self) -> bool {
        let by_slurm = self.shows_outage() || self.invalid_registration || self.power != Power::On;
        self.closed() && !by_slurm && !is_own_reason(&self.reason)
    }

    /// Slurm starts no new job here, by the node's state or by a reservation.
    pub fn takes_no_job(&self) -> bool {
        self.closed() || self.maintenance
    }

    /// The node's own state keeps new jobs off.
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
