//! `NodeSetMember`: one host.

mod mirror;
mod status;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::ConditionType::{Drained, Ready};
use sna_plan::burn_in::{TestRequest, TestStatus};
use sna_plan::fleet::Grant;
pub use sna_plan::node::Resources;
use sna_plan::node::maintenance::Requests;
use sna_plan::repair::{PowerCause, PowerOrder};
use sna_plan::{Hold, HoldSource, NODE_IS_OPEN, Phase, Seconds, UtcTime};

pub use self::mirror::{JobSummary, RecordPresence, SlurmMirror};
pub use self::status::{AgentStatus, BmcStatus, Departure, HardwareSummary, MemberStatus, Mode};
use crate::conditions::is_known;
use crate::maintenance::MaintenanceOrder;
use crate::names::Feature;
use crate::rollout::{RequestTime, WorkStatus};
use crate::topology::TopologyAssignment;

/// The reason of a false `ConfigApplied` while a valid change waits for its turn.
pub const PENDING: &str = "Pending";
/// The reasons of an unknown `Ready` that the controller sets, and that only a heartbeat ends.
pub const AGENT_SILENT: &str = "AgentSilent";
pub const REMOVING: &str = "Removing";
/// The reason of a false `ConfigApplied` when a reboot or restart cannot be made.
pub const WORK_REFUSED: &str = "WorkRefused";

/// What administrators want of the host.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "NodeSetMember",
    namespaced,
    shortname = "nsm",
    status = "MemberStatus",
    doc = "A host that is a Slurm node in a Slinky NodeSet, named as that node. Deleting it drains \
           the host, waits for its jobs and takes it out of Slurm.",
    validation = Rule::new("size(self.metadata.name) <= 63 && !(self.metadata.name in ['all', 'default', 'localhost'])")
        .message("the name must be a Slurm node name: at most 63 characters, and not all, default or localhost"),
    validation = Rule::new(
        "self.spec.nodeSet == oldSelf.spec.nodeSet || !has(oldSelf.status) || !has(oldSelf.status.agent) \
         || oldSelf.status.agent.mode != 'external'"
    ).message("nodeSet cannot change for a Slinky pod"),
    validation = Rule::new(
        "!has(self.spec.assigned) || !has(self.spec.assigned.login) || !self.spec.assigned.login \
         || self.spec.nodeSet == oldSelf.spec.nodeSet && (!has(self.spec.drain) || size(self.spec.drain) == 0) \
         && !has(self.spec.rebootAt) && !has(self.spec.restartAt)"
    ).message("a login host is no Slurm node, so it takes no drain, rebootAt, restartAt or other nodeSet"),
    printcolumn = r#"{"name":"NodeSet","type":"string","jsonPath":".spec.nodeSet"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Slurm","type":"string","jsonPath":".status.slurm.state[0]"}"#,
    printcolumn = r#"{"name":"CPUs","type":"integer","jsonPath":".status.hardware.cpus"}"#,
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.hardware.gpus"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.slurm.reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Address","type":"string","priority":1,"jsonPath":".status.slurm.address"}"#,
    printcolumn = r#"{"name":"Slurmd","type":"string","priority":1,"jsonPath":".status.slurm.version"}"#,
    printcolumn = r#"{"name":"Installed","type":"string","priority":1,"jsonPath":".status.agent.installedSlurmd"}"#,
    printcolumn = r#"{"name":"Agent","type":"string","priority":1,"jsonPath":".status.agent.version"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MemberSpec {
    /// The name of the Slinky NodeSet object, which is also the HostPool's name. A change moves the host.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub node_set: String,

    /// Requests to drain, by requester. The node stays drained while any is present.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    // Server-side apply leaves a null where it removes the last request, and only a default makes that valid.
    #[schemars(extend("default" = {}, "maxProperties" = 16, "x-kubernetes-validations" = [{
        "rule": "self.all(key, key.matches('^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$'))",
        "message": "a requester is at most 63 letters, digits and . _ / -",
    }]))]
    pub drain: BTreeMap<String, DrainRequest>,

    /// Slurm features for this host, added to the pool's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub features: Vec<Feature>,

    /// The node's place in Slurm's topology, such as `tree:root:leaf7`. Needs Slurm 25.05 or later.
    #[schemars(length(max = 256), pattern(r"^[A-Za-z0-9._:,-]*$"))]
    pub topology: Option<String>,

    /// Reboots the host once, not before this time, within the pool's maxUnavailable. To reboot again, set
    /// a later time.
    pub reboot_at: Option<RequestTime>,

    /// Like rebootAt, but it passes over the pool's rebootWindows, and the host takes no short job while it waits.
    pub urgent_reboot_at: Option<RequestTime>,

    /// Restarts slurmd once, not before this time, within the pool's maxUnavailable. Running jobs continue.
    pub restart_at: Option<RequestTime>,

    /// Runs tests once, after the node's jobs have ended.
    pub test: Option<TestRequest>,

    /// Says that the host was repaired at this time. It ends a quarantine, and clears the faults until then.
    pub repaired_at: Option<RequestTime>,

    /// What the controller has assigned to the host. Do not edit it.
    pub assigned: Option<Box<Assigned>>,
}

