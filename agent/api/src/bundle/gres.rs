//! How a pool's GPUs are declared to Slurm.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::Feature;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.shardsPerGpu) || !has(self.mpsPerGpu)",
    "message": "a node can have shards or MPS, and not both",
}]))]
pub struct GpuOptions {
    /// Slurm types, such as h100. Each GPU gets the longest that is part of its name. Default: the type in the
    /// cluster's gres.conf, else the whole name, such as nvidia_h100_80gb_hbm3.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub types: Vec<Feature>,
    /// How many shards each GPU has. Default: as in the cluster's gres.conf.
    #[schemars(range(min = 1, max = 100_000))]
    pub shards_per_gpu: Option<u32>,
    /// How many MPS units each GPU has, usually 100. Default: as in the cluster's gres.conf.
    #[schemars(range(min = 1, max = 100_000))]
    pub mps_per_gpu: Option<u32>,
    /// Under sub-NUMA clustering, registers each NUMA node as a socket, which AutoDetect needs. Default: true if
    /// the cluster's gres.conf can be read and has AutoDetect.
    pub numa_nodes_as_sockets: Option<bool>,
}

/// What the cluster's files say of GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GresConf {
    /// slurm.conf's GresTypes.
    pub names: Vec<String>,
    pub lines: Vec<GresLine>,
    /// SlurmdParameters has slurmd count something else as a socket.
    pub redefines_sockets: bool,
}

/// A line of gres.conf about GPUs, shards, MPS or AutoDetect.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GresLine {
    /// A hostlist. Without one, the line is for every node.
    pub nodes: Option<String>,
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// A hostlist of paths.
    pub files: Option<String>,
    pub count: Option<u32>,
    pub autodetect: Option<bool>,
}
