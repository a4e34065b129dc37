//! `HostHistory`: a host's incidents. It is made at the first of them, and outlives the member.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::repair::History;

/// Written out, since its host writes its metadata. The CRD is [`HistoryDefinition`]'s.
#[derive(Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = HistoryDefinition)]
#[serde(rename_all = "camelCase")]
pub struct HostHistory {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "crate::lenient::PlainMetadata::deserialize")]
    pub metadata: ObjectMeta,
    pub spec: HistorySpec,
}

impl HostHistory {
    pub fn new(node: &str, spec: HistorySpec) -> Self {
        Self {
            api_version: Self::api_version(&()).into_owned(),
            kind: Self::kind(&()).into_owned(),
            metadata: ObjectMeta { name: Some(node.to_owned()), ..ObjectMeta::default() },
            spec,
        }
    }
}

/// What the host remembers of its faults. Its agent writes this, and a reinstalled host reads it back.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "HostHistory",
    root = "HistoryDefinition",
    plural = "hosthistories",
    namespaced,
    doc = "The incidents of the host of this name. `slurm-node-agent history` shows them. Do not edit it.",
    printcolumn = r#"{"name":"Quarantined","type":"string","jsonPath":".spec.quarantine.since"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct HistorySpec {
    /// A hash of the DMI UUID of the machine that last wrote it.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub machine: String,
    #[serde(flatten)]
    pub history: History,
}
