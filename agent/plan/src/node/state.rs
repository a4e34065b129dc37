//! What the step remembers: on disk, and for as long as the agent runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attributes::KeptAttributes;
use super::identity::Identity;
use super::inputs::Inputs;
use super::key::KeyTests;
use super::maintenance::Maintenance;
use super::ownership::DrainOwnership;
use super::requests::Waiting;
use super::work::WorkState;
use super::{
    ActionQueue, FilesRequest, KeyChoice, Leave, LiveAttributes, NodeStatus, Presence, ResourceBasis,
    Resources, SlurmQuery,
};
use crate::health::Finding;
use crate::{Hold, Seconds};

#[derive(Clone, Debug, Default)]
pub struct StepState {
    pub saved: PersistedState,
    pub(super) session: Session,
}

impl StepState {
    /// For an agent that starts. `findings` are those that it had saved, which are no news.
    pub fn new(mut saved: PersistedState, findings: Vec<Finding>) -> Self {
        saved.rebuild |= std::mem::take(&mut saved.old_slurmd_runs);
        Self { saved, session: Session { findings, ..Session::default() } }
    }
}

/// The step's part of `state.json`. Fields are only ever added, with defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PersistedState {
    /// Slurm has confirmed the record once. Until then a failure undoes the join.
    pub joined: bool,
    /// The machine that this disk last served on.
    pub machine: String,
    /// The controller has given this machine the name, which the member and the record may not show yet.
    pub claiming: bool,
    /// Another machine had the name at the last look, so the member is no longer this one's.
    pub displaced: bool,
    pub leave: Option<Leave>,
    /// The node is out of Slurm, and only the host's files remain to be undone.
    pub out_of_slurm: bool,
    /// Holds set on the host, by requester.
    pub holds: BTreeMap<String, String>,
    /// A resume whose checks have not ended, by the last fault that it clears.
    pub(super) recheck: Option<u64>,
    /// What the record is, or will be, created with.
    pub resources: Option<Resources>,
    /// What was last set in the record.
    #[serde(rename = "tuning")]
    pub(super) attributes: Option<LiveAttributes>,
    /// The record is to be made anew, from the present hardware and settings.
    pub(super) rebuild: bool,
    /// Format 1's way to say `rebuild` once the record was deleted under a running slurmd.
    old_slurmd_runs: bool,
    /// The hardware that the record was made for.
    pub(super) basis: Option<ResourceBasis>,
    /// What others had set in a record that we deleted, until the new one has it.
    #[serde(flatten)]
    pub(super) kept: KeptAttributes,
    /// Which key slurmd runs with while the host has two.
    pub(super) key: KeyChoice,
    #[serde(rename = "agenda")]
    pub maintenance: Maintenance,
    #[serde(rename = "memory")]
    pub(super) ownership: DrainOwnership,
}

impl PersistedState {
    /// False for a disk that last served on another machine: its board was swapped, or it is a copy.
    pub fn is_from(&self, machine: &str) -> bool {
        self.machine.is_empty() || self.machine == machine
    }

    /// The last agent could not save, so it may have closed the node for a hold that only Kubernetes knows.
    pub fn mark_outdated(&mut self) {
        self.ownership.unaccounted = true;
    }

    /// The controller has given this machine the name.
    pub fn claim_name(&mut self, machine: String) {
        (self.machine, self.claiming, self.displaced) = (machine, true, false);
    }
}

/// What a restart of the agent may forget. Times are uptimes.
#[derive(Clone, Debug, Default)]
pub(super) struct Session {
    pub running: BTreeSet<ActionQueue>,
    pub inputs: Option<Inputs>,
    pub round: Round,
    pub read: Read,
    /// The host has been inspected since it last may have changed.
    pub host_is_known: bool,
    /// The version that the last lookup began with, and when.
    pub lookup: Option<(u64, Duration)>,
    pub looked_up: Option<u64>,
    /// The version and the order of the last write, and when it began.
    pub files: Option<(u64, FilesRequest, Duration)>,
    pub poll_at: Option<Duration>,
    /// When anything last happened. Polls slow down from then on.
    pub active_at: Duration,

