//! Brings a running slurmctld in line with slurm.conf, ahead of the next reconfigure.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::names::{CLOSED, DELETING, MANAGED, feature};
use super::{
    EntryStage, Key, NameSet, ObservedPartition, OptionMap, PartitionInputs, PartitionState, TableEntry,
    Value, Wait,
};

/// A change at run time.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionUpdate {
    pub name: String,
    /// Always sent, with the partition's feature. Slurm then selects the nodes anew.
    pub sets: NameSet,
    pub state: Option<PartitionState>,
    pub settings: OptionMap,
}

#[derive(Default)]
pub(super) struct LiveChanges {
    pub updates: Vec<PartitionUpdate>,
    pub waits: Vec<Wait>,
    pub reached: Option<PartitionState>,
    /// A fingerprint of a difference that only a reconfigure fixes, though the file is right.
    pub reload_for: Option<u32>,
    pub wants_details: bool,
}

pub(super) fn changes_for(
    name: &str,
    entry: &TableEntry,
    reached: Option<PartitionState>,
    inputs: &PartitionInputs,
) -> LiveChanges {
    let idle = LiveChanges { reached, reload_for: entry.reload_for, ..LiveChanges::default() };
    let Some(slurm) = inputs.slurm else {
        return LiveChanges { waits: vec![Wait::SlurmUnknown], ..idle };
    };
    let ours = |observed: &&ObservedPartition| {
        // `scontrol update nodes=` wipes out the NodeSets. A namesake's last revision is not ours.
        (observed.sets.contains(MANAGED) || reached.is_some())
            && (entry.stage != EntryStage::Live || !observed.sets.contains(DELETING))
    };
    let Some(observed) = slurm.partitions.get(name).filter(ours) else {
        return LiveChanges { waits: vec![Wait::Load], reload_for: reached.map(|_| 0), ..idle };
    };

    // What someone else has closed stays closed: we open only what we, or an older file, closed.
    let wanted = entry.state();
    let before = reached.unwrap_or(PartitionState::Inactive);
    let stale_file = observed.sets.contains(CLOSED) && wanted == PartitionState::Up;
    let state = if stale_file { wanted } else { wanted.and(observed.state.or(before.opposite())) };
    let drift = drift(entry, observed, inputs.site.has_defaults);

    let markers: NameSet =
        observed.sets.iter().filter(|set| [CLOSED, DELETING].contains(&set.as_str())).cloned().collect();
    let sets = &entry.definition.sets() | &markers;
    let selected = inputs.carrying(&sets.iter().cloned().chain([feature(name)]).collect());
    let is_misplaced = |node: &String| selected.contains(node) != observed.nodes.contains(node);
    let moves = sets != observed.sets || inputs.nodes().into_iter().any(|(node, _)| is_misplaced(node));
    let dropped = &observed.nodes - &selected;
    let may_move = inputs.fresh() && inputs.jobs(name).all(|job| job.named_among(&dropped).is_empty());

    let mut updates = Vec::new();
    let mut settings: OptionMap =
        drift.clone().into_iter().filter(|(_, value)| *value != Value::Unset).collect();
    // Slurm sets these two together.
    let sharing = [Key::OverSubscribe, Key::ExclusiveUser];
    if sharing.iter().any(|key| settings.contains_key(key)) {
        for (key, value) in observed.settings.iter().filter(|(key, _)| sharing.contains(key)) {
            settings.entry(*key).or_insert_with(|| value.clone());
        }
    }
    if state != observed.state || !settings.is_empty() {
        let sets = if observed.sets.contains(MANAGED) { &observed.sets } else { &sets }.clone();
        let state = Some(state).filter(|state| *state != observed.state);
        updates.push(PartitionUpdate { name: name.to_owned(), sets, state, settings });
    }
    // Apart, since Slurm refuses a NodeSet that it has not loaded yet.
    if moves && may_move {
        let (name, sets) = (name.to_owned(), sets.clone());
        updates.push(PartitionUpdate { name, sets, state: None, settings: OptionMap::new() });
    }
    let reload_for = match (moves && !slurm.updatable, may_move && sets == observed.sets) {
        (false, _) => None,
        (true, false) => entry.reload_for,
        (true, true) => Some(fingerprint(&(&selected, &observed.nodes))),
    };

    let mut differences: Vec<String> = drift.keys().map(|key| format!("{key:?}")).collect();
    differences.extend((state != observed.state).then(|| "State".to_owned()));
    differences.extend(moves.then(|| "Nodes".to_owned()));
    let waits = [
        (!differences.is_empty()).then_some(Wait::Changes(differences)),
        (state != wanted).then_some(Wait::ClosedByHand(observed.state)),
    ];
    LiveChanges {
        updates: if slurm.updatable { updates } else { Vec::new() },
        waits: waits.into_iter().flatten().collect(),
        reached: Some(wanted.and(before.or(observed.state))),
        reload_for,
        wants_details: moves,
    }
}

/// The wanted value of each option that Slurm shows otherwise.
fn drift(entry: &TableEntry, observed: &ObservedPartition, has_defaults: bool) -> OptionMap {
    let given = entry.definition.options.settings().unwrap_or_default();
    let differing = observed.settings.iter().filter_map(|(key, value)| {
        let wanted = given.get(key).cloned().or_else(|| key.slurm_default().filter(|_| !has_defaults))?;
        (wanted != *value).then_some((*key, wanted))
    });
    differing.collect()
}

fn fingerprint(value: &impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}
