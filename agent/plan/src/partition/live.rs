//! Brings a running slurmctld in line with the file, ahead of the next reconfigure.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::ledger::{CLOSED, DELETING, feature_of_set, hosts_set};
use super::{Entry, Facts, Key, Names, Settings, Shown, Stage, State, Value, Wait};

/// A change at run time.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub name: String,
    /// Always sent. Slurm then selects the nodes anew, and it cannot create the partition, as it
    /// otherwise would, unless the file that defines these is loaded.
    pub sets: Names,
    pub state: Option<State>,
    pub settings: Settings,
}

#[derive(Default)]
pub(super) struct Alignment {
    pub updates: Vec<Update>,
    pub waits: Vec<Wait>,
    pub reached: Option<State>,
    /// A fingerprint of a difference that only a reconfigure mends, though the file is right.
    pub reload_for: Option<u32>,
    pub wants_details: bool,
}

pub(super) fn align(name: &str, entry: &Entry, reached: Option<State>, facts: &Facts) -> Alignment {
    let idle = Alignment { reached, reload_for: entry.reload_for, ..Alignment::default() };
    let Some(slurm) = facts.slurm else { return Alignment { waits: vec![Wait::Slurm], ..idle } };
    let ours = |shown: &&Shown| {
        // `scontrol update nodes=` wipes out the NodeSets. A namesake's last revision is not ours.
        (shown.sets.contains(&hosts_set(name)) || reached.is_some())
            && (entry.stage != Stage::Live || !shown.sets.contains(DELETING))
    };
    let Some(shown) = slurm.partitions.get(name).filter(ours) else {
        return Alignment { waits: vec![Wait::Load], reload_for: reached.map(|_| 0), ..idle };
    };

    // What someone else has closed stays closed: we open only what we, or an older file, closed.
    let wanted = entry.state();
    let before = reached.unwrap_or(State::Inactive);
    let stale_file = shown.sets.contains(CLOSED) && wanted == State::Up;
    let state = if stale_file { wanted } else { wanted.and(shown.state.or(before.opposite())) };
    let drift = drift(entry, shown, facts.site.has_defaults);

    let markers: Names =
        shown.sets.iter().filter(|set| [CLOSED, DELETING].contains(&set.as_str())).cloned().collect();
    let sets = &entry.definition.sets(name) | &markers;
    let selected = facts.carrying(&sets.iter().map(|set| feature_of_set(set)).collect());
    let misplaced = facts.nodes().into_iter().map(|(node, _)| node);
    let misplaced: Names =
        misplaced.filter(|node| selected.contains(*node) != shown.nodes.contains(*node)).cloned().collect();
    let moves = sets != shown.sets || !misplaced.is_empty();
    let dropped = &shown.nodes - &selected;
    let may_move = facts.fresh() && facts.jobs(name).all(|job| job.named_among(&dropped).is_empty());

    let mut updates = Vec::new();
    let mut settings: Settings =
        drift.clone().into_iter().filter(|(_, value)| *value != Value::Unset).collect();
    // Slurm sets these two together.
    let sharing = [Key::OverSubscribe, Key::ExclusiveUser];
    if sharing.iter().any(|key| settings.contains_key(key)) {
        for (key, value) in shown.settings.iter().filter(|(key, _)| sharing.contains(key)) {
            settings.entry(*key).or_insert_with(|| value.clone());
        }
    }
    if state != shown.state || !settings.is_empty() {
        let sets = if shown.sets.contains(&hosts_set(name)) { &shown.sets } else { &sets }.clone();
        let state = Some(state).filter(|state| *state != shown.state);
        updates.push(Update { name: name.to_owned(), sets, state, settings });
    }
    // Apart, since Slurm refuses a NodeSet that it has not loaded yet.
    if moves && may_move {
        updates.push(Update {
            name: name.to_owned(),
            sets: sets.clone(),
            state: None,
            settings: Settings::new(),
        });
    }
    let reload_for = match (moves && !slurm.updatable, may_move && sets == shown.sets) {
        (false, _) => None,
        (true, false) => entry.reload_for,
        (true, true) => Some(fingerprint(&(&selected, &shown.nodes))),
    };

    let mut differences: Vec<String> = drift.keys().map(|key| format!("{key:?}")).collect();
    differences.extend((state != shown.state).then(|| "State".to_owned()));
    differences.extend(moves.then(|| "Nodes".to_owned()));
    let waits = [
        (!differences.is_empty()).then_some(Wait::Changes(differences)),
        (state != wanted).then_some(Wait::ClosedByHand(shown.state)),
    ];
    Alignment {
        updates: if slurm.updatable { updates } else { Vec::new() },
        waits: waits.into_iter().flatten().collect(),
        reached: Some(wanted.and(before.or(shown.state))),
        reload_for,
        wants_details: moves,
    }
}

/// The wanted value of each option that Slurm shows otherwise.
fn drift(entry: &Entry, shown: &Shown, has_defaults: bool) -> Settings {
    let given = entry.definition.options.settings().unwrap_or_default();
    let differing = shown.settings.iter().filter_map(|(key, value)| {
        let wanted = given.get(key).cloned().or_else(|| key.usual().filter(|_| !has_defaults))?;
        (wanted != *value).then_some((*key, wanted))
    });
    differing.collect()
}

fn fingerprint(value: &impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}
