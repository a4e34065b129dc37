//! A member's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use sna_plan::ConditionType::Ready;
use sna_plan::burn_in::TestStatus;
use sna_plan::fleet::HostTraits;
use sna_plan::health::{Check, HealthBackup};
pub use sna_plan::node::Mode;
use sna_plan::node::Resources;
use sna_plan::{Hold, Phase};

use super::mirror::SlurmMirror;
use crate::conditions;
use crate::lenient::Attempt;
use crate::rollout::WorkStatus;

/// What the host and Slurm report.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// One of Joining, Ready, Draining, Drained, Standby, Testing, Down, Leaving and Unknown.
    pub phase: Option<Phase>,
    /// Ready, Registered, Healthy, ConfigApplied and Drained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Everything that keeps the node drained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub holds: Vec<Hold>,
    /// A summary of `slurm-node-agent discover`.
    pub hardware: Option<HardwareSummary>,
    /// What the host has seen of the network, if its pool has `topology`.
    pub network: Option<sna_plan::topology::Neighbors>,
    /// The agent's own state.
    pub agent: Option<AgentStatus>,
    /// Slurm's view of the node. Only the controller writes it.
    pub slurm: Option<SlurmMirror>,
    /// Whether the controller can switch the host's power, if the pool has `bmc`. Only the controller writes it.
    pub bmc: Option<BmcStatus>,
    /// One of the host's parts could not be read, and is missing here.
    #[serde(skip)]
    pub is_incomplete: bool,
}

/// A part that cannot be read is left out. If it is the host's, the host is not taken at its word.
impl<'de> Deserialize<'de> for MemberStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            phase: Attempt<Option<Phase>>,
            conditions: Attempt<Vec<Condition>>,
            holds: Attempt<Vec<Hold>>,
            hardware: Attempt<Option<HardwareSummary>>,
            network: Attempt<Option<sna_plan::topology::Neighbors>>,
            agent: Attempt<Option<AgentStatus>>,
            slurm: Attempt<Option<SlurmMirror>>,
            bmc: Attempt<Option<BmcStatus>>,
        }
        fn part<T: Default>(attempt: Attempt<T>, name: &'static str, unreadable: &mut Option<&str>) -> T {
            attempt.0.unwrap_or_else(|| {
                *unreadable = Some(name);
                T::default()
            })
        }
        let (parts, mut unreadable) = (Parts::deserialize(deserializer)?, None);
        let mut status = Self {
            phase: part(parts.phase, "phase", &mut unreadable),
            conditions: part(parts.conditions, "conditions", &mut unreadable),
            holds: part(parts.holds, "holds", &mut unreadable),
            hardware: part(parts.hardware, "hardware", &mut unreadable),
            network: part(parts.network, "network", &mut unreadable),
            agent: part(parts.agent, "agent", &mut unreadable),
            slurm: parts.slurm.0.flatten(),
            bmc: parts.bmc.0.flatten(),
            is_incomplete: unreadable.is_some(),
        };
        if let Some(name) = unreadable {
            status.distrust(name);
        }
        Ok(status)
    }
}

impl MemberStatus {
    /// The fields that the host writes.
    pub const HOST_PARTS: [&str; 6] = ["phase", "conditions", "holds", "hardware", "network", "agent"];

    fn distrust(&mut self, part: &str) {
        self.phase = Some(Phase::Unknown);
        // What the controller says of a silent host stays, or it would say it again and again.
        self.conditions.retain(|condition| !conditions::is_known(condition));
        if conditions::find(&self.conditions, Ready).is_none() {
            let message = format!(
                "status.{part} cannot be read. Upgrade slurm-node-agent here if the host's is newer, or else \
                 restart the host's agent."
            );
            let ready = conditions::new(Ready, None, "StatusUnreadable", message);
            // One object must read the same every time.
            self.conditions.push(Condition { last_transition_time: conditions::NEVER, ..ready });
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BmcStatus {
    /// The BMC answers, takes the password and is this machine's.
    pub usable: bool,
    /// Confirmed, NotConfigured, Unreachable, Untrusted, Unauthorized, WrongMachine, BadAnswer or NotSwitched.
    #[schemars(length(max = 32))]
    pub reason: String,
    /// The cause and its fix, or else what the BMC says is unhealthy.
    #[schemars(length(max = 400))]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HardwareSummary {
    /// Online hardware threads.
    pub cpus: u32,
    /// Online cores.
    pub cores: u32,
    /// CPU packages.
    pub sockets: u32,
    /// The CPU's model name.
    pub cpu_model: String,
    /// Host memory in MiB.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    /// GPUs that can run jobs.
    pub gpus: u32,
    /// The distinct GPU models.
    #[schemars(length(max = 8))]
    pub gpu_models: Vec<String>,
    /// Physical network interfaces.
    pub nics: u32,
    /// RDMA adapters.
    pub rdma: u32,
    /// The machine's serial number.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub serial: String,
    /// The serial numbers of the first 16 GPUs that tell theirs, in PCI order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 32)))]
    pub gpu_serials: Vec<String>,
    /// What hosts of one model should have in common.
    #[serde(skip_serializing_if = "HostTraits::is_empty")]
    pub traits: HostTraits,
}

impl HardwareSummary {
    /// The same for hosts that should score alike in a test.
    pub fn kind(&self) -> String {
        let Self { cpu_model, cpus, gpus, gpu_models, rdma, traits, .. } = self;
        let described =
            serde_json::json!([traits.model, cpu_model, cpus, gpu_models, gpus, rdma]).to_string();
        crate::seal::fingerprint(&[described.as_bytes()]).chars().take(8).collect()
    }
}

impl std::fmt::Display for HardwareSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counted = |count: u32, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        write!(f, "{}, {} MiB, {}", counted(self.cpus, "CPU"), self.memory_mib, counted(self.gpus, "GPU"))?;
        if !self.gpu_models.is_empty() {
            write!(f, " ({})", self.gpu_models.join(", "))?;
        }
        write!(f, ", {}, {}", counted(self.nics, "NIC"), counted(self.rdma, "RDMA adapter"))
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentStatus {
    /// The agent's version.
    pub version: String,
    /// Who runs slurmd: systemd, the agent as its child, or Slinky's operator (external).
    pub mode: Mode,
    /// A hash of the machine's DMI UUID, or else of its machine id.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub machine: String,
    /// The start of the kernel's boot id.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 12))]
    pub boot: String,
    /// The uid of the ServiceAccount whose credential the host uses.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub account: String,
    /// The pool whose bundle the host uses.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub node_set: String,
    /// The revision of that bundle.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub revision: String,
    /// The version of the slurmd on disk, which the next restart runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 32))]
    pub installed_slurmd: String,
    /// The host's planned work.
    pub work: Option<WorkStatus>,
    /// The results of its tests.
    pub tests: Option<Box<TestStatus>>,
    /// The resources that the node was registered with.
    pub resources: Option<Box<Resources>>,
    /// The hardware baseline and latched faults, which a reinstalled host gets back.
    pub health: Option<Box<HealthBackup>>,
    /// The checks that have a finding which does not close the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 32), inner(length(max = 16)))]
    pub warnings: Vec<Check>,
    /// The agent's last word: Left, or BackedOut of a join that failed.
    pub departure: Option<Departure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Departure {
    Left,
    BackedOut,
    /// A newer agent's word, which must not make the member unreadable.
    #[serde(other)]
    #[schemars(skip)]
    Other,
}