impl MemberSpec {
    /// Present only in a pool that has asked for topology.
    pub fn topology_assignment(&self) -> Option<&TopologyAssignment> {
        self.assigned.as_ref()?.place.as_ref()
    }

    pub fn requests(&self) -> Requests {
        Requests {
            reboot: RequestTime::seconds(self.reboot_at.as_ref()),
            restart: RequestTime::seconds(self.restart_at.as_ref()),
        }
    }

    /// What a host saves, and boots with: of the controller's orders, only those that last.
    pub fn lasting(&self) -> Self {
        let (partition_features, place) = (self.partition_features().to_vec(), self.topology_assignment());
        let (power, maintenance) = (self.power_order().cloned(), self.active_maintenance().cloned());
        let assigned =
            Assigned { partition_features, place: place.cloned(), power, maintenance, ..Assigned::default() };
        Self { assigned: (assigned != Assigned::default()).then(|| assigned.into()), ..self.clone() }
    }

    /// The one that has begun, or else the next.
    pub fn maintenance(&self) -> Option<&MaintenanceOrder> {
        self.assigned.as_ref()?.maintenance.as_ref()
    }

    pub fn active_maintenance(&self) -> Option<&MaintenanceOrder> {
        self.maintenance().filter(|order| order.began.is_some())
    }

    /// The time of the latest request to reboot that passes over the reboot windows, or 0.
    pub fn urgent_reboot(&self) -> Seconds {
        let in_maintenance = self.maintenance().map(MaintenanceOrder::reboot_at).filter(|at| *at > 0);
        in_maintenance.unwrap_or(RequestTime::seconds(self.urgent_reboot_at.as_ref()))
    }

    pub fn power_order(&self) -> Option<&PowerOrder> {
        self.assigned.as_ref()?.power.as_ref()
    }

    pub fn partition_features(&self) -> &[Feature] {
        self.assigned.as_ref().map_or(&[], |assigned| &assigned.partition_features)
    }

