//! A partition's options, as a Partition gives them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PreemptMode {
    Off,
    Requeue,
    Cancel,
    Suspend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionTopology {
    Flat,
    Tree,
    Block,
}

const TIME: &str = r"^(([0-9]{1,3}-)?[0-9]{1,4}:[0-5][0-9]:[0-5][0-9]|UNLIMITED)$";
const NAME: &str = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$";
/// Slurm keeps these in 16 bits, and gives the two highest values a meaning.
pub(super) const SMALL: u32 = 65_533;
pub(super) const LARGE: u32 = 1_000_000_000;

/// The options of slurm.conf's PartitionName line.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PartitionOptions {
    /// Jobs that name no partition go here. Only one partition may have it.
    pub default: Option<bool>,
    /// Left out of what `sinfo` and `squeue` show by default.
    pub hidden: Option<bool>,
    /// Only root may allocate.
    pub root_only: Option<bool>,
    /// Jobs must name a reservation.
    pub req_resv: Option<bool>,
    /// Jobs go to the least loaded nodes.
    pub lln: Option<bool>,
    /// Root may run no job.
    pub disable_root_jobs: Option<bool>,
    /// A node runs the jobs of one user at a time.
    pub exclusive_user: Option<bool>,
    /// NO, EXCLUSIVE, YES:count or FORCE:count.
    #[schemars(pattern(r"^(NO|EXCLUSIVE|(YES|FORCE):[1-9][0-9]{0,3})$"))]
    pub over_subscribe: Option<String>,
    /// The longest time limit: `[days-]hours:minutes:seconds`, or UNLIMITED.
    #[schemars(regex(pattern = TIME))]
    pub max_time: Option<String>,
    /// The time limit of a job that gives none, written as maxTime.
    #[schemars(regex(pattern = TIME))]
    pub default_time: Option<String>,
    /// Minutes by which a job may overrun its limit.
    #[schemars(range(max = SMALL))]
    pub over_time_limit: Option<u32>,
    /// Seconds that a preempted job gets.
    #[schemars(range(max = LARGE))]
    pub grace_time: Option<u32>,
    /// The fewest nodes for one job.
    #[schemars(range(max = LARGE))]
    pub min_nodes: Option<u32>,
    /// The most nodes for one job.
    #[schemars(range(max = LARGE))]
    pub max_nodes: Option<u32>,
    /// The most CPUs of a node for all of the partition's jobs.
    #[serde(rename = "maxCPUsPerNode")]
    #[schemars(range(max = LARGE))]
    pub max_cpus_per_node: Option<u32>,
    /// MiB for each CPU of a job that asks for no memory.
    #[serde(rename = "defMemPerCPU")]
    #[schemars(range(min = 1, max = LARGE))]
    pub def_mem_per_cpu: Option<u32>,
    /// MiB for each node of a job that asks for no memory.
    #[schemars(range(min = 1, max = LARGE))]
    pub def_mem_per_node: Option<u32>,
    /// The most MiB for each CPU of a job.
    #[serde(rename = "maxMemPerCPU")]
    #[schemars(range(min = 1, max = LARGE))]
    pub max_mem_per_cpu: Option<u32>,
    /// The most MiB for each node of a job.
    #[schemars(range(min = 1, max = LARGE))]
    pub max_mem_per_node: Option<u32>,
    /// CPUs for each GPU of a job that asks for no CPUs.
    #[serde(rename = "defCPUPerGPU")]
    #[schemars(range(min = 1, max = SMALL))]
    pub def_cpu_per_gpu: Option<u32>,
    /// MiB for each GPU of a job that asks for no memory.
    #[serde(rename = "defMemPerGPU")]
    #[schemars(range(min = 1, max = LARGE))]
    pub def_mem_per_gpu: Option<u32>,
    /// Jobs of a higher tier are scheduled first, and may preempt.
    #[schemars(range(max = SMALL))]
    pub priority_tier: Option<u32>,
    /// The partition's factor in a job's priority.
    #[schemars(range(max = SMALL))]
    pub priority_job_factor: Option<u32>,
    /// How this partition's jobs are preempted: Off, Requeue, Cancel or Suspend.
    pub preempt_mode: Option<PreemptMode>,
    /// The groups that may run jobs. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    pub allow_groups: Option<Vec<String>>,
    /// The accounts that may run jobs. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    pub allow_accounts: Option<Vec<String>>,
    /// The accounts that may not run jobs.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    pub deny_accounts: Option<Vec<String>>,
    /// The QOS that jobs may have. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    pub allow_qos: Option<Vec<String>>,
    /// The QOS that jobs may not have.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    pub deny_qos: Option<Vec<String>>,
    /// The QOS whose limits apply to the partition.
    #[schemars(regex(pattern = NAME))]
    pub qos: Option<String>,
    /// How jobs are placed: flat, tree or block, as the controller's topology.yaml defines them.
    pub topology: Option<PartitionTopology>,
}
