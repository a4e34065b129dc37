//! `Partition`: a Slurm partition over NodeSets and members.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::partition::{Definition, PartitionOptions, PartitionState};

pub const FINALIZER: &str = "slurm-node-agent.io/drain";
/// The file in which the partitions once were, and which slurm.conf may still include.
pub const FILE: &str = "sna-partitions.conf";

/// The ConfigMap that records the published partitions of a Slinky Controller, and holds [`FILE`].
pub fn config_map(controller: &str) -> String {
    format!("sna-partitions-{controller}")
}

/// The partition's nodes, state and options. It has the nodes that any of the three selections gives.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "Partition",
    namespaced,
    status = "PartitionStatus",
    doc = "A Slurm partition of the same name. Deleting it closes the partition to new jobs, waits for \
           those that it has, and takes it out of Slurm.",
    validation = Rule::new("size(self.metadata.name) <= 50 && self.metadata.name != 'default'")
        .message("the name must be at most 50 characters, and not default"),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodeCount"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(oldSelf.controller) || has(self.controller) && self.controller == oldSelf.controller",
    "message": "controller cannot change: delete the Partition, then create it for the other Controller",
}]))]
pub struct PartitionSpec {
    /// The name of Slinky's Controller object. Needed only where the namespace has several.
    #[schemars(length(max = 200), pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub controller: Option<String>,
    /// NodeSets, pods and hosts alike, each by its object's name or its name in Slurm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 253), pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]*$")))]
    pub node_sets: Vec<String>,
    /// NodeSets by label.
    pub node_set_selector: Option<LabelSelector>,
    /// Members by label, of any NodeSet. Their agents give them the feature `partition_<name>`.
    pub member_selector: Option<LabelSelector>,
    /// Up, Down (queues jobs and starts none), Drain (accepts none and starts those queued) or
    /// Inactive (neither). Default Up.
    pub state: Option<PartitionState>,
    /// Slurm's partition options.
    pub options: Option<PartitionOptions>,
}

impl Partition {
    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// What the controller has published, and what Slurm shows.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionStatus {
    /// Ready, ConfigValid, Included and LiveUpdates. Each message says what is still missing.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The Controller whose slurm.conf has the partition.
    pub controller: Option<String>,
    /// The last good definition, which is the one in slurm.conf.
    pub published: Option<Definition>,
    /// The state in Slurm. Absent while Slurm does not show the partition.
    pub state: Option<PartitionState>,
    /// The part of spec.state that Slurm is known to have applied. If the partition is more closed than
    /// this in Slurm, someone else closed it.
    pub reached_state: Option<PartitionState>,
    /// The nodes in Slurm, as a hostlist. A very long one is cut.
    pub nodes: Option<String>,
    /// How many nodes it has in Slurm.
    pub node_count: Option<u32>,
}
