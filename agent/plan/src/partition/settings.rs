//! One form for the options that are asked for and those that Slurm shows, so that they compare.

use std::collections::BTreeMap;

use super::NameSet;

pub type OptionMap = BTreeMap<Key, Value>;

/// Named as in slurm.conf, which ignores case. Memory gets `PerCPU` or `PerNode` from its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Default,
    Hidden,
    RootOnly,
    ReqResv,
    Lln,
    DisableRootJobs,
    ExclusiveUser,
    OverSubscribe,
    MaxTime,
    DefaultTime,
    OverTimeLimit,
    GraceTime,
    MinNodes,
    MaxNodes,
    MaxCpusPerNode,
    DefMem,
    MaxMem,
    DefCpuPerGpu,
    DefMemPerGpu,
    PriorityTier,
    PriorityJobFactor,
    PreemptMode,
    AllowGroups,
    AllowAccounts,
    DenyAccounts,
    AllowQos,
    DenyQos,
    Qos,
    Topology,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Left to the cluster's own setting. Only a reconfigure brings this back.
    Unset,
    Unlimited,
    Flag(bool),
    Count(u64),
    PerCpu(u64),
    PerNode(u64),
    Word(String),
    List(NameSet),
}

impl Key {
    /// What Slurm shows when no file gives the option. `None` if that depends on the cluster.
    pub fn slurm_default(self) -> Option<Value> {
        use Key::*;
        Some(match self {
            DisableRootJobs | DefCpuPerGpu | DefMemPerGpu | Topology => return None,
            Default | Hidden | RootOnly | ReqResv | Lln | ExclusiveUser => Value::Flag(false),
            OverSubscribe => Value::Word("NO".to_owned()),
            MaxTime | MaxNodes | MaxCpusPerNode => Value::Unlimited,
            DefaultTime | OverTimeLimit | PreemptMode => Value::Unset,
            GraceTime | MinNodes => Value::Count(0),
            PriorityTier | PriorityJobFactor => Value::Count(1),
            DefMem | MaxMem => Value::PerNode(0),
            AllowGroups | AllowAccounts | DenyAccounts | AllowQos | DenyQos | Qos => {
                Value::List(NameSet::new())
            }
        })
    }

    /// The `Key=Value` of slurm.conf.
    pub(super) fn pair(self, value: &Value) -> Option<String> {
        let (suffix, text) = match value {
            Value::Unset => return None,
            Value::Unlimited => ("", "UNLIMITED".to_owned()),
            Value::Flag(set) => ("", if *set { "YES" } else { "NO" }.to_owned()),
            Value::Count(count) => ("", count.to_string()),
            Value::PerCpu(mib) => ("PerCPU", mib.to_string()),
            Value::PerNode(mib) => ("PerNode", mib.to_string()),
            Value::Word(word) => ("", word.clone()),
            Value::List(names) => ("", Vec::from_iter(names.clone()).join(",")),
        };
        Some(format!("{self:?}{suffix}={text}"))
    }
}
