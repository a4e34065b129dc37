//! A node's Topology in Slurm, such as `tree:root:spine1:leaf7,block:rack3`.

/// The topologies in our file.
pub const TREE: &str = "tree";
pub const BLOCK: &str = "block";
pub const FLAT: &str = "flat";
/// The switch above all others.
pub const ROOT: &str = "root";
/// The leaf of hosts that have seen no switch. Slurm gives no multi-node job to a node outside the tree.
pub const UNPLACED: &str = "unplaced";

#[derive(Clone, Copy, Debug)]
pub struct Position<'a>(pub &'a str);

impl<'a> Position<'a> {
    /// Each topology, with the node's place in it.
    pub(super) fn parts(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let parts = self.0.split(',').filter(|part| !part.is_empty());
        parts.map(|part| part.split_once(':').unwrap_or((part, "")))
    }

    /// Each way down the tree. Slurm walks them all, and the last one counts.
    pub(super) fn paths(self) -> impl Iterator<Item = Vec<&'a str>> {
        let trees = self.parts().filter(|(topology, _)| *topology == TREE);
        trees.map(|(_, path)| path.split(':').filter(|switch| !switch.is_empty()).collect())
    }

    pub(super) fn blocks(self) -> impl Iterator<Item = &'a str> {
        let named = self.parts().filter(|(topology, block)| *topology == BLOCK && !block.is_empty());
        named.map(|(_, block)| block)
    }

    pub fn leaf(self) -> Option<&'a str> {
        self.paths().last()?.pop()
    }

    pub fn block(self) -> Option<&'a str> {
        self.blocks().last()
    }

    /// Whether going to `wanted` takes the node out of a leaf or block. Slurm works out what a job
    /// with `--exclusive=topo` held anew when it ends, so that must wait for the node's jobs.
    fn is_left_for(self, wanted: Position) -> bool {
        let leaves = |from: Option<&str>, to| from.is_some_and(|from| from != UNPLACED) && from != to;
        !wanted.0.is_empty() && (leaves(self.leaf(), wanted.leaf()) || leaves(self.block(), wanted.block()))
    }

    /// What to tell Slurm now, on the way to `wanted`.
    pub fn step_toward(self, wanted: Position<'a>, has_jobs: bool) -> &'a str {
        if has_jobs && self.is_left_for(wanted) {
            return self.0;
        }
        // Slurm makes a new switch at once, but refuses the whole for a block that it has yet to load.
        let new_leaf =
            wanted.leaf().filter(|leaf| self.leaf() != Some(leaf) && self.block() != wanted.block());
        let tree = wanted.0.split(',').find(|part| new_leaf.is_some() && Position(part).leaf() == new_leaf);
        tree.unwrap_or(wanted.0)
    }
}
