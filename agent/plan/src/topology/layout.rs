//! The switches and blocks of one Slurm cluster.
//!
//! slurmctld does not start if a saved record names a topology, block or first switch that the file
//! lacks, or a leaf that has children. A saved record may be older than any that we have read. So a
//! name is never dropped, and a leaf never gets children.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{BLOCK, FLAT, Leaf, MAX_TIERS, Position, ROOT, SwitchName, TREE, Uplinks};

/// Also of blocks. slurmctld's work on a tree grows with the cube of its size.
pub const MAX_SWITCHES: usize = 1000;

/// The first release of Slurm that reads the file, and knows `Topology=`.
pub const FIRST_WITH_TOPOLOGY_FILE: &str = "25.05";
pub const FILE_HEADER: &str = "# Written by slurm-node-agent, which undoes any edit.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SwitchLayout {
    /// Every switch but the root, with the one above it.
    parents: BTreeMap<SwitchName, SwitchName>,
    leaves: BTreeSet<SwitchName>,
    blocks: BTreeSet<SwitchName>,
    /// Topologies of an earlier file that records or partitions still name. They are kept as flat ones.
    others: BTreeSet<SwitchName>,
    /// Partitions that name no topology use the tree, and not the flat one.
    pub tree_is_default: bool,
}

#[derive(Debug, Default)]
pub struct DesiredTopology<'a> {
    /// Every Topology that Slurm's records and slurm.conf have.
    pub records: BTreeSet<&'a str>,
    /// What administrators set by hand for hosts.
    pub manual: BTreeSet<&'a str>,
    pub leaves: BTreeSet<&'a Leaf>,
    pub blocks: BTreeSet<&'a SwitchName>,
    /// `None` while the pools' are invalid, which keeps the tiers as they are.
    pub uplinks: Option<Uplinks>,
}

fn fit_switch(text: &str) -> Option<SwitchName> {
    SwitchName::new(text).filter(|_| text != ROOT)
}

fn links<'a>(positions: impl Iterator<Item = &'a &'a str>) -> Vec<(SwitchName, SwitchName)> {
    let paths = positions.flat_map(|text| Position(text).paths());
    let pairs = |path: Vec<&str>| -> Vec<(SwitchName, SwitchName)> {
        let pairs = path.iter().skip(1).zip(&path);
        pairs.filter_map(|(child, parent)| fit_switch(child).zip(fit_switch(parent))).collect()
    };
    paths.flat_map(pairs).collect()
}

impl SwitchLayout {
    /// The layout that follows this one, and why any part of `desired` was left out. An error means that
    /// no file can be made with which slurmctld starts.
    pub fn next(&self, desired: &DesiredTopology) -> Result<(Self, Vec<String>), String> {
        let (mut next, mut refused) = (self.clone(), Vec::new());
        next.add_leaf(SwitchName::unplaced());
        next.blocks.insert(SwitchName::unplaced());
        desired.records.iter().try_for_each(|record| next.keep(Position(record)))?;

        let manual = || desired.manual.iter().map(|text| Position(text));
        let mut in_use: BTreeSet<SwitchName> =
            manual().filter_map(|position| fit_switch(position.leaf()?)).collect();
        in_use.extend(desired.leaves.iter().map(|leaf| leaf.name.clone()));
        let declared = desired.uplinks.iter().flat_map(|uplinks| uplinks.0.values());
        let upper: BTreeSet<&SwitchName> = self.parents.values().chain(declared).collect();
        for leaf in &in_use {
            if next.leaves.contains(leaf) {
                continue;
            } else if upper.contains(leaf) {
                refused.push(format!("{leaf} has switches under it, so it cannot take hosts"));
            } else if next.parents.len() >= MAX_SWITCHES {
                refused.push(format!("there is no room for {leaf} among {MAX_SWITCHES} switches"));
            } else {
                next.add_leaf(leaf.clone());
            }
        }
        let manual_blocks = manual().filter_map(|position| SwitchName::new(position.block()?));
        for block in manual_blocks.chain(desired.blocks.iter().copied().cloned()) {
            if next.blocks.len() < MAX_SWITCHES {
                next.blocks.insert(block);
            } else if !next.blocks.contains(&block) {
                refused.push(format!("there is no room for {block} among {MAX_SWITCHES} blocks"));
            }
        }
        next.link(&self.wanted_parents(desired, &in_use), &mut refused);
        Ok((next, refused))
    }

