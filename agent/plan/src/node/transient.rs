//! What the step remembers only for as long as the agent runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::maintenance::{NeededWork, Requests};
use super::{
    ActionQueue, ChecksView, FilesRequest, Hook, KubeContact, LiveAttributes, MemberView, NodeLookup,
    NodeStatus, Orders, Presence, Shutdown, SlurmQuery,
};
use crate::burn_in::RunningTest;
use crate::health::{Baseline, Finding};
use crate::repair::{PowerCause, RepairStep};
use crate::{Hold, Seconds};

/// What a restart of the agent may forget. Times are uptimes.
#[derive(Clone, Debug, Default)]
pub struct TransientState {
    pub running: BTreeSet<ActionQueue>,
    pub inputs: Option<WatchedInputs>,
    pub round: ReconcileRound,
    pub read: LastSlurmRead,
    /// Of the last two reads. One slow read may only have waited for slurmctld to start.
    pub read_times: [Duration; 2],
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

    pub identity: NodeIdentity,
    /// Since when a disk from another machine has found nobody under its name.
    pub vacant_since: Option<Duration>,
    pub mark_failed_at: Option<Duration>,
    pub reservation: ReservationState,
    /// From the order to delete the record until the next reading.
    pub deleting_record: bool,
    /// slurmd has not run since there was no record, so there is still none.
    pub record_is_gone: bool,
    /// There was no record, and the node has not been open since.
    pub record_is_new: bool,
    /// When slurmctld must have saved what was carried over into the new record.
    pub kept_until: Option<Duration>,
    /// We have deleted a record since the agent started, and how often that had to be done again.
    pub rebuild_retries: Option<u8>,
    pub slurm_was_away: bool,
    /// The latest that slurmctld may have started, by its own clock.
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
    pub incident: IncidentState,
    pub repair: RepairState,
    pub tests: TestState,
    pub commands: Vec<PendingCommand>,
    pub check_run: Option<CheckRun>,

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
pub struct ReconcileRound {
    /// `None` at rest.
    pub began: Option<Duration>,
    /// Since when Slurm has been due for a read.
    pub read_due: Option<Duration>,
    /// A read has been passed over because the host was not ready for a decision.
    pub undecided: bool,
    /// The record in the observation is from before our release.
    pub has_released: bool,
    /// The next write has been put off once for a slow read, and is not put off again.
    pub has_reread: bool,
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
pub struct LastSlurmRead {
    pub began: Duration,
    pub query: SlurmQuery,
    pub host_was_ready: bool,
    pub was_reserved: bool,
    /// Its answer may be old.
    pub was_slow: bool,
    /// The reservation was being changed meanwhile, so the answer about it is void.
    pub overlapped: bool,
    /// The checks' sequence at its start.
    pub sequence: u64,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct ReservationState {
    pub presence: Presence,
    pub checked_at: Duration,
    /// Slurm has shown it for long enough to have saved it.
    pub is_saved: bool,
    pub not_made: Option<FailedAttempts>,
    pub not_deleted: Option<FailedAttempts>,
}

/// How many in a row, and when the last was.
#[derive(Clone, Copy, Debug)]
pub struct FailedAttempts {
    pub count: u32,
    pub at: Duration,
}

/// A write that Slurm was slow to answer may have landed on what someone else set meanwhile.
#[derive(Clone, Debug, Default)]
pub struct LateWrite {
    /// The mirror's last foreign drain that was known when the write was sent.
    pub foreign_drain_number: u64,
    /// The mirror may still bring news of that time.
    pub until: Option<Duration>,
    /// It got no answer, and may land yet.
    pub unanswered_until: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct SlurmdState {
    pub starts: u32,
    /// From the order to start it until the host has been inspected again.
    pub is_starting: bool,
    pub started_at: Option<Duration>,
    /// When that start was through.
    pub start_ended_at: Option<Duration>,
    /// The host's address at that start.
    pub started_from: Option<IpAddr>,
    pub unregistered_since: Option<Duration>,
    /// The last one that was seen registered.
    pub registered: Option<super::Slurmd>,
    pub hangs: bool,
    pub probe_at: Option<Duration>,
    pub diagnose_at: Option<Duration>,
    /// Why it is not registered.
    pub diagnosis: Option<String>,
    pub killing_since: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct KeyTests {
    pub since: Option<Duration>,
    pub tested_at: Option<Duration>,
    pub switched_at: Option<Duration>,
    /// The version of the files that the running test speaks for.
    pub tested_version: u64,
    /// The last test found no `scontrol` to ask with.
    pub cannot_ask: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeIdentity {
    /// Nothing is written to Slurm, and slurmd is not started.
    #[default]
    Unknown,
    Ours,
    Taken,
}

/// What the last step saw. A change in any of it begins a round.
#[derive(Clone, Debug, PartialEq)]
pub struct WatchedInputs {
    pub orders: Orders,
    pub checks: ChecksView,
    pub versions: [u64; 2],
    pub shutdown: Option<Shutdown>,
    pub contact: KubeContact,
    pub member: Option<MemberView>,
    /// The `slurm` user, and what the cluster's configuration and the pool call for.
    pub setup_faults: [Option<String>; 4],
    pub destination: Option<bool>,
    pub addresses: [Option<IpAddr>; 2],
    /// Only its changes are news, and only if the record that we read differs.
    pub mirror: NodeLookup,
}

/// A pass of every check that has been asked for. The node stays closed until it is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckRun {
    Due,
    Running,
}

/// A command that has not been answered.
#[derive(Clone, Debug)]
pub struct PendingCommand {
    pub id: u64,
    pub since: Duration,
    pub stage: CommandStage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommandStage {
    /// With the baseline as it was before.
    Discovery(Option<Baseline>),
    /// The record is yet to be compared with the hardware. With whether the baseline has changed.
    Comparison(bool),
    Applied,
}

/// The jobs or reservations that named the drained node, and so kept its record.
#[derive(Clone, Debug)]
pub struct RecordClaims {
    pub names: Vec<String>,
    pub since: Duration,
    pub next_poll: Duration,
}

/// The hook, the order that it ran for, and when its file was written.
pub type HookRun = (Hook, Seconds, Option<i128>);

/// What a restart of the agent may forget. The rest is the saved `Maintenance`.
#[derive(Clone, Debug, Default)]
pub struct WorkState {
    pub needs: NeededWork,
    /// `needs` has been worked out since the agent started.
    pub is_reviewed: bool,
    /// The newest requests whose time has come.
    pub due: Requests,
    /// The earliest request whose time has not.
    pub next_due: Option<Seconds>,
    /// Why a reboot or restart that was asked for is not made.
    pub refusal: Option<String>,
    pub claims: Option<RecordClaims>,
    /// Only the Node's pods keep the reboot from beginning.
    pub awaits_eviction: bool,
    pub running_hook: Option<Hook>,
    /// The hook whose last outcome has just been forgotten.
    pub reset_hook: Option<Hook>,
    /// When a hook was first seen failed.
    pub failed_hook: Option<(Duration, HookRun)>,
    /// A step that could not be started, and when.
    pub refused_step: Option<(Duration, String)>,
    pub failed_step: Option<String>,
    /// The hook out of standby failed, and the host was sent back. It must not look fit at once.
    pub failed_return: Option<(Duration, String)>,
    /// Since when the member has been waited for to show a reboot.
    pub status_due: Option<Duration>,
    pub reboot_asked: Option<Duration>,
    /// When the agent saw that our reboot had happened.
    pub booted_at: Option<Duration>,
    pub back_since: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct IncidentState {
    /// Since when a fault has stood that may be no more than a part of the boot.
    pub doubtful_since: Option<Duration>,
    /// When this process gave the last incident its cause.
    pub cause_found_at: Option<Duration>,
    pub notice_failed_at: Option<Duration>,
    pub ticket_failed_at: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct RepairState {
    /// What the host will try once it has no job, and its turn.
    pub next: Option<RepairStep>,
    /// The pool allows repairs, and none is left.
    pub gave_up: bool,
    /// The checks' sequence when the running reset began.
    pub reset_from: u64,
    /// What the controller is asked for, and since when.
    pub wants_power: Option<(PowerCause, Duration)>,
}

#[derive(Clone, Debug, Default)]
pub struct TestState {
    /// What runs as soon as the host has no job.
    pub due: Option<RunningTest>,
    /// A test that the node waits for and that cannot run, with the cause.
    pub blocked: Option<(String, String)>,
    /// When each of those was last tried.
    pub tried_at: BTreeMap<String, Duration>,
    /// The tests for idle hosts that have been reported as missing.
    pub reported: BTreeSet<String>,
    /// This agent has noted a test as running, which must be saved before it starts.
    pub is_prepared: bool,
    pub has_started: bool,
    /// The running test has been told to stop.
    pub is_stopping: bool,
    /// Since when the node has been closed for a test that gives way to jobs.
    pub idle_test_since: Option<Duration>,
    pub gave_way_at: Option<Duration>,
}
