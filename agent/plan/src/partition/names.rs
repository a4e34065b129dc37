//! The names that go into slurm.conf.

pub type NameSet = std::collections::BTreeSet<String>;

const FEATURE_PREFIX: &str = "partition_";
/// An empty NodeSet that every partition of ours has, and no other.
pub const MANAGED: &str = "sna-managed";
/// Empty NodeSets that only slurm.conf adds to a partition. Slurm shows them, and so tells which
/// revision it has loaded, whatever was changed at run time.
pub(super) const CLOSED: &str = "sna-closed";
pub(super) const DELETING: &str = "sna-deleting";
pub const MARKERS: [&str; 3] = [MANAGED, CLOSED, DELETING];
/// Partitions with no nodes, which show how far the move out of the included file has come.
pub(super) const FILE_PROBE: &str = "sna-moving";
pub const NODE_SET_PROBE: &str = "sna-moved";
pub(super) const PROBES: [&str; 2] = [FILE_PROBE, NODE_SET_PROBE];
/// How that file's own NodeSets are named.
pub(super) const SET_PREFIX: &str = "sna_";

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

/// A partition's `Nodes=`: these NodeSets, and the members that it selects by label.
pub fn node_list(partition: &str, sets: &NameSet) -> String {
    let sets: String = sets.iter().map(|set| format!("{set},")).collect();
    format!("{sets}feature{{{}}}", feature(partition))
}

pub(super) fn is_file_set(set: &str) -> bool {
    set.starts_with(SET_PREFIX)
}

/// The NodeSet that the included file gave to each of its partitions.
pub(super) fn hosts_set(partition: &str) -> String {
    format!("{SET_PREFIX}{partition}_hosts")
}

pub(super) fn is_from_file(partition: &str, sets: &NameSet) -> bool {
    sets.contains(&hosts_set(partition))
}