    pub identity: Identity,
    pub mark_failed_at: Option<Duration>,
    pub reservation: ReservationState,
    /// From the order to delete the record until the next reading.
    pub deleting_record: bool,
    /// slurmd has not run since there was no record, so there is still none.
    pub record_is_gone: bool,
    /// When slurmctld must have saved what was carried over into the new record.
    pub kept_until: Option<Duration>,
    /// We have deleted a record since the agent started, and how often that had to be done again.
    pub rebuild_retries: Option<u8>,
    pub slurm_was_away: bool,
    pub slurmctld_started: Option<Seconds>,
    /// The checks' sequence that the drain on its way shows.
    pub sent_sequence: Option<u64>,
    pub late_write: LateWrite,
    pub released_at: Option<Duration>,
    /// The next drain follows an administrator's resume.
    pub was_resumed: bool,
    /// Whether Slurm itself is behind the shutdown; `None` until it has been read.
    pub slurm_shuts_down: Option<bool>,
    pub slurmd: SlurmdState,
    pub key: KeyTests,
    pub work: WorkState,
    pub waiting: Vec<Waiting>,

    pub action_error: Option<String>,
    pub attribute_error: Option<String>,
    /// What has been announced.
    pub findings: Vec<Finding>,
    pub requested: Vec<Hold>,
    pub status: Option<NodeStatus>,
    /// The newest spec that has been acted on.
    pub generation: Option<i64>,
}

/// From a reason to look, through reads and changes, until nothing is left to do.
#[derive(Clone, Debug, Default)]
pub(super) struct Round {
    /// `None` at rest.
    pub began: Option<Duration>,
    /// Since when Slurm has been due for a read.
    pub read_due: Option<Duration>,
    /// A read has been passed over because the host was not ready for a decision.
    pub undecided: bool,
    /// The record in the observation is from before our release.
    pub has_released: bool,
    pub changes: usize,
    pub sent_attributes: bool,
    pub sent_topology: bool,
    pub sent_mark: bool,
    /// What the attributes that are being sent were worked out from.
    pub sent_for: Option<LiveAttributes>,
    /// A failure ends the round.
    pub error: Option<String>,
    /// What a rule has found that it needs to know.
    pub asks: SlurmQuery,
}

/// The read that runs, or ran last.
#[derive(Clone, Debug, Default)]
pub(super) struct Read {
    pub query: SlurmQuery,
    pub host_was_ready: bool,
    pub was_reserved: bool,
    /// The reservation was being changed meanwhile, so the answer about it is void.
    pub overlapped: bool,
    /// The checks' sequence at its start.
    pub sequence: u64,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ReservationState {
    pub presence: Presence,
    pub checked_at: Duration,
    pub not_made: Option<Failures>,
    pub not_deleted: Option<Failures>,
}

/// How many in a row, and when the last was.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failures {
    pub count: u32,
    pub at: Duration,
}

/// A write that Slurm was slow to answer may have landed on what someone else set meanwhile.
#[derive(Clone, Debug, Default)]
pub(super) struct LateWrite {
    /// The mirror's last foreign drain that was known when the write was sent.
    pub sighting: u64,
    /// The mirror may still bring news of that time.
    pub until: Option<Duration>,
    /// It got no answer, and may land yet.
    pub unanswered_until: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SlurmdState {
    pub starts: u32,
    /// From the order to start it until the host has been inspected again.
    pub is_starting: bool,
    pub started_at: Option<Duration>,
    /// The host's address at that start.
    pub started_from: Option<IpAddr>,
    pub unregistered_since: Option<Duration>,
    pub hangs: bool,
    pub probe_at: Option<Duration>,
    pub diagnose_at: Option<Duration>,
    /// Why it is not registered.
    pub diagnosis: Option<String>,
    pub killing_since: Option<Duration>,
}
