//! The names that go into the partitions' file.

pub type NameSet = std::collections::BTreeSet<String>;

const FEATURE_PREFIX: &str = "partition_";
/// Empty NodeSets that only the file adds to a partition. Slurm shows them, and so tells which
/// revision it has loaded, whatever was changed at run time.
pub(super) const CLOSED: &str = "sna_closed";
pub(super) const DELETING: &str = "sna_deleting";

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
