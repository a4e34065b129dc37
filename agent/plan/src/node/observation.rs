//! Everything that one step is decided from. Each part holds the newest that is known.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::maintenance::Requests;
use super::{Finished, Hook, LiveAttributes, NodeLookup, ResourceBasis, Resources};
use crate::burn_in::{TestRequest, TestSettings};
use crate::fleet::Grant;
use crate::health::{Baseline, Finding};
use crate::repair::{PowerOrder, RepairSettings};
use crate::{Hold, Seconds};

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub wake: Wake,
    pub node: String,
    pub pool: String,
    pub mode: Mode,
    pub machine: Machine,
    pub shutdown: Option<Shutdown>,
    pub slurm: SlurmView,
    /// Job steps on the host. Slurm shows a node with only suspended jobs as idle.
    pub steps: Jobs,
    pub host: HostView,
    pub network: HostAddresses,
    pub config: ConfigView,
    pub checks: ChecksView,
    pub orders: Orders,
    pub kubernetes: KubeView,
    /// How the state that was passed to the step stands.
    pub storage: Storage,
    /// From 0 to 1, so that a fleet's timers drift apart.
    pub jitter: f64,
}

/// What has just happened.
#[derive(Clone, Debug, Default)]
pub enum Wake {
    #[default]
    Timer,
    /// Some part of the observation may have changed.
    Input,
    /// slurmd may have started or stopped, or a hook or a program may have been replaced.
    Host,
    Steps,
    Finished(Box<Finished>),
    /// From a command on the host, which waits for [`super::Action::Answer`] with this id.
    Request(u64, HostCommand),
}

/// What a command on the host can ask the agent for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostCommand {
    Drain { requester: String, reason: String },
    Resume { requester: String },
    Leave(Leave),
    CancelLeave,
    AcceptHardware,
    Test { names: Vec<String> },
    Repaired,
    Check,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Leave {
    /// Wait for jobs and reservations.
    Graceful,
    /// Kill what runs, and finish even if Slurm cannot be reached.
    Force,
    /// Undo a failed join. A record that was there before it stays.
    BackOut { keep_record: bool },
}

/// Who runs slurmd.
// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Child,
    External,
    #[default]
    #[serde(other)]
    Systemd,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Empty on a machine without one.
    pub id: String,
    /// The id is the board's, so a copy of the disk has another.
    pub from_firmware: bool,
    pub boot_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// The host is powering off or rebooting, and waits for no job.
    Host,
    /// The container has been told to stop, and may wait for its jobs.
    Container,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Jobs {
    None,
    Some,
    #[default]
    Unknown,
}

/// Whether something is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    Present,
    Absent,
    #[default]
    Unknown,
}

/// The answer to the last [`super::Action::ReadSlurm`]. What it did not ask for is unknown.
#[derive(Clone, Debug, Default)]
pub struct SlurmView {
    pub node: NodeLookup,
    /// Why the node could not be read.
    pub error: Option<String>,
    /// The agent's own, in force for this node.
    pub reservation: Presence,
    /// The jobs and others' reservations that name the node, or why they could not be read.
    pub claims: Option<Result<Vec<String>, String>>,
    /// Read with `claims`: the reservations that lie ahead, and that can do without the node for a moment.
    pub bookings: Vec<String>,
    /// By Slurm's clock.
    pub slurmctld_started: Option<Seconds>,
    /// A slurmd that answers at the record's address, where that is not this host's.
    pub other_slurmd: Presence,
}

/// The answer to the last [`super::Action::InspectHost`].
#[derive(Clone, Debug, Default)]
pub struct HostView {
    pub slurmd: Slurmd,
    /// What slurmd was last started with in this boot, as in [`ConfigView::start_inputs`].
    pub started_with: Option<String>,
    /// Why the slurmd on disk would not come back into the cluster.
    pub objection: Option<String>,
    pub hooks: Vec<HookView>,
    /// When the pool's reboot-required file was written.
    pub reboot_marker: Option<i64>,
    pub reboot_window: RebootWindow,
    /// Where slurmd's log is.
    pub slurmd_log: &'static str,
    /// The built-in tests whose tools are there, and the site's own.
    pub installed_tests: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slurmd {
    #[default]
    Unknown,
    Stopped,
    Failed,
    /// Starting or stopping.
    Changing,
    Running {
        since: Seconds,
    },
}

impl Slurmd {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running { .. })
    }

    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Failed)
    }
}

