//! What we have published, and the file that is made from it.
//!
//! The file names no node and none of Slinky's NodeSets, since either may go away. It has NodeSets
//! of its own, which select by feature and may be empty.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{CLOSED, DELETING, alias, feature_of_set, hosts_set, is_plain};
use super::{NameSet, PartitionOptions, PartitionState};

const FORMAT: u32 = 1;

/// The last good definition of a partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    /// The NodeSets' names in Slurm, with any that jobs still keep in the partition.
    pub node_sets: NameSet,
    /// Up, Down, Drain or Inactive.
    pub state: PartitionState,
    /// Slurm's partition options.
    pub options: PartitionOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum EntryStage {
    #[default]
    Live,
    /// Deleted. It stays in the file, closed, until its jobs are gone.
    Closing,
    /// Out of the file, and put back if a job turns up before Slurm drops it.
    Removed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableEntry {
    pub definition: Definition,
    pub stage: EntryStage,
    /// A fingerprint of the difference for which a reconfigure has been asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload_for: Option<u32>,
    /// Slurm was last seen with the mark of a deleted partition.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub marked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionTable {
    format: u32,
    pub entries: BTreeMap<String, TableEntry>,
    /// The file's NodeSets. Each outlives its use, since Slurm's saved state may still name it.
    pub sets: NameSet,
    /// Counted in a comment, which makes Slinky reconfigure Slurm.
    pub reloads: u32,
}

impl Default for PartitionTable {
    fn default() -> Self {
        Self { format: FORMAT, entries: BTreeMap::new(), sets: NameSet::new(), reloads: 0 }
    }
}

impl Definition {
    /// The file's NodeSets that give the partition its nodes.
    pub(super) fn sets(&self, name: &str) -> NameSet {
        self.node_sets.iter().map(|set| alias(set)).chain([hosts_set(name)]).collect()
    }
}

impl TableEntry {
    /// Closing never starts jobs that the state held back.
    pub fn state(&self) -> PartitionState {
        let most = if self.stage == EntryStage::Live { PartitionState::Up } else { PartitionState::Drain };
        self.definition.state.and(most)
    }

    /// What follows `Nodes=`.
    pub fn nodes(&self, name: &str) -> NameSet {
        let marker = match (self.stage, self.state()) {
            (EntryStage::Live, PartitionState::Up) => None,
            (EntryStage::Live, _) => Some(CLOSED.to_owned()),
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

impl PartitionTable {
    /// For a table that was stored, and so may have been edited or written by a later release.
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

    pub fn published(&self) -> impl Iterator<Item = (&String, &TableEntry)> {
        self.entries.iter().filter(|(_, entry)| entry.stage != EntryStage::Removed)
    }

    /// The removed ones too, since they may be put back.
    pub(super) fn others(&self, name: &str) -> impl Iterator<Item = (&String, &TableEntry)> {
        self.entries.iter().filter(move |(other, _)| *other != name)
    }

    pub(super) fn needed_sets(&self) -> NameSet {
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