    pub fn holds(&self) -> impl Iterator<Item = Hold> {
        let drains = self
            .drain
            .iter()
            .map(|(requester, request)| Hold::new(HoldSource::Spec, requester, &request.reason));
        drains.chain(self.maintenance().and_then(MaintenanceOrder::hold))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainRequest {
    /// Why, in one line. It becomes part of the node's reason in Slurm.
    #[serde(default)]
    #[schemars(length(max = 256), pattern(r"^[^\x00-\x1f\x7f]*$"))]
    pub reason: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Assigned {
    /// The order to leave Slurm, given once the member is deleted.
    pub leave: Option<LeaveOrder>,
    /// Present while it is the host's turn to do planned work.
    pub grant: Option<Grant>,
    /// The host's turn comes at this time, or when its jobs have ended. It takes only jobs that end before then.
    pub turn_at: Option<UtcTime>,
    /// The HostMaintenance that has begun for the host, or else its next.
    pub maintenance: Option<MaintenanceOrder>,
    /// The host's Kubernetes Node is cordoned for a reboot, and its pods are gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicted: bool,
    /// Which pods keep the host from rebooting, and why.
    #[schemars(length(max = 400))]
    pub pods_left: Option<String>,
    /// The pool has more hosts than its replicas, so this one is in standby.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    /// The pool that the host is in until it has moved to nodeSet.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub moving_from: Option<String>,
    /// The Kubernetes Node that the host also is. Its cordon drains the host.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub kubernetes_node: Option<String>,
    /// The Slinky pod that the agent is a sidecar in. Slinky's operator owns slurmd and the record.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub pod: Option<String>,
    /// The host is a login host. It runs sackd, and is no Slurm node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    /// The features that put the host in the Partitions that select it by label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub partition_features: Vec<Feature>,
    /// The switches and the block that the host belongs to, if its pool has `topology`.
    pub place: Option<TopologyAssignment>,
    /// It is the host's turn to be repaired.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repair: bool,
    /// Present while the controller switches the host's power, and while it has the host off.
    pub power: Option<PowerOrder>,
    /// The faulty part has recently failed in other hosts too.
    pub faults_elsewhere: Option<PartFaults>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PartFaults {
    /// Its UUID or serial number.
    #[schemars(length(max = 160))]
    pub part: String,
    /// How often.
    pub faults: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaveOrder {
    /// The member that the order is for, so that a restored copy does not carry it over.
    pub uid: String,
    /// Kill running jobs instead of waiting for them.
    #[serde(default)]
    pub force: bool,
    /// When the order was given (RFC 3339).
    #[serde(default)]
    pub since: String,
}

impl NodeSetMember {
    /// The order to leave, if it is a real one: for this very object, after its deletion.
    pub fn leave_order(&self) -> Option<&LeaveOrder> {
        let order = self.spec.assigned.as_ref()?.leave.as_ref()?;
        (self.is_deleted() && self.metadata.uid.as_ref() == Some(&order.uid)).then_some(order)
    }

    /// The pool that the host is in now, which is not `spec.nodeSet` during a move.
    pub fn pool(&self) -> &String {
        let origin = self.spec.assigned.as_ref().and_then(|assigned| assigned.moving_from.as_ref());
        origin.unwrap_or(&self.spec.node_set)
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Its agent has left, or has backed out of a join.
    pub fn has_departed(&self) -> bool {
        self.agent().is_some_and(|agent| agent.departure.is_some())
    }

    pub fn is_moving(&self) -> bool {
        self.spec.assigned.as_ref().is_some_and(|assigned| assigned.moving_from.is_some())
    }

    /// Its agent says that it is in another pool than `spec.nodeSet`.
    pub fn is_misplaced(&self) -> bool {
        self.agent().is_some_and(|agent| !agent.node_set.is_empty() && agent.node_set != self.spec.node_set)
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.spec.assigned.as_ref()?.grant.as_ref()
    }

    pub fn turn_at(&self) -> Option<Seconds> {
        Some(self.spec.assigned.as_ref()?.turn_at?.0)
    }

    /// It has planned work for which its jobs must end, and may not begin yet.
    pub fn awaits_turn(&self) -> bool {
        let waits = self.work().is_some_and(|work| work.wants.iter().any(|work| work.waits_for_jobs()));
        self.grant().is_none() && (waits || self.turn_at().is_some())
    }

    pub fn pods_left(&self) -> Option<&String> {
        self.spec.assigned.as_ref()?.pods_left.as_ref()
    }

    pub fn is_evicted(&self) -> bool {
        self.spec.assigned.as_ref().is_some_and(|assigned| assigned.evicted)
    }

    /// The latest request for which the host has rebooted, or 0.
    pub fn rebooted_for(&self) -> Seconds {
        RequestTime::seconds(self.work().and_then(|work| work.rebooted_for.as_ref()))
    }

    /// The phase does not tell: an agent that cannot write to Slurm reports `Draining` for a node that is open.
    pub fn is_closed_by_agent(&self) -> bool {
        let is_closed = self.current(Drained).is_some_and(|it| is_known(it) && it.reason != NODE_IS_OPEN);
        is_closed && self.phase() != Phase::Unknown
    }

    pub fn stands_by(&self) -> bool {
        self.spec.assigned.as_ref().is_some_and(|assigned| assigned.standby)
    }

    pub fn may_repair(&self) -> bool {
        self.spec.assigned.as_ref().is_some_and(|assigned| assigned.repair)
    }

    pub fn faults_elsewhere(&self) -> Option<&PartFaults> {
        self.spec.assigned.as_ref()?.faults_elsewhere.as_ref()
    }

    /// The order to switch the power, unless the host has reported from a later boot.
    pub fn pending_power_order(&self) -> Option<&PowerOrder> {
        self.spec.power_order().filter(|order| self.agent().is_none_or(|agent| agent.boot == order.boot))
    }

    /// The controller has it off for standby, or is calling it back. Its silence is no fault.
    pub fn is_switched_off(&self) -> bool {
        self.spec.power_order().is_some_and(|order| order.cause == PowerCause::Standby)
            && self.bmc().is_none_or(|bmc| bmc.usable)
    }

    pub fn bmc(&self) -> Option<&BmcStatus> {
        self.status.as_ref()?.bmc.as_ref()
    }

    pub fn tests(&self) -> Option<&TestStatus> {
        self.agent()?.tests.as_deref()
    }

    pub fn hardware(&self) -> Option<&HardwareSummary> {
        self.status.as_ref()?.hardware.as_ref()
    }

    /// `None` until the agent has reported.
    pub fn work(&self) -> Option<&WorkStatus> {
        self.agent()?.work.as_ref()
    }

    /// The condition, if it answers the present spec.
    pub fn current(&self, kind: sna_plan::ConditionType) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.observed_generation == self.metadata.generation)
    }

    pub fn is_silent(&self) -> bool {
        self.condition(Ready).is_some_and(|ready| ready.reason == AGENT_SILENT)
    }

    /// slurmctld gets no answer from its slurmd.
    pub fn is_missed_by_slurm(&self) -> bool {
        self.mirror()
            .is_some_and(|mirror| mirror.reading().record().is_some_and(|record| record.not_responding))
    }

    pub fn has_unreadable_status(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_incomplete)
    }

    pub fn kubernetes_node(&self) -> Option<&str> {
        self.spec.assigned.as_ref()?.kubernetes_node.as_deref()
    }

    pub fn pod(&self) -> Option<&str> {
        self.spec.assigned.as_ref()?.pod.as_deref()
    }

    /// Its host submits jobs and is no Slurm node, so it counts in nothing that is about nodes.
    pub fn is_login(&self) -> bool {
        self.spec.assigned.as_ref().is_some_and(|assigned| assigned.login)
    }

    /// The controller's finalizer marks a member whose host has joined.
    pub fn has_joined(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == crate::names::FINALIZER)
    }

    /// Its host has joined, though the finalizer may have gone with the controller.
    pub fn has_host(&self) -> bool {
        let released = self.annotations().get(crate::names::RELEASED_ANNOTATION);
        self.has_joined() || released.is_some_and(|uid| Some(uid) == self.metadata.uid.as_ref())
    }

    pub fn phase(&self) -> Phase {
        self.status.as_ref().and_then(|status| status.phase).unwrap_or_default()
    }

    pub fn mirror(&self) -> Option<&SlurmMirror> {
        self.status.as_ref()?.slurm.as_ref()
    }

    pub fn condition(&self, kind: sna_plan::ConditionType) -> Option<&Condition> {
        crate::conditions::find(&self.status.as_ref()?.conditions, kind)
    }

    pub fn agent(&self) -> Option<&AgentStatus> {
        self.status.as_ref()?.agent.as_ref()
    }
}
