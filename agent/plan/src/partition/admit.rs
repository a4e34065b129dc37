//! What may enter slurm.conf, and what must leave it because the cluster has changed.

use super::PartitionReason::*;
use super::names::{MANAGED, MARKERS, PROBES, is_from_file, is_plain};
use super::{
    Definition, DesiredPartition, EntryStage, PartitionInputs, PartitionProblem, PartitionReason,
    PartitionState, PartitionTable, TableEntry,
};
use crate::topology::FIRST_WITH_TOPOLOGY_FILE;

/// The table is stored in an annotation, which holds 256 KiB.
const MAX_TOTAL_BYTES: usize = 64 * 1024;

fn refuse(reason: PartitionReason, message: impl Into<String>) -> Result<(), PartitionProblem> {
    Err(reason.problem(message))
}

pub(super) fn check(
    desired: &DesiredPartition,
    table: &PartitionTable,
    inputs: &PartitionInputs,
) -> Result<(), PartitionProblem> {
    let DesiredPartition { name, definition, .. } = desired;
    desired.problem.clone().map_or(Ok(()), Err)?;
    if let Err(cause) = definition.options.settings() {
        return refuse(InvalidOption, format!("spec.options is not valid: {cause}."));
    }
    if !definition.node_sets.iter().chain([name]).all(|name| is_plain(name)) || name == "default" {
        let message = "Slurm does not accept the name of the Partition or of one of its NodeSets. Use only \
            letters, digits and . _ -, and do not name the Partition `default`.";
        return refuse(InvalidName, message);
    }
    let old = table.entries.get(name);
    if old.is_none() {
        check_name(name, inputs)?;
    }
    if let Some(other) = other_default(name, definition, table, inputs) {
        let message = format!(
            "The partition {other} is already the default. Unset that first, or unset spec.options.default."
        );
        return refuse(SecondDefault, message);
    }
    check_qos(name, definition, table, inputs)?;
    if definition.options.topology.is_some() {
        check_topology(old.is_some_and(|old| old.definition.options.topology.is_some()), inputs)?;
    }

    let line = TableEntry { definition: definition.clone(), ..TableEntry::default() }.config(name);
    let replaced = old.map_or(0, |entry| entry.config(name).len());
    if old.is_none_or(|old| old.definition.options != definition.options)
        && table.render().len() + line.len() > MAX_TOTAL_BYTES + replaced
    {
        let message = "The partitions' lines would exceed 64 KiB. Shorten the lists of groups, accounts or \
            QOS in the Partitions.";
        return refuse(TooLarge, message);
    }

    // slurmctld does not start with a NodeSet that is named as a node.
    let mut names = &definition.sets() - &(&table.sets | &table.needed_sets());
    // Slurm has no node of a name that is a NodeSet's already.
    names.retain(|name| !inputs.site.node_sets.contains(name));
    if old.is_none() {
        names.extend(MARKERS.map(str::to_owned).into_iter().chain([name.clone()]));
    }
    let nodes = inputs.slurm.and(inputs.details).map(|details| &details.nodes);
    match nodes.map(|nodes| names.iter().find(|name| nodes.contains_key(*name))) {
        None if !names.is_empty() => {
            let message = "The partition's name cannot be checked against Slurm's nodes until Slurm answers.";
            refuse(NotChecked, message)
        }
        Some(Some(node)) => {
            let message = format!("Slurm already has a node named {node}. Give the Partition another name.");
            refuse(NameTaken, message)
        }
        _ => Ok(()),
    }
}

fn check_name(name: &str, inputs: &PartitionInputs) -> Result<(), PartitionProblem> {
    let foreign = inputs
        .observed(name)
        .is_some_and(|observed| !observed.sets.contains(MANAGED) && !is_from_file(name, &observed.sets));
    let holder = if inputs.site.partitions.contains(name) || foreign {
        "partition"
    } else if inputs.site.node_sets.contains(name) || MARKERS.contains(&name) || PROBES.contains(&name) {
        // Slinky may be told to give it a partition of the same name.
        "NodeSet"
    } else {
        return Ok(());
    };
    refuse(NameTaken, format!("Slurm already has a {holder} {name}. Give the Partition another name."))
}

