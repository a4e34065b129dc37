//! What we have published, and the NodeSets that are made from it.
//!
//! A partition names no node, since a node may go away. So may a NodeSet of the site's, and therefore
//! each one that is named has a twin of ours. Slurm takes two definitions of one NodeSet.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{CLOSED, DELETING, MANAGED, is_file_set, is_plain, node_list};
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
    /// Deleted. It stays in slurm.conf, closed, until its jobs are gone.
    Closing,
    /// Out of slurm.conf, and put back if a job turns up before Slurm drops it.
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
    /// The NodeSets that we keep defined. Each outlives its use, since Slurm's saved state may still name it.
    pub sets: NameSet,
    /// Counted in a comment, which makes Slinky reconfigure Slurm.
    pub reloads: u32,
}

/// A Slinky NodeSet with no pods. Slinky writes `NodeSet=NAME Feature=NAME` for it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSetDefinition {
    pub name: String,
    /// What Slinky writes after `PartitionName=NAME Nodes=NAME`. Slurm takes the last `Nodes=`.
    pub partition: Option<String>,
}

impl Default for PartitionTable {
    fn default() -> Self {
        Self { format: FORMAT, entries: BTreeMap::new(), sets: NameSet::new(), reloads: 0 }
    }
}

impl Definition {
    /// The NodeSets that the partition has in any state.
    pub(super) fn sets(&self) -> NameSet {
        self.node_sets.iter().cloned().chain([MANAGED.to_owned()]).collect()
    }
}

impl TableEntry {
    /// Closing never starts jobs that the state held back.
    pub fn state(&self) -> PartitionState {
        let most = if self.stage == EntryStage::Live { PartitionState::Up } else { PartitionState::Drain };
        self.definition.state.and(most)
    }

    /// The NodeSets in `Nodes=`.
    pub fn sets(&self) -> NameSet {
        let marker = match (self.stage, self.state()) {
            (EntryStage::Live, PartitionState::Up) => None,
            (EntryStage::Live, _) => Some(CLOSED.to_owned()),
            _ => Some(DELETING.to_owned()),
        };
        self.definition.sets().into_iter().chain(marker).collect()
    }

    pub(super) fn config(&self, name: &str) -> String {
        let nodes = node_list(name, &self.sets());
        let settings = self.definition.options.settings().unwrap_or_default();
        let options: String =
            settings.iter().filter_map(|(key, value)| Some(format!(" {}", key.pair(value)?))).collect();
        format!("Nodes={nodes} State={}{options}", self.state().word())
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
        self.published().flat_map(|(_, entry)| entry.sets()).collect()
    }

    pub(super) fn lines(&self) -> String {
        self.published()
            .map(|(name, entry)| format!("PartitionName={name} {}\n", entry.config(name)))
            .collect()
    }

    /// Each comes after those that it names, so that slurm.conf is valid however many of them are written.
    pub fn node_sets(&self) -> Vec<NodeSetDefinition> {
        let sets = (&self.sets | &self.needed_sets()).into_iter().filter(|set| !is_file_set(set));
        let sets = sets.map(|name| NodeSetDefinition { name, partition: None });
        let mut comment = (self.reloads > 0).then(|| format!(" # Reloads: {}", self.reloads));
        let partitions = self.published().map(|(name, entry)| NodeSetDefinition {
            name: name.clone(),
            partition: Some(entry.config(name) + &comment.take().unwrap_or_default()),
        });
        sets.chain(partitions).collect()
    }

    /// What Slinky writes into slurm.conf for them.
    pub fn render(&self) -> String {
        let lines = |NodeSetDefinition { name, partition }: NodeSetDefinition| {
            let partition = partition.map(|config| format!("PartitionName={name} Nodes={name} {config}\n"));
            format!("NodeSet={name} Feature={name}\n{}", partition.unwrap_or_default())
        };
        self.node_sets().into_iter().map(lines).collect()
    }
}
