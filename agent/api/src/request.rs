//! `JoinRequest`: how a host trades a join token for its own identity.
//!
//! A kind of its own means that a join token needs no right to write members or read Secrets.

use std::net::SocketAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Written out, since every holder of a join token writes its metadata. The CRD is [`RequestDefinition`]'s.
#[derive(Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = RequestDefinition)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "crate::lenient::PlainMetadata::deserialize")]
    pub metadata: ObjectMeta,
    pub spec: RequestSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<JoinAnswer>,
}

impl JoinRequest {
    pub fn new(name: &str, spec: RequestSpec) -> Self {
        Self {
            api_version: Self::api_version(&()).into_owned(),
            kind: Self::kind(&()).into_owned(),
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            spec,
            status: None,
        }
    }
}

/// What a joining host asks for.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "JoinRequest",
    root = "RequestDefinition",
    namespaced,
    status = "JoinAnswer",
    doc = "A host's request to join a pool. `slurm-node-agent join` creates it, and the controller \
           answers and deletes it.",
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#,
    printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#,
    printcolumn = r#"{"name":"Refusal","type":"string","jsonPath":".status.refusal"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RequestSpec {
    /// The Slurm node name that the host wants.
    #[schemars(length(max = 63))]
    pub node: String,
    /// The HostPool to join.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub pool: String,
    /// The Kubernetes user that asks. The admission policy holds join tokens and hosts to the truth.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub requester: String,
    /// A hash of the machine's DMI UUID, by which a reinstalled host reclaims its name.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub machine: String,
    /// The host's IP addresses.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 64)))]
    pub addresses: Vec<String>,
    /// Take over a Slurm node of this name at one of those addresses.
    #[serde(default)]
    pub adopt: bool,
    /// Join as a login host, which is no Slurm node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    /// Whether the host reached the pods that the answer to its check named.
    pub reaches_pods: Option<bool>,
    /// From a DaemonSet's pod: its Node. The admission policy compares it with the pod's token.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub kubernetes_node: Option<String>,
    /// From a sidecar: its pod. The admission policy compares it with the pod's token.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9][a-z0-9.-]*$"))]
    pub pod: Option<String>,
    /// The key that the credential is sealed to. Without one the request is only checked.
    #[schemars(length(max = 64))]
    pub public_key: Option<String>,
}

/// The controller's answer.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JoinAnswer {
    /// Why the host may not join, and what to do about it.
    pub refusal: Option<String>,
    /// The refusal may end by itself after this many seconds.
    pub retry_after_seconds: Option<u32>,
    /// The refusal is due to an outage, so another try may succeed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outage: bool,
    /// The host's token, sealed to its key.
    pub credential: Option<String>,
    /// The member was there before this request.
    pub member_existed: bool,
    /// Slurm had a node of this name before this request.
    pub record_existed: bool,
    /// This machine held the name last.
    pub same_machine: bool,
    /// In the answer to a check: whom the host should try to reach.
    pub paths: Option<PathSurvey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PathSurvey {
    /// Whether Slurm sends its messages to nodes through other nodes: Now, WhenGrown, Never or Unknown.
    pub relaying: Relaying,
    /// Samples of the cluster's nodes and pods.
    pub groups: Vec<PeerGroup>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Relaying {
    Now,
    WhenGrown,
    Never,
    #[default]
    #[serde(other)]
    Unknown,
}

/// Machines that a host is likely to reach all of, or none of.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerGroup {
    /// WorkerPods, LoginPods, SlurmctldPods or Hosts.
    pub kind: PeerKind,
    /// Their NodeSet's name in Slurm, if they have one.
    pub name: String,
    /// A few of them, each as address:port.
    pub addresses: Vec<String>,
    /// A partition in which one job can get both them and the host.
    pub shared_partition: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum PeerKind {
    WorkerPods,
    LoginPods,
    SlurmctldPods,
    Hosts,
}

impl PeerGroup {
    pub fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().filter_map(|address| address.parse().ok())
    }
}
