//! The next step for every partition of a cluster.

use std::collections::BTreeMap;

use super::names::{DELETING, MANAGED, feature};
use super::{
    Definition, DesiredPartition, EntryStage, NameSet, PartitionInputs, PartitionJob, PartitionOutcome,
    PartitionProblem, PartitionReason, PartitionState, PartitionTable, PartitionUpdate, TableEntry, Wait,
    admit, hosts, live,
};

#[derive(Debug, Default)]
pub struct PartitionPlan {
    pub table: PartitionTable,
    pub updates: Vec<PartitionUpdate>,
    /// The partition features of each member whose order changes.
    pub assignments: BTreeMap<String, NameSet>,
    pub outcomes: BTreeMap<String, PartitionOutcome>,
    /// A step waits for [`NodesAndJobs`](super::NodesAndJobs).
    pub wants_details: bool,
}

/// A partition that is in the table but has no [`DesiredPartition`] stays as it is.
pub fn decide(old: &PartitionTable, inputs: &PartitionInputs) -> PartitionPlan {
    let mut plan = PartitionPlan { table: old.clone(), ..PartitionPlan::default() };
    admit::drop_invalid(&mut plan.table, inputs);
    let mut carriers = BTreeMap::new();
    for desired in inputs.desired {
        let mut outcome = PartitionOutcome::default();
        if desired.deleted {
            plan.close(desired);
        } else {
            match plan.admit(desired, inputs, &mut outcome) {
                Ok(hosts) => drop(carriers.insert(feature(&desired.name), hosts)),
                Err(problem) => outcome.problem = Some(problem),
            }
        }
        plan.outcomes.insert(desired.name.clone(), outcome);
    }
    for (name, entry) in plan.table.entries.clone() {
        plan.advance(&name, entry, inputs);
    }
    plan.assign_features(&carriers, inputs);
    if plan.table.entries.is_empty() {
        plan.table.sets.clear();
    } else if plan.table.lines() != old.lines() {
        plan.revise_sets(old, inputs);
    }
    plan
}

impl PartitionPlan {
    /// Returns the members that are to carry the partition's feature.
    fn admit(
        &mut self,
        desired: &DesiredPartition,
        inputs: &PartitionInputs,
        outcome: &mut PartitionOutcome,
    ) -> Result<NameSet, PartitionProblem> {
        admit::check_stage(&desired.name, &self.table)?;
        if let Err(problem) = admit::check(desired, &self.table, inputs) {
            self.wants_details |= problem.reason == PartitionReason::NotChecked
                || inputs.details.is_some_and(|details| details.nodes.contains_key(&desired.name));
            // A fault elsewhere in the spec must not stand in the way of closing the partition.
            if let Some(TableEntry { definition, .. }) = self.table.entries.get_mut(&desired.name) {
                definition.state = definition.state.and(desired.definition.state);
            }
            return Err(problem);
        }
        let entry = self.table.entries.entry(desired.name.clone()).or_default();
        let membership = hosts::decide(desired, &entry.definition.node_sets, inputs);
        entry.definition = Definition { node_sets: membership.node_sets, ..desired.definition.clone() };
        self.wants_details |= membership.wants_details;
        outcome.waits.extend(membership.wait);
        Ok(membership.hosts)
    }

    fn close(&mut self, desired: &DesiredPartition) {
        let Some(entry) = self.table.entries.get_mut(&desired.name) else { return };
        // Opening the state is how queued jobs are let run, unless they have lost their QOS.
        let lost_qos = entry.definition.options.allow_qos.as_ref().is_some_and(Vec::is_empty)
            && entry.definition.options.allow_qos != desired.definition.options.allow_qos;
        entry.definition.state =
            desired.definition.state.and(if lost_qos { entry.definition.state } else { PartitionState::Up });
        if entry.stage == EntryStage::Live {
            entry.stage = EntryStage::Closing;
        }
    }