    fn add_leaf(&mut self, leaf: SwitchName) {
        self.parents.entry(leaf.clone()).or_insert_with(SwitchName::root);
        self.leaves.insert(leaf);
    }

    fn keep(&mut self, record: Position) -> Result<(), String> {
        let cannot_keep = || {
            let topology = crate::one_line(record.0, 100);
            format!("a node or partition has Topology={topology}, which topology.yaml cannot keep: clear it")
        };
        for (topology, _) in record.parts().filter(|(topology, _)| ![TREE, BLOCK, FLAT].contains(topology)) {
            self.others.insert(SwitchName::new(topology).ok_or_else(cannot_keep)?);
        }
        for block in record.blocks() {
            self.blocks.insert(SwitchName::new(block).ok_or_else(cannot_keep)?);
        }
        for path in record.paths() {
            let (Some(first), Some(last)) = (path.first(), path.last()) else { continue };
            if SwitchName::new(first).is_none() || *last == ROOT {
                return Err(cannot_keep());
            }
            // Slurm itself makes those further down whose names cannot be in the file.
            for switch in path.iter().filter_map(|switch| fit_switch(switch)) {
                self.parents.entry(switch).or_insert_with(SwitchName::root);
            }
            self.leaves.extend(fit_switch(last));
        }
        Ok(())
    }

    /// From the weakest source to the strongest.
    fn wanted_parents(
        &self,
        desired: &DesiredTopology,
        in_use: &BTreeSet<SwitchName>,
    ) -> BTreeMap<SwitchName, SwitchName> {
        // Our hosts' records only repeat what we told them, and would keep a link that was withdrawn.
        let is_foreign = |record: &&&str| {
            Position(record).leaf().and_then(SwitchName::new).is_some_and(|leaf| !in_use.contains(&leaf))
        };
        let mut wanted: BTreeMap<SwitchName, SwitchName> =
            links(desired.records.iter().filter(is_foreign)).into_iter().collect();
        wanted.extend(links(desired.manual.iter()));
        let given = desired.uplinks.as_ref().map_or(&self.parents, |uplinks| &uplinks.0);
        for leaf in &desired.leaves {
            let parent = leaf.switches.iter().find_map(|switch| given.get(switch));
            wanted.extend(parent.map(|parent| (leaf.name.clone(), parent.clone())));
        }
        wanted.extend(given.clone());
        wanted.retain(|child, parent| *parent != SwitchName::root() && *child != SwitchName::unplaced());
        wanted
    }

    /// Hangs each leaf's chain from the top down, which can make no loop.
    fn link(&mut self, wanted: &BTreeMap<SwitchName, SwitchName>, refused: &mut Vec<String>) {
        self.parents.values_mut().for_each(|parent| *parent = SwitchName::root());
        let mut depths: BTreeMap<SwitchName, usize> = BTreeMap::new();
        for leaf in self.leaves.clone() {
            let (mut chain, mut above) = (vec![leaf], None);
            while let Some(parent) = chain.last().and_then(|switch| wanted.get(switch)) {
                if self.leaves.contains(parent) {
                    refused.push(format!("{parent} has had hosts, so it cannot take switches"));
                    break;
                } else if !self.parents.contains_key(parent) && self.parents.len() >= MAX_SWITCHES {
                    refused.push(format!("there is no room for {parent} among {MAX_SWITCHES} switches"));
                    break;
                } else if chain.contains(parent) || chain.len() + depths.get(parent).unwrap_or(&1) > MAX_TIERS
                {
                    refused.push(format!("{parent} would make a loop, or more than {MAX_TIERS} tiers"));
                    break;
                } else if depths.contains_key(parent) {
                    above = Some(parent.clone());
                    break;
                }
                chain.push(parent.clone());
            }
            for switch in chain.into_iter().rev() {
                let depth = above.as_ref().and_then(|above| depths.get(above)).unwrap_or(&0) + 1;
                depths.insert(switch.clone(), depth);
                self.parents.insert(switch.clone(), above.replace(switch).unwrap_or_else(SwitchName::root));
            }
        }
    }