fn check_qos(
    name: &str,
    definition: &Definition,
    table: &PartitionTable,
    inputs: &PartitionInputs,
) -> Result<(), PartitionProblem> {
    let wanted = definition.options.qos_names();
    let Some(known) = &inputs.site.qos else {
        let old = table.entries.get(name).map(|entry| &entry.definition.options);
        let checked = wanted.is_subset(&old.map(|old| old.qos_names()).unwrap_or_default())
            && (definition.options.qos.is_none() || old.is_some_and(|old| old.qos == definition.options.qos));
        let message = "The partition's QOS cannot be checked until slurmdbd answers through slurmrestd.";
        return if checked { Ok(()) } else { refuse(QosNotChecked, message) };
    };
    if let Some(qos) = wanted.iter().find(|qos| !known.contains_key(*qos)) {
        let message = format!(
            "Slurm has no QOS {qos}. Add it with sacctmgr, which needs accounting, or remove it from \
             spec.options."
        );
        return refuse(UnknownQos, message);
    }
    if shares_relative_qos(name, definition, table, inputs) {
        let message =
            "spec.options.qos is a relative QOS that another partition has. Give each partition its own.";
        return refuse(RelativeQosShared, message);
    }
    Ok(())
}

/// slurmctld does not start with a Topology that it does not know.
fn check_topology(is_published: bool, inputs: &PartitionInputs) -> Result<(), PartitionProblem> {
    match inputs.slurm.map(|slurm| slurm.has_topologies) {
        _ if !inputs.site.has_our_topology => {
            let message = "spec.options.topology needs the controller's topology.yaml, and no other, among \
                slurmctld's files. Set spec.topology in a HostPool, and follow the steps in its \
                status.topology.";
            refuse(NoTopologyFile, message)
        }
        Some(false) => {
            let message = format!("spec.options.topology needs Slurm {FIRST_WITH_TOPOLOGY_FILE} or later.");
            refuse(SlurmTooOld, message)
        }
        None if !is_published => {
            refuse(NotChecked, "The partition's topology cannot be checked until Slurm answers.")
        }
        _ => Ok(()),
    }
}

fn other_default(
    name: &str,
    definition: &Definition,
    table: &PartitionTable,
    inputs: &PartitionInputs,
) -> Option<String> {
    let is_default = |definition: &Definition| definition.options.default == Some(true);
    let ours = table.others(name).find(|(_, entry)| is_default(&entry.definition));
    let other = inputs.site.default_partition.as_ref().or(ours.map(|(name, _)| name));
    other.filter(|_| is_default(definition)).cloned()
}

fn shares_relative_qos(
    name: &str,
    definition: &Definition,
    table: &PartitionTable,
    inputs: &PartitionInputs,
) -> bool {
    let assigned =
        |definition: &Definition| definition.options.qos.as_ref().map(|qos| qos.to_ascii_lowercase());
    assigned(definition).is_some_and(|qos| {
        inputs.site.qos.as_ref().is_some_and(|known| known.get(&qos) == Some(&true))
            && (inputs.site.partition_qos.contains(&qos)
                || table.others(name).any(|(_, entry)| assigned(&entry.definition).as_ref() == Some(&qos)))
    })
}

/// Takes out whatever has become fatal since it was admitted.
pub(super) fn drop_invalid(table: &mut PartitionTable, inputs: &PartitionInputs) {
    // The other definition keeps the partition, and its jobs, alive.
    table.entries.retain(|name, _| !inputs.site.partitions.contains(name));
    for (name, entry) in table.entries.clone() {
        let mut definition = entry.definition.clone();
        definition.options.topology.take_if(|_| !inputs.site.has_our_topology);
        if other_default(&name, &definition, table, inputs).is_some() {
            definition.options.default = None;
        }
        if shares_relative_qos(&name, &definition, table, inputs) {
            definition.options.qos = None;
        }
        if let Some(known) = &inputs.site.qos {
            let exists = |qos: &String| known.contains_key(&qos.to_ascii_lowercase());
            let options = &mut definition.options;
            options.qos.take_if(|qos| !exists(qos));
            options.deny_qos.iter_mut().for_each(|list| list.retain(exists));
            if let Some(allowed) = options.allow_qos.as_mut().filter(|list| !list.is_empty()) {
                allowed.retain(exists);
                // To Slurm an empty list allows all.
                if allowed.is_empty() {
                    definition.state = PartitionState::Inactive;
                }
            }
        }
        table.entries.insert(name, TableEntry { definition, ..entry });
    }
}

/// For a Partition that was made anew while its namesake is still being deleted.
pub(super) fn check_stage(name: &str, table: &PartitionTable) -> Result<(), PartitionProblem> {
    let is_free = table.entries.get(name).is_none_or(|entry| entry.stage == EntryStage::Live);
    let message =
        "An earlier partition of this name is being deleted. This one is created once that is done.";
    if is_free { Ok(()) } else { refuse(StillDeleting, message) }
}
