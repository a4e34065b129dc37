//! `HostPool`: opens a Slinky NodeSet to hosts.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use sna_plan::burn_in::{PoolMedian, TestSettings};
use sna_plan::fleet::MaxUnavailable;
use sna_plan::health::{Expect, Policy};
use sna_plan::repair::RepairSettings;

use crate::bundle::GpuOptions;
use crate::names::Feature;
use crate::rollout::{Disruption, Lending, Rollout};

/// Settings for every host of the pool. An empty spec works.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slurm-node-agent.io",
    version = "v1alpha1",
    kind = "HostPool",
    namespaced,
    status = "PoolStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    doc = "Opens the Slinky NodeSet of the same name to hosts. Deleting it closes the NodeSet to \
           new hosts and takes none out of Slurm.",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name must be at most 63 characters"),
    validation = Rule::new("!self.spec.?repair.?powerCycle.orValue(false) || has(self.spec.bmc)")
        .message("repair.powerCycle needs spec.bmc, which names the Secret with the BMCs' addresses and passwords"),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Slurm name","type":"string","jsonPath":".status.slurmName"}"#,
    printcolumn = r#"{"name":"Hosts","type":"integer","jsonPath":".status.hosts"}"#,
    printcolumn = r#"{"name":"Ready hosts","type":"integer","jsonPath":".status.readyHosts"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedHosts"}"#,
    printcolumn = r#"{"name":"Standby","type":"integer","jsonPath":".status.standbyHosts"}"#,
    printcolumn = r#"{"name":"Config","type":"string","jsonPath":".status.conditions[?(@.type==\"ConfigApplied\")].reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// Slurm features for every host, added to the NodeSet's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub features: Vec<Feature>,
    /// Slurm's scheduling weight; nodes with less are used first.
    #[schemars(range(max = 2_000_000_000))]
    pub weight: Option<u32>,
    /// The cores and memory that each host keeps back from jobs. After a change, hosts re-register in
    /// Slurm, at most maxUnavailable at a time.
    pub reserved: Option<Reserved>,
    /// The GPUs' Slurm types, and their shards or MPS units. After a change, hosts re-register in Slurm, at
    /// most maxUnavailable at a time.
    pub gpus: Option<GpuOptions>,
    /// The hardware that each host must have. A host with less is drained.
    pub expect: Option<Expect>,
    /// The health checks' settings, and what each check does about a fault.
    pub health: Option<Policy>,
    /// Which tests prove a host healthy, and when they run.
    pub tests: Option<TestSettings>,
    /// What a faulty host may try by itself, and when it is quarantined.
    pub repair: Option<RepairSettings>,
    /// Lets the controller switch the hosts' power through Redfish.
    pub bmc: Option<BmcAccess>,
    /// How many hosts may be out of service at once for planned work, such as a reboot. Give a count or a
    /// percentage. The default is 10%, and at least one host.
    #[serde(default, deserialize_with = "count_or_share")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",
        "message": "maxUnavailable is a count of at least 1, or a percentage from 1% to 100%",
    }]))]
    pub max_unavailable: Option<IntOrString>,
    /// When and how hosts reboot, restart slurmd and apply changes.
    pub rollout: Option<Rollout>,
    /// For hosts that are also Kubernetes Nodes: taints a Node while it serves Slurm, and frees it for pods
    /// while it is in standby.
    pub lending: Option<Lending>,
    /// How many hosts take jobs. The others are drained and kept in standby. The default is all of them.
    #[schemars(range(max = 1_000_000))]
    pub replicas: Option<u32>,
    /// Makes hosts discover their switches and report them to Slurm. An empty object, `{}`, turns this on.
    pub topology: Option<crate::topology::TopologySpec>,
    /// How hosts reach slurmctld.
    pub slurmctld: Option<Slurmctld>,
    /// How hosts and the controller reach slurmrestd.
    pub rest_api: Option<RestApi>,
}

/// Kubernetes takes a count of 64 bits here, and `IntOrString` one of 32.
fn count_or_share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IntOrString>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Given {
        Count(f64),
        Share(String),
    }
    Ok(Option::deserialize(deserializer)?.map(|given| match given {
        // The cast saturates.
        Given::Count(count) => IntOrString::Int(count as i32),
        Given::Share(share) => IntOrString::String(share),
    }))
}

