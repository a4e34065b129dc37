//! One form for the options that are asked for and those that Slurm shows, so that they compare.

use std::collections::BTreeMap;

use super::NameSet;

pub type OptionMap = BTreeMap<OptionKey, OptionValue>;

/// Named as in slurm.conf, which ignores case. Memory gets `PerCPU` or `PerNode` from its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptionKey {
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
pub enum OptionValue {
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

impl OptionKey {
    /// What Slurm shows when no file gives the option. `None` if that depends on the cluster.
    pub fn slurm_default(self) -> Option<OptionValue> {
        use OptionKey::*;
        Some(match self {
            DisableRootJobs | DefCpuPerGpu | DefMemPerGpu | Topology => return None,
            Default | Hidden | RootOnly | ReqResv | Lln | ExclusiveUser => OptionValue::Flag(false),
            OverSubscribe => OptionValue::Word("NO".to_owned()),
            MaxTime | MaxNodes | MaxCpusPerNode => OptionValue::Unlimited,
            DefaultTime | OverTimeLimit | PreemptMode => OptionValue::Unset,
            GraceTime | MinNodes => OptionValue::Count(0),
            PriorityTier | PriorityJobFactor => OptionValue::Count(1),
            DefMem | MaxMem => OptionValue::PerNode(0),
            AllowGroups | AllowAccounts | DenyAccounts | AllowQos | DenyQos | Qos => {
                OptionValue::List(NameSet::new())
            }
        })
    }

    /// The `Key=Value` of slurm.conf.
    pub(super) fn pair(self, value: &OptionValue) -> Option<String> {
        let (suffix, text) = match value {
            OptionValue::Unset => return None,
            OptionValue::Unlimited => ("", "UNLIMITED".to_owned()),
            OptionValue::Flag(set) => ("", if *set { "YES" } else { "NO" }.to_owned()),
            OptionValue::Count(count) => ("", count.to_string()),
            OptionValue::PerCpu(mib) => ("PerCPU", mib.to_string()),
            OptionValue::PerNode(mib) => ("PerNode", mib.to_string()),
            OptionValue::Word(word) => ("", word.clone()),
            OptionValue::List(names) => ("", Vec::from_iter(names.clone()).join(",")),
        };
        Some(format!("{self:?}{suffix}={text}"))
    }
}
