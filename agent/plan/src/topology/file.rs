//! `topology.yaml`. It names no node: each node's record says where it is.

use std::collections::BTreeMap;

use super::{BLOCK, FLAT, SwitchLayout, SwitchName, TREE};

/// The first release of Slurm that reads the file, and knows `Topology=`.
pub const FIRST_WITH_TOPOLOGY_FILE: &str = "25.05";

impl SwitchLayout {
    /// Call it on what [`SwitchLayout::next`] returned, in which neither the tree nor the blocks are empty.
    pub fn to_yaml(&self, block_size: u32) -> String {
        let mut children: BTreeMap<&SwitchName, Vec<&str>> = BTreeMap::new();
        for (child, parent) in &self.parents {
            children.entry(parent).or_default().push(child.as_str());
        }
        let head =
            |name: &str, default: bool| format!("- topology: \"{name}\"\n  cluster_default: {default}\n");
        let flat = |name: &str, default: bool| head(name, default) + "  flat: true\n";

        let mut text = "# Written by slurm-node-agent, which undoes any edit.\n---\n".to_owned();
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