    /// From `switch` up to, and without, the root.
    fn chain<'a>(&'a self, switch: &'a SwitchName) -> impl Iterator<Item = &'a SwitchName> {
        let above = std::iter::successors(Some(switch), |switch| self.parents.get(switch));
        above.take_while(|switch| switch.as_str() != ROOT).take(MAX_TIERS)
    }

    /// Each leaf's switches, tier 1 first. All have as many: where a branch skips a tier, the switch
    /// below stands for it.
    pub fn tiers(&self) -> BTreeMap<&SwitchName, Vec<&SwitchName>> {
        let leaves = || self.leaves.iter().filter(|leaf| **leaf != SwitchName::unplaced());
        let mut heights: BTreeMap<&SwitchName, usize> = BTreeMap::new();
        for (tier, switch) in leaves().flat_map(|leaf| (1..).zip(self.chain(leaf))) {
            heights.entry(switch).and_modify(|height| *height = tier.max(*height)).or_insert(tier);
        }
        let top = heights.values().copied().max().unwrap_or_default();
        let at = |leaf, tier| self.chain(leaf).filter(|switch| heights.get(switch) <= Some(&tier)).last();
        leaves().map(|leaf| (leaf, (1..=top).filter_map(|tier| at(leaf, tier)).collect())).collect()
    }

    pub fn has_block(&self, block: &SwitchName) -> bool {
        self.blocks.contains(block)
    }

    /// A node's Topology. It starts at the root, so that Slurm takes it before it has loaded the leaf.
    pub fn position(&self, leaf: &SwitchName, block: Option<&SwitchName>) -> String {
        let path = self.chain(leaf).fold(String::new(), |below, switch| format!(":{switch}{below}"));
        let block = block.map(|block| format!(",{BLOCK}:{block}")).unwrap_or_default();
        format!("{TREE}:{ROOT}{path}{block}")
    }

    /// `topology.yaml`, which names no node: each node's record says where it is.
    /// Call it on what [`SwitchLayout::next`] returned, in which neither the tree nor the blocks are empty.
    pub fn to_yaml(&self, block_size: u32) -> String {
        let mut children: BTreeMap<&SwitchName, Vec<&str>> = BTreeMap::new();
        for (child, parent) in &self.parents {
            children.entry(parent).or_default().push(child.as_str());
        }
        let head =
            |name: &str, default: bool| format!("- topology: \"{name}\"\n  cluster_default: {default}\n");
        let flat = |name: &str, default: bool| head(name, default) + "  flat: true\n";

        let mut text = format!("{FILE_HEADER}\n---\n");
        text += &flat(FLAT, !self.tree_is_default);
        text += &(head(TREE, self.tree_is_default) + "  tree:\n    switches:\n");
        for switch in [&SwitchName::root()].into_iter().chain(self.parents.keys()) {
            text += &format!("      - switch: \"{switch}\"\n");
            if let Some(children) = children.get(switch) {
                text += &format!("        children: \"{}\"\n", children.join(","));
            }
        }
        // Without a size, Slurm refuses blocks that list no nodes.
        text += &head(BLOCK, false);
        text += &format!("  block:\n    block_sizes:\n      - {}\n    blocks:\n", block_size.max(1));
        text.extend(self.blocks.iter().map(|block| format!("      - block: \"{block}\"\n")));
        text.extend(self.others.iter().map(|other| flat(other.as_str(), false)));
        text
    }
}
