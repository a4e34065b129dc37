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

/// Every option is optional, and left out of the JSON when it is not given.
macro_rules! options {
    ($($(#[$attribute:meta])* $name:ident: $kind:ty,)*) => {
        /// The options of slurm.conf's PartitionName line.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct PartitionOptions {$(
            $(#[$attribute])*
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub $name: Option<$kind>,
        )*}
    };
}

options! {
    /// Jobs that name no partition go here. Only one partition may have it.
    default: bool,
    /// Left out of what `sinfo` and `squeue` show by default.
    hidden: bool,
    /// Only root may allocate.
    root_only: bool,
    /// Jobs must name a reservation.
    req_resv: bool,
    /// Jobs go to the least loaded nodes.
    lln: bool,
    /// Root may run no job.
    disable_root_jobs: bool,
    /// A node runs the jobs of one user at a time.
    exclusive_user: bool,
    /// NO, EXCLUSIVE, YES:count or FORCE:count.
    #[schemars(pattern(r"^(NO|EXCLUSIVE|(YES|FORCE):[1-9][0-9]{0,3})$"))]
    over_subscribe: String,
    /// The longest time limit: `[days-]hours:minutes:seconds`, or UNLIMITED.
    #[schemars(regex(pattern = TIME))]
    max_time: String,
    /// The time limit of a job that gives none, written as maxTime.
    #[schemars(regex(pattern = TIME))]
    default_time: String,
    /// Minutes by which a job may overrun its limit.
    #[schemars(range(max = SMALL))]
    over_time_limit: u32,
    /// Seconds that a preempted job gets.
    #[schemars(range(max = LARGE))]
    grace_time: u32,
    /// The fewest nodes for one job.
    #[schemars(range(max = LARGE))]
    min_nodes: u32,
    /// The most nodes for one job.
    #[schemars(range(max = LARGE))]
    max_nodes: u32,
    /// The most CPUs of a node for all of the partition's jobs.
    #[serde(rename = "maxCPUsPerNode")]
    #[schemars(range(max = LARGE))]
    max_cpus_per_node: u32,
    /// MiB for each CPU of a job that asks for no memory.
    #[serde(rename = "defMemPerCPU")]
    #[schemars(range(min = 1, max = LARGE))]
    def_mem_per_cpu: u32,
    /// MiB for each node of a job that asks for no memory.
    #[schemars(range(min = 1, max = LARGE))]
    def_mem_per_node: u32,
    /// The most MiB for each CPU of a job.
    #[serde(rename = "maxMemPerCPU")]
    #[schemars(range(min = 1, max = LARGE))]
    max_mem_per_cpu: u32,
    /// The most MiB for each node of a job.
    #[schemars(range(min = 1, max = LARGE))]
    max_mem_per_node: u32,
    /// CPUs for each GPU of a job that asks for no CPUs.
    #[serde(rename = "defCPUPerGPU")]
    #[schemars(range(min = 1, max = SMALL))]
    def_cpu_per_gpu: u32,
    /// MiB for each GPU of a job that asks for no memory.
    #[serde(rename = "defMemPerGPU")]
    #[schemars(range(min = 1, max = LARGE))]
    def_mem_per_gpu: u32,
    /// Jobs of a higher tier are scheduled first, and may preempt.
    #[schemars(range(max = SMALL))]
    priority_tier: u32,
    /// The partition's factor in a job's priority.
    #[schemars(range(max = SMALL))]
    priority_job_factor: u32,
    /// How this partition's jobs are preempted: Off, Requeue, Cancel or Suspend.
    preempt_mode: PreemptMode,
    /// The groups that may run jobs. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    allow_groups: Vec<String>,
    /// The accounts that may run jobs. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    allow_accounts: Vec<String>,
    /// The accounts that may not run jobs.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    deny_accounts: Vec<String>,
    /// The QOS that jobs may have. Default: all.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    allow_qos: Vec<String>,
    /// The QOS that jobs may not have.
    #[schemars(length(max = 256), inner(regex(pattern = NAME)))]
    deny_qos: Vec<String>,
    /// The QOS whose limits apply to the partition.
    #[schemars(regex(pattern = NAME))]
    qos: String,
    /// How jobs are placed: flat, tree or block, as the controller's topology.yaml defines them.
    topology: PartitionTopology,
}
