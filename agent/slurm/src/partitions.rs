//! Partitions as slurmrestd shows and takes them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};
use sna_plan::partition::{
    Key, NameSet, ObservedPartition, OptionMap, PartitionState, PartitionUpdate, Value, node_list,
};

use crate::limits::{ListItem, NAME_WEIGHT};
use crate::number::Number;
use crate::{SlurmError, hostlist};

/// Slurm's bit for `OverSubscribe=FORCE`.
const FORCE: u16 = 0x8000;
const FLAGS: [(Key, &str); 6] = [
    (Key::Default, "DEFAULT"),
    (Key::Hidden, "HIDDEN"),
    (Key::RootOnly, "ROOT_ONLY"),
    (Key::ReqResv, "REQ_RESV"),
    (Key::Lln, "LLN"),
    (Key::DisableRootJobs, "NO_ROOT"),
];

/// Every partition, from one read.
pub struct Partitions {
    pub shown: BTreeMap<String, ObservedPartition>,
    pub release: String,
}

/// What is an `Option` came with v0.0.45.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionInfo {
    name: String,
    node_sets: String,
    nodes: PartitionNodes,
    partition: PartitionMode,
    flags: Option<Vec<String>>,
    preempt_mode: Option<Vec<String>>,
    grace_time: u64,
    defaults: PartitionLimits,
    maximums: PartitionLimits,
    minimums: PartitionMinimums,
    priority: PartitionPriority,
    groups: PartitionAccess,
    accounts: PartitionAccess,
    qos: PartitionAccess,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionNodes {
    configured: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionMode {
    state: Vec<String>,
    exclusive: Option<String>,
    oversubscribe: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionLimits {
    time: Number,
    nodes: Number,
    cpus_per_node: Number,
    over_time_limit: Number,
    partition_memory_per_cpu: Number,
    partition_memory_per_node: Number,
    shares: u16,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionMinimums {
    nodes: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionPriority {
    job_factor: u64,
    tier: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PartitionAccess {
    allowed: String,
    deny: String,
    assigned: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Qos {
    pub name: String,
    pub flags: Vec<String>,
}

pub(crate) fn words(list: &str) -> NameSet {
    list.split(',').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// The names in one of Slurm's hostlists, which may be empty. `owner` is for the message.
pub(crate) fn node_names(list: &str, owner: std::fmt::Arguments) -> Result<Vec<String>, SlurmError> {
    match list {
        "" => Ok(Vec::new()),
        list => hostlist::expand(list).map_err(|error| {
            SlurmError::Malformed(format!("{}: {error}", sna_plan::one_line(&owner.to_string(), 80)))
        }),
    }
}

impl ListItem for PartitionInfo {
    const NAME: &str = "partitions";
    const MAX: usize = 10_000;

    /// With the names that its lists will be split and expanded into.
    fn weight(&self, text: &[u8]) -> usize {
        let words = text.split(|byte| *byte == b',').count();
        hostlist::weight(&self.nodes.configured).saturating_add(text.len() + words * NAME_WEIGHT)
    }
}

impl ListItem for Qos {
    const NAME: &str = "QOS";
    const MAX: usize = 100_000;
}

impl PartitionLimits {
    fn memory(&self) -> Value {
        let per_node = Value::PerNode(self.partition_memory_per_node.get().unwrap_or(0));
        self.partition_memory_per_cpu.get().map_or(per_node, Value::PerCpu)
    }
}

impl PartitionInfo {
    pub fn shown(self) -> Result<(String, ObservedPartition), SlurmError> {
        let state =
            [PartitionState::Up, PartitionState::Down, PartitionState::Drain, PartitionState::Inactive]
                .into_iter()
                .find(|state| self.partition.state.contains(&state.word()))
                .ok_or_else(|| SlurmError::Malformed("a partition has no state".to_owned()))?;
        let nodes = node_names(&self.nodes.configured, format_args!("partition {}", self.name))?;
        let (sets, settings) = (words(&self.node_sets), self.settings());
        Ok((self.name, ObservedPartition { sets, nodes: nodes.into_iter().collect(), state, settings }))
    }

    fn settings(&self) -> OptionMap {
        let Self { defaults, maximums, partition: mode, .. } = self;
        let lowered = |list: &str| Value::List(words(&list.to_ascii_lowercase()));
        let sharing = match (mode.exclusive.as_deref(), &mode.oversubscribe, maximums.shares) {
            (Some("NODE" | "TOPO"), ..) | (_, None, 0) => "EXCLUSIVE".to_owned(),
            (_, Some(word), _) => word.clone(),
            (_, None, 1) => "NO".to_owned(),
            (_, None, shares) if shares & FORCE != 0 => format!("FORCE:{}", shares & !FORCE),
            (_, None, shares) => format!("YES:{shares}"),
        };
        let mut settings = OptionMap::from([
            (Key::OverSubscribe, Value::Word(sharing)),
            (Key::MaxTime, maximums.time.value()),
            (Key::DefaultTime, defaults.time.value()),
            (Key::OverTimeLimit, maximums.over_time_limit.value()),
            (Key::GraceTime, Value::Count(self.grace_time)),
            (Key::MinNodes, Value::Count(self.minimums.nodes)),
            (Key::MaxNodes, maximums.nodes.value()),
            (Key::MaxCpusPerNode, maximums.cpus_per_node.value()),
            (Key::DefMem, defaults.memory()),
            (Key::MaxMem, maximums.memory()),
            (Key::PriorityTier, Value::Count(self.priority.tier)),
            (Key::PriorityJobFactor, Value::Count(self.priority.job_factor)),
            (Key::AllowGroups, Value::List(words(&self.groups.allowed))),
            (Key::AllowAccounts, lowered(&self.accounts.allowed)),
            (Key::DenyAccounts, lowered(&self.accounts.deny)),
            (Key::AllowQos, lowered(&self.qos.allowed)),
            (Key::DenyQos, lowered(&self.qos.deny)),
            (Key::Qos, lowered(&self.qos.assigned)),
        ]);
        if let Some(flags) = &self.flags {
            settings
                .extend(FLAGS.map(|(key, name)| (key, Value::Flag(flags.iter().any(|flag| flag == name)))));
        }
        settings
            .extend(mode.exclusive.as_ref().map(|mode| (Key::ExclusiveUser, Value::Flag(mode == "USER"))));
        if let Some(modes) = &self.preempt_mode {
            let mode = match modes.first().map(String::as_str) {
                Some("CLUSTER_GLOBAL") => Value::Unset,
                None | Some("DISABLED") => Value::Word("OFF".to_owned()),
                Some(mode) => Value::Word(mode.to_owned()),
            };
            settings.insert(Key::PreemptMode, mode);
        }
        settings
    }
}

/// The body of a POST, which needs v0.0.45.
pub(crate) fn to_json(update: &PartitionUpdate) -> Json {
    let joined = |names: &NameSet| Vec::from_iter(names.clone()).join(",");
    let mut fields = vec![
        ("name", json!(update.name)),
        ("nodes/configured", json!(node_list(&update.name, &update.sets))),
    ];
    fields.extend(update.state.map(|state| ("partition/state", json!([state.word()]))));
    let flag = |(key, name): &(Key, &str)| {
        let set = *update.settings.get(key)? == Value::Flag(true);
        Some(format!("{name}{}", if set { "" } else { "_CLEAR" }))
    };
    fields.push(("flags", FLAGS.iter().filter_map(flag).collect()));

    for (key, value) in &update.settings {
        let plain = match value {
            Value::Unlimited => json!({"infinite": true}),
            Value::Count(count) | Value::PerCpu(count) | Value::PerNode(count) => json!(count),
            Value::Word(word) => json!(word),
            Value::List(names) => json!(joined(names)),
            Value::Unset | Value::Flag(_) => continue,
        };
        let path = match (key, value) {
            (Key::OverSubscribe, _) => {
                let by_user = update.settings.get(&Key::ExclusiveUser) == Some(&Value::Flag(true));
                if plain == "EXCLUSIVE" {
                    fields.push(("partition/exclusive", json!("NODE")));
                    continue;
                }
                fields.push(("partition/exclusive", json!(if by_user { "USER" } else { "NO" })));
                "partition/oversubscribe"
            }
            (Key::PreemptMode, _) => {
                fields
                    .push(("preempt_mode", json!([if plain == "OFF" { json!("DISABLED") } else { plain }])));
                continue;
            }
            (Key::MaxTime, _) => "maximums/time",
            (Key::DefaultTime, _) => "defaults/time",
            (Key::OverTimeLimit, _) => "maximums/over_time_limit",
            (Key::GraceTime, _) => "grace_time",
            (Key::MinNodes, _) => "minimums/nodes",
            (Key::MaxNodes, _) => "maximums/nodes",
            (Key::MaxCpusPerNode, _) => "maximums/cpus_per_node",
            (Key::DefMem, Value::PerCpu(_)) => "defaults/partition_memory_per_cpu",
            (Key::DefMem, _) => "defaults/partition_memory_per_node",
            (Key::MaxMem, Value::PerCpu(_)) => "maximums/partition_memory_per_cpu",
            (Key::MaxMem, _) => "maximums/partition_memory_per_node",
            (Key::PriorityTier, _) => "priority/tier",
            (Key::PriorityJobFactor, _) => "priority/job_factor",
            (Key::AllowGroups, _) => "groups/allowed",
            (Key::AllowAccounts, _) => "accounts/allowed",
            (Key::DenyAccounts, _) => "accounts/deny",
            (Key::AllowQos, _) => "qos/allowed",
            (Key::DenyQos, _) => "qos/deny",
            (Key::Qos, _) => "qos/assigned",
            _ => continue,
        };
        fields.push((path, plain));
    }

    let mut body = serde_json::Map::new();
    for (path, value) in fields {
        match path.split_once('/') {
            Some((group, field)) => {
                let group = body.entry(group).or_insert_with(|| json!({})).as_object_mut();
                group.map(|group| group.insert(field.to_owned(), value))
            }
            None => Some(body.insert(path.to_owned(), value)),
        };
    }
    json!({"partitions": [body]})
}
