//! What we have published, and the file that is made from it.
//!
//! The file names no node and none of Slinky's NodeSets, since either may go away. It has NodeSets
//! of its own, which select by feature and may be empty.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Names, Options, State};

const FORMAT: u32 = 1;
const FEATURE_PREFIX: &str = "partition_";
/// Empty NodeSets that only the file adds to a partition. Slurm shows them, and so tells which
/// revision it has loaded, whatever was changed at run time.
pub(super) const CLOSED: &str = "sna_closed";
pub(super) const DELETING: &str = "sna_deleting";

/// The last good definition of a partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    /// The NodeSets' names in Slurm, with any that jobs still keep in the partition.
    pub node_sets: Names,
    /// Up, Down, Drain or Inactive.
    pub state: State,
    /// Slurm's partition options.
    pub options: Options,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Live,
    /// Deleted. It stays in the file, closed, until its jobs are gone.
    Closing,
    /// Out of the file, and put back if a job turns up before Slurm drops it.
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub definition: Definition,
    pub stage: Stage,
    /// A fingerprint of the difference for which a reconfigure has been asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload_for: Option<u32>,
    /// Slurm was last seen with the mark of a deleted partition.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    format: u32,
    pub entries: BTreeMap<String, Entry>,
    /// The file's NodeSets. Each outlives its use, since Slurm's saved state may still name it.
    pub sets: Names,
    /// Counted in a comment, which makes Slinky reconfigure Slurm.
    pub reloads: u32,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { format: FORMAT, entries: BTreeMap::new(), sets: Names::new(), reloads: 0 }
    }
}

/// Whether a name needs no quoting in slurm.conf, and is no hostlist.
pub fn is_plain(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// The feature of the members that a partition selects by label.
pub fn feature(partition: &str) -> String {
    format!("{FEATURE_PREFIX}{partition}")
}

// A set's name ends in a letter, so that hostlists never read a number into it.
pub(super) fn hosts_set(partition: &str) -> String {
    format!("sna_{partition}_hosts")
}

pub(super) fn alias(node_set: &str) -> String {
    format!("sna_{node_set}_set")
}

pub(super) fn aliased(set: &str) -> Option<&str> {
    set.strip_prefix("sna_")?.strip_suffix("_set")
}

/// The feature by which one of the file's NodeSets selects.
pub fn feature_of_set(set: &str) -> String {
    let hosts = || set.strip_prefix("sna_")?.strip_suffix("_hosts").map(feature);
    aliased(set).map(str::to_owned).or_else(hosts).unwrap_or_else(|| "sna_none".to_owned())
}

impl Definition {
    /// The file's NodeSets that give the partition its nodes.
    pub(super) fn sets(&self, name: &str) -> Names {
        self.node_sets.iter().map(|set| alias(set)).chain([hosts_set(name)]).collect()
    }
}

impl Entry {
    /// Closing never starts jobs that the state held back.
    pub fn state(&self) -> State {
        self.definition.state.and(if self.stage == Stage::Live { State::Up } else { State::Drain })
    }

    /// What follows `Nodes=`.
    pub fn nodes(&self, name: &str) -> Names {
        let marker = match (self.stage, self.state()) {
            (Stage::Live, State::Up) => None,
            (Stage::Live, _) => Some(CLOSED.to_owned()),
            _ => Some(DELETING.to_owned()),
        };
        self.definition.sets(name).into_iter().chain(marker).collect()
    }

    pub(super) fn line(&self, name: &str) -> String {
        let nodes = Vec::from_iter(self.nodes(name)).join(",");
        let settings = self.definition.options.settings().unwrap_or_default();
        let options: String =
            settings.iter().filter_map(|(key, value)| Some(format!(" {}", key.pair(value)?))).collect();
        format!("PartitionName={name} Nodes={nodes} State={}{options}\n", self.state().word())
    }
}

impl Ledger {
    /// For a ledger that was stored, and so may have been edited or written by a later release.
    pub fn check(&self) -> Result<(), String> {
        if self.format != FORMAT {
            return Err(format!("its format is {}, and this release reads {FORMAT}", self.format));
        }
        let sets = self.entries.values().flat_map(|entry| &entry.definition.node_sets);
        if !self.entries.keys().chain(&self.sets).chain(sets).all(|name| is_plain(name)) {
            return Err("it holds a name that Slurm would not take".to_owned());
        }
        self.entries.values().try_for_each(|entry| entry.definition.options.settings().map(drop))
    }

    pub fn published(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.stage != Stage::Removed)
    }

    pub(super) fn needed_sets(&self) -> Names {
        self.published().flat_map(|(name, entry)| entry.nodes(name)).collect()
    }

    pub(super) fn lines(&self) -> String {
        self.published().map(|(name, entry)| entry.line(name)).collect()
    }

    /// The file that slurm.conf includes.
    pub fn render(&self) -> String {
        let set = |set: &String| format!("NodeSet={set} Feature={}\n", feature_of_set(set));
        let sets: String = (&self.sets | &self.needed_sets()).iter().map(set).collect();
        let (reloads, lines) = (self.reloads, self.lines());
        format!(
            "# Written by slurm-node-agent from Partitions. Do not edit. Reloads: {reloads}\n{sets}{lines}"
        )
    }
}