#[derive(Clone, Debug)]
pub struct HookView {
    pub hook: Hook,
    pub state: HookState,
    /// When its file was written; `None` if the site has no such hook.
    pub written: Option<i128>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookState {
    Unknown(String),
    NotBegun,
    Running,
    Done,
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RebootWindow {
    #[default]
    Open,
    Shut,
    Unknown(String),
}

#[derive(Clone, Debug, Default)]
pub struct HostAddresses {
    /// Empty if they cannot be listed.
    pub addresses: Vec<IpAddr>,
    /// The one on the route to slurmctld.
    pub source: Option<IpAddr>,
    /// What the record must have, where the administrator has asked us to see to it.
    pub pinned: Option<IpAddr>,
}

/// The settings, and how far the host's files follow them.
#[derive(Clone, Debug, Default)]
pub struct ConfigView {
    /// Rises whenever [`super::Action::WriteFiles`] may have something new to write.
    pub version: u64,
    /// Rises whenever [`super::Action::LookUp`] may find something new.
    pub lookup_version: u64,
    /// `None` for a sidecar, and until the bundle and the hardware are known.
    pub desired: Option<DesiredRecord>,
    /// A fingerprint of what slurmd reads only at its start; `None` while files are missing.
    pub start_inputs: Option<String>,
    /// Why the last [`super::Action::WriteFiles`] failed.
    pub write_error: Option<String>,
    pub lookup_error: Option<String>,
    /// The `slurm` user is not as the cluster needs it.
    pub wrong_user: Option<String>,
    /// What the cluster's configuration calls for, and the host lacks.
    pub unmet_need: Option<String>,
    /// slurmd would not start with the cluster's slurm.conf.
    pub unreadable_conf: Option<String>,
    /// What the host has, where its pool requires another version.
    pub wrong_version: Option<String>,
    /// The pool has a new slurm.key, and the previous one is still kept.
    pub has_two_keys: bool,
    /// The pool that `spec.nodeSet` names, while the host is in another: its orders, or why not.
    pub destination: Option<Result<Requests, String>>,
    pub cluster: ClusterTraits,
    /// Those that only the daemon can know of.
    pub problems: Vec<(ConfigProblem, String)>,
}

/// What the record should be, from the settings and the hardware as they are now.
#[derive(Clone, Debug)]
pub struct DesiredRecord {
    pub resources: Result<Resources, String>,
    pub attributes: LiveAttributes,
    /// The topology is the controller's, and is reached by steps that leave running jobs alone.
    pub topology_is_assigned: bool,
    /// The record's features that name a tier. A host without a disk has forgotten that it set them.
    pub tier_features: Vec<String>,
    pub basis: ResourceBasis,
    pub threads: u32,
    pub ready_gpus: u32,
    /// What slurmd will report.
    pub physical_memory_mib: u64,
}

/// What the cluster has that changes how a node can be closed and started safely.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterTraits {
    /// `ReturnToService=2`: a registration lifts any DOWN and erases its reason.
    pub registration_lifts_down: bool,
    /// Slurm drains a node whose epilog fails, but not one that has DRAIN already.
    pub runs_epilog: bool,
    /// Slurm may boot a node for a job, and a DRAIN then ends that job.
    pub boots_nodes: bool,
    /// Slurm can be read before slurmd has fetched the slurm.conf that `scontrol` needs.
    pub has_rest_api: bool,
    /// How long a new slurmd may run HealthCheckProgram, which it does before it registers.
    pub health_check_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChecksView {
    pub findings: Vec<Finding>,
    /// Every check has answered since the agent started.
    pub complete: bool,
    /// Rises with each occurrence of a latching fault.
    pub sequence: u64,
    pub baseline: Option<Baseline>,
    pub has_idle_scripts: bool,
    /// The labels of each part, by [`crate::repair::part::key`].
    pub parts: BTreeMap<String, String>,
    /// The built-in tests for hardware that the host does not have.
    pub pointless_tests: BTreeSet<String>,
}

/// What administrators and the controller want, as last heard. It outlasts an outage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// From `spec.drain`.
    pub holds: Vec<Hold>,
    pub standby: bool,
    /// Pods may be running here, which Slurm knows nothing of.
    pub lent: bool,
    pub own: Requests,
    pub pool: Requests,
    /// The time of a request to reboot that passes over the reboot windows, or 0.
    pub urgent_reboot: Seconds,
    /// What the controller's reservations for the next maintenance begin with. It ends in a dot.
    pub next_maintenance: Option<String>,
    /// `None` without a controller that hands out the budget.
    pub rollout: Option<RolloutPolicy>,
    /// Resume a node that Slurm set DOWN for silence or a reboot.
    pub resume_after_outage: bool,
    pub tests: TestSettings,
    /// By test, among the pool's hosts with this hardware.
    pub medians: BTreeMap<String, u64>,
    pub test_request: Option<TestRequest>,
    pub repair: RepairSettings,
    /// When someone said that the host was repaired, or 0.
    pub repaired_at: Seconds,
    /// The host is to be off while it is in standby.
    pub standby_powers_off: bool,
    pub power: Option<PowerOrder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RolloutPolicy {
    pub paused: bool,
    pub repair_reboots: u32,
    pub min_ready_seconds: u32,
}

#[derive(Clone, Debug, Default)]
pub struct KubeView {
    pub contact: KubeContact,
    /// `None` until it has been seen, and while it is absent or not taken up by the controller.
    pub member: Option<MemberView>,
    /// The controller's last copy of the record.
    pub mirror: NodeLookup,
    /// The newest drain of another party that the mirror has shown, numbered in their order.
    pub foreign_drain: Option<(u64, String)>,
    /// Set if so many hosts share the API server that its outage must not send them all to slurmctld at once.
    pub fleet_heartbeat: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KubeContact {
    /// The agent has just started.
    #[default]
    Connecting,
    /// A drain or a removal that has been ordered would be known.
    Current,
    Unreachable,
    /// The credential is expired or revoked, so the host may have been removed.
    Rejected,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberView {
    pub generation: Option<i64>,
    pub grant: Option<Grant>,
    pub leave: Option<Leave>,
    pub deleted: bool,
    /// Its Lease is live, and this machine is not the one that renews it.
    pub has_other_agent: bool,
    /// The controller has seen that `spec.nodeSet` changed.
    pub moving: bool,
    /// The machine that last wrote the status.
    pub machine: String,
    /// The planned work that the status shows: whether it has begun, whether the host is away, its repairs.
    pub work: (bool, bool, u32),
    /// The host is a Kubernetes Node whose pods have yet to be evicted.
    pub has_pods: bool,
    /// It is one of the hosts that may be in repair now.
    pub may_repair: bool,
    /// A part of the open incident, and how many recent faults it had in other hosts.
    pub faults_elsewhere: Option<(String, u32)>,
    /// Jobs that could use the node wait for nodes. Known only while a test gives way to them.
    pub waiting_jobs: Jobs,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    #[default]
    Saved,
    Saving,
    Failed(String),
}

/// The reasons of a false `ConfigApplied`, of which the first that applies is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigProblem {
    InvalidSettings,
    InvalidBundle,
    StateNotSaved,
    FilesNotWritten,
    KeyOnTrial,
    RefusedBySlurm,
    RecordDiffers,
    MoveRefused,
    WorkRefused,
    NotListening,
    NameDiffers,
    /// A valid change waits for its turn.
    Pending,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is saved or was ordered by time. It may jump.
    pub wall: Seconds,
    /// Since the agent started.
    pub uptime: Duration,
}