impl PoolSpec {
    pub fn allowance(&self) -> MaxUnavailable {
        let allowance = match &self.max_unavailable {
            None => None,
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok().map(MaxUnavailable::Hosts),
            Some(IntOrString::String(text)) => {
                text.trim_end_matches('%').parse().ok().map(MaxUnavailable::Percent)
            }
        };
        allowance.unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BmcAccess {
    /// A Secret with the keys address, username, password and ca.crt. In address, {name} stands for the
    /// member's name. A key such as gpu01.address is for that host alone.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!self.startsWith('sna-pool-')",
        "message": "hosts can read the Secrets whose names start with sna-pool-, so choose another name",
    }]))]
    pub secret_name: String,
    /// Turn a host off while it is in standby, unless it is also a Kubernetes Node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub power_off_standby: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reserved {
    /// Cores kept for the system (Slurm's CoreSpecCount).
    #[schemars(range(max = 4096))]
    pub cores: Option<u32>,
    /// Memory left out of Slurm's RealMemory.
    #[serde(rename = "memoryMiB")]
    #[schemars(range(max = 1_000_000_000))]
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slurmctld {
    /// An IP address or DNS name, without a port. Default: the Service's load balancer, else its
    /// cluster address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([A-Za-z0-9][A-Za-z0-9.-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)?$')",
        "message": "address is an IP address or DNS name without a port; the port is slurm.conf's SlurmctldPort",
    }]))]
    pub address: String,
    /// The addresses of an external cluster's backup controllers. Hosts also find these in the slurm.conf that
    /// they have fetched, so list them for hosts that must join while the primary is down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 253)))]
    pub backups: Vec<String>,
    /// The uid that slurmctld runs as, which the `slurm` user must have on every host. Default 401.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2_000_000_000))]
    pub uid: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.ca) || self.ca == '' || has(self.url) && self.url.startsWith('https://')",
    "message": "ca needs an https url",
}]))]
pub struct RestApi {
    /// A direct route, such as `https://slurmrestd.example.org`. Default: through the API server's
    /// Service proxy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512), pattern(r"^(https?://[\[\]A-Za-z0-9.:-]+(/[A-Za-z0-9._~/-]*)?)?$"))]
    pub url: String,
    /// PEM certificates to trust for an https url, in place of the system's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 32768))]
    pub ca: String,
}

/// What the controller found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolStatus {
    /// Ready, ConfigValid, AddressRoutable, RestApiReachable, RoomForNodes, ConfigApplied, RolloutHealthy,
    /// VersionsSupported, HostsAlike and BmcsUsable. Each message says how to fix the problem.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The NodeSet's name in Slurm.
    pub slurm_name: String,
    /// The topology that hosts have discovered, and whether Slurm uses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<crate::topology::TopologyStatus>,
    #[serde(flatten)]
    pub fleet: FleetStatus,
}

/// Totals over the pool's hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetStatus {
    /// Members of the pool.
    pub hosts: u32,
    /// Members in phase Ready.
    pub ready_hosts: u32,
    /// Members that have applied every setting, and have no reboot or restart pending.
    pub updated_hosts: u32,
    /// Members in phase Draining or Drained.
    pub drained_hosts: u32,
    /// Members with a fault that calls for a drain.
    pub unhealthy_hosts: u32,
    /// Members in phase Standby.
    pub standby_hosts: u32,
    /// The members' hardware threads.
    pub cpus: u64,
    /// The hardware threads of members in phase Ready.
    pub ready_cpus: u64,
    /// The members' GPUs.
    pub gpus: u64,
    /// The GPUs of members in phase Ready.
    pub ready_gpus: u64,
    /// Hosts that are not in standby.
    pub replicas: u32,
    /// Selects the pool's DaemonSet pods, as an autoscaler requires.
    pub selector: String,
    /// maxUnavailable as a count.
    pub max_unavailable: u32,
    /// The hosts that may do planned work now. Each one counts against maxUnavailable.
    pub disruptions: Vec<Disruption>,
    /// The HostMaintenances that have begun for its hosts, or are next for them.
    pub maintenance: Vec<String>,
    /// The hosts that may be in repair now.
    pub repairs: Vec<String>,
    /// Members in quarantine.
    pub quarantined_hosts: u32,
    /// The median score of each test, for each kind of hardware.
    pub test_medians: Vec<PoolMedian>,
    /// slurmctld's version.
    pub slurmctld_version: String,
    /// True while a Kubernetes Node may still have the pool's taint.
    pub taints_nodes: bool,
}

impl HostPool {
    pub fn condition(&self, kind: sna_plan::ConditionType) -> Option<&Condition> {
        crate::conditions::find(&self.status.as_ref()?.conditions, kind)
    }
}