    fn advance(&mut self, name: &str, mut entry: TableEntry, inputs: &PartitionInputs) {
        let desired = inputs.desired.iter().find(|desired| desired.name == name);
        let outcome = self.outcomes.entry(name.to_owned()).or_default();
        outcome.reached = desired.and_then(|desired| desired.reached);
        if entry.stage != EntryStage::Live {
            let Some((stage, wait)) = retire(name, entry.stage, inputs) else {
                *outcome =
                    PartitionOutcome { problem: outcome.problem.take(), ..PartitionOutcome::default() };
                self.table.entries.remove(name);
                return;
            };
            entry.stage = stage;
            // A change at run time has wiped the mark out, and only a reconfigure shows it again.
            if let Some(observed) = inputs.observed(name) {
                let was_marked = std::mem::replace(&mut entry.marked, observed.sets.contains(DELETING));
                self.table.reloads = self.table.reloads.wrapping_add((was_marked && !entry.marked).into());
            }
            outcome.waits.push(wait);
            self.wants_details = true;
        }
        let managed =
            entry.stage == EntryStage::Closing || entry.stage == EntryStage::Live && desired.is_some();
        if managed {
            let changes = live::changes_for(name, &entry, outcome.reached, inputs);
            if changes.reload_for.is_some() && changes.reload_for != entry.reload_for {
                self.table.reloads = self.table.reloads.wrapping_add(1);
            }
            entry.reload_for = changes.reload_for;
            outcome.reached = changes.reached;
            let new_waits: Vec<Wait> =
                changes.waits.into_iter().filter(|wait| !outcome.waits.contains(wait)).collect();
            outcome.waits.extend(new_waits);
            self.wants_details |= changes.wants_details;
            self.updates.extend(changes.updates);
        }
        self.table.entries.insert(name.to_owned(), entry);
    }

    /// The features of a partition that is refused, deleted or without a Partition stay as they
    /// are, until neither slurm.conf nor Slurm has it.
    fn assign_features(&mut self, carriers: &BTreeMap<String, NameSet>, inputs: &PartitionInputs) {
        let observed = inputs.slurm.iter().flat_map(|slurm| &slurm.partitions);
        let loaded = observed.filter(|(_, observed)| observed.sets.contains(MANAGED)).map(|(name, _)| name);
        let in_use: NameSet = loaded.chain(self.table.entries.keys()).map(|name| feature(name)).collect();
        for (name, host) in inputs.hosts {
            let kept = host.assigned.iter().filter(|feature| {
                !carriers.contains_key(*feature) && (inputs.slurm.is_none() || in_use.contains(*feature))
            });
            let given = carriers.iter().filter(|(_, hosts)| hosts.contains(name)).map(|(feature, _)| feature);
            let features: NameSet = kept.chain(given).cloned().collect();
            if features != host.assigned {
                self.assignments.insert(name.clone(), features);
            }
        }
    }

    /// Only when slurm.conf changes anyway, since each change costs a reconfigure.
    fn revise_sets(&mut self, old: &PartitionTable, inputs: &PartitionInputs) {
        let named = old.sets.iter().filter(|set| {
            let mut observed = inputs.slurm.iter().flat_map(|slurm| slurm.partitions.values());
            inputs.slurm.is_none()
                || observed.any(|observed| observed.sets.contains(MANAGED) && observed.sets.contains(*set))
        });
        let needed = &old.needed_sets() | &self.table.needed_sets();
        self.table.sets = named.cloned().chain(needed).collect();
    }
}

/// The next stage of a deleted partition, and what it waits for there. `None` once it is gone.
fn retire(name: &str, stage: EntryStage, inputs: &PartitionInputs) -> Option<(EntryStage, Wait)> {
    let Some(slurm) = inputs.slurm else { return Some((stage, Wait::SlurmUnknown)) };
    let Some(observed) = slurm.partitions.get(name) else {
        // An open revision may still be on its way to slurmctld.
        return (stage == EntryStage::Closing).then_some((stage, Wait::Load));
    };
    let may_have_it =
        |job: &&PartitionJob| job.partitions.contains(name) || slurm.kills_shared_jobs && job.needs == 0;
    let jobs = inputs.details.into_iter().flat_map(|details| &details.jobs);
    let jobs: Vec<u32> = jobs.filter(may_have_it).map(|job| job.id).collect();
    Some(if !jobs.is_empty() {
        (EntryStage::Closing, Wait::Jobs(jobs))
    } else if !observed.sets.contains(DELETING) || observed.state.accepts() {
        // Closed at run time is not enough: a reconfigure with the older file would open it again.
        (EntryStage::Closing, Wait::Load)
    } else if inputs.fresh() || stage == EntryStage::Removed {
        (EntryStage::Removed, Wait::Load)
    } else {
        (stage, Wait::SlurmUnknown)
    })
}
