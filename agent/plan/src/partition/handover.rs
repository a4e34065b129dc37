//! Moves partitions out of the file that slurm.conf once included, and into NodeSets.
//!
//! The file and slurm.conf cannot change at the same instant. Slurm does not start while both define a
//! partition, and kills its jobs while neither does. So for a moment the file has `KeepPartInfo`, under
//! which Slurm takes partitions from its saved state and either is harmless. Each step adds a partition
//! with no nodes, which shows when Slurm has loaded that step.

use super::names::{
    FILE_PROBE, MANAGED, NODE_SET_PROBE, SET_PREFIX, feature, hosts_set, is_file_set, is_from_file,
};
use super::{
    NameSet, NodeSetDefinition, PartitionInputs, PartitionProblem, PartitionReason, PartitionTable, admit,
};

/// The file once nothing depends on it.
pub const EMPTIED_FILE: &str =
    "# The partitions are now in slurm.conf itself. Remove the Include of this file from Slinky's values.\n";
const PROBE_OPTIONS: &str = "State=INACTIVE Hidden=YES Default=NO";
const KEEP: &str = "ReconfigFlags=KeepPartInfo";

/// While this is under way, nothing else is decided.
#[derive(Debug)]
pub struct HandoverStep {
    /// Stored before the NodeSets.
    pub file: String,
    /// To be written in this order. None while the file may still define the partitions.
    pub node_sets: Vec<NodeSetDefinition>,
    pub status: PartitionProblem,
}

/// `None` once the partitions are NodeSets, or can be made so at once.
pub fn hand_over(
    file: Option<&str>,
    has_node_sets: bool,
    table: &mut PartitionTable,
    inputs: &PartitionInputs,
) -> Option<HandoverStep> {
    let is_keeping = file.is_some_and(|file| file.contains(KEEP));
    let shows = |probe| inputs.observed(probe).is_some();
    let step = |file: &str, node_sets, what: &str| {
        let message = format!(
            "The partitions are being moved out of the included file, and none changes until that is done. \
             Keep the Include for now. {what}"
        );
        Some(HandoverStep {
            file: file.to_owned(),
            node_sets,
            status: PartitionReason::Moving.problem(message),
        })
    };
    let waiting = match (inputs.slurm, inputs.site.reconfigures_in_place) {
        (None, _) => "Slurm cannot be read. Check that slurmctld and slurmrestd are running.",
        (_, true) => "The controller is waiting for Slinky to reconfigure Slurm.",
        (_, false) => "Run `scontrol reconfigure` until this message goes, since Slinky does not.",
    };
    if file == Some(EMPTIED_FILE) {
        return if shows(FILE_PROBE) { step(EMPTIED_FILE, Vec::new(), waiting) } else { None };
    }
    let has_nothing_to_move = match file {
        Some(file) => !file.contains("PartitionName=") && table.entries.is_empty(),
        None => has_node_sets && !shows(FILE_PROBE),
    };
    if has_nothing_to_move || !inputs.site.includes_file {
        return None;
    }
    let Some(file) = file else {
        // slurmctld may be down for want of it. Its saved state has every partition, even one that we do not know.
        return step(&keeping_file("", table, inputs), Vec::new(), waiting);
    };
    if let Some(obstacle) = obstacle(file, table, inputs) {
        return step(file, Vec::new(), &obstacle);
    }
    if inputs.details.is_none() {
        return step(file, Vec::new(), waiting);
    }
    if !is_keeping {
        return step(&keeping_file(file, table, inputs), Vec::new(), waiting);
    }
    if shows(NODE_SET_PROBE) {
        return step(EMPTIED_FILE, Vec::new(), waiting);
    }
    if !shows(FILE_PROBE) {
        return step(file, Vec::new(), waiting);
    }
    admit::drop_invalid(table, inputs);
    let config = format!("Nodes={MANAGED} {PROBE_OPTIONS}");
    let mut node_sets = table.node_sets();
    node_sets.push(NodeSetDefinition { name: MANAGED.to_owned(), partition: None });
    node_sets.push(NodeSetDefinition { name: NODE_SET_PROBE.to_owned(), partition: Some(config) });
    step(file, node_sets, waiting)
}

/// Whether Slurm still has a partition from the file.
pub fn is_file_loaded(inputs: &PartitionInputs) -> bool {
    inputs.slurm.is_none() || loaded(inputs).next().is_some()
}

fn loaded<'a>(inputs: &PartitionInputs<'a>) -> impl Iterator<Item = (&'a String, &'a NameSet)> {
    let partitions = inputs.slurm.into_iter().flat_map(|slurm| &slurm.partitions);
    partitions.map(|(name, observed)| (name, &observed.sets)).filter(|(name, sets)| is_from_file(name, sets))
}

fn values<'a>(file: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    file.lines().filter_map(move |line| line.strip_prefix(key)?.split(' ').next())
}

fn obstacle(file: &str, table: &PartitionTable, inputs: &PartitionInputs) -> Option<String> {
    if inputs.site.has_reconfig_flags {
        return Some(
            "Take ReconfigFlags out of Slinky's values until then, since the move needs its own.".to_owned(),
        );
    }
    let mut names = values(file, "PartitionName=").chain(loaded(inputs).map(|(name, _)| name.as_str()));
    let is_known = |name: &str| {
        name == FILE_PROBE || table.entries.contains_key(name) || inputs.site.partitions.contains(name)
    };
    if let Some(unknown) = names.find(|name| !is_known(name)) {
        return Some(format!(
            "The file has or had the partition {unknown}, of which the controller has no record, and the move \
             would kill its jobs. Let them end, then delete that partition with scontrol and from the file."
        ));
    }
    // Slinky gives each partition a NodeSet of its name, and slurmctld does not start with a node of that name.
    let node = table
        .entries
        .keys()
        .find(|name| inputs.details.is_some_and(|details| details.nodes.contains_key(*name)))?;
    Some(format!("The node {node} has the name of a partition. Remove that node from Slurm."))
}

/// With every NodeSet that the saved partitions may name.
fn keeping_file(old: &str, table: &PartitionTable, inputs: &PartitionInputs) -> String {
    let used = table.entries.values().flat_map(|entry| &entry.definition.node_sets);
    let aliases = used.chain(&inputs.site.node_sets).filter(|set| super::is_plain(set));
    let mut sets: NameSet = aliases.map(|set| format!("{SET_PREFIX}{set}_set")).collect();
    sets.extend(table.entries.keys().map(|name| hosts_set(name)));
    sets.extend(values(old, "NodeSet=").chain(["sna_closed", "sna_deleting"]).map(str::to_owned));
    sets.extend(loaded(inputs).flat_map(|(_, sets)| sets).filter(|set| is_file_set(set)).cloned());
    let line = |set: &String| {
        let name = set.strip_prefix(SET_PREFIX).unwrap_or_default();
        let selected =
            name.strip_suffix("_set").map(str::to_owned).or(name.strip_suffix("_hosts").map(feature));
        format!("NodeSet={set} Feature={}\n", selected.as_deref().unwrap_or("sna_none"))
    };
    let sets: String = sets.iter().map(line).collect();
    format!(
        "# slurm-node-agent is moving the partitions into slurm.conf. Keep the Include for now.\n{KEEP}\n{sets}\
         PartitionName={FILE_PROBE} Nodes=sna_closed {PROBE_OPTIONS}\n"
    )
}
