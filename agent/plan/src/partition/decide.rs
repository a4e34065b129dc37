//! The next step for every partition of a cluster.

use std::collections::BTreeMap;

use super::ledger::{CLOSED, DELETING, alias, feature, feature_of_set, is_plain};
use super::{
    Definition, Entry, Facts, Job, Ledger, Names, Refusal, Stage, State, Update, Wish, admit, hosts, live,
};

#[derive(Debug, Default)]
pub struct Plan {
    pub ledger: Ledger,
    pub updates: Vec<Update>,
    /// The partition features of each member whose order changes.
    pub orders: BTreeMap<String, Names>,
    pub outcomes: BTreeMap<String, Outcome>,
    /// A step waits for [`Details`](super::Details).
    pub wants_details: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub refusal: Option<Refusal>,
    /// Empty once Slurm has the partition as the ledger does.
    pub waits: Vec<Wait>,
    /// How far Slurm has been seen open since the state last closed. `None` until Slurm shows it.
    pub reached: Option<State>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Slurm cannot be read.
    Slurm,
    /// Slurm has yet to load the file's present revision.
    Load,
    /// Slurm shows these options otherwise.
    Changes(Vec<String>),
    /// Someone else set this state.
    ClosedByHand(State),
    /// These members have yet to add or drop the feature.
    Agents(Names),
    /// These jobs keep nodes that are no longer selected.
    Departure { nodes: Names, jobs: Vec<u32> },
    /// These jobs keep a deleted partition.
    Jobs(Vec<u32>),
}

/// A partition that is in the ledger but has no [`Wish`] stays as it is.
pub fn decide(old: &Ledger, facts: &Facts) -> Plan {
    let mut plan = Plan { ledger: old.clone(), ..Plan::default() };
    admit::mend(&mut plan.ledger, facts);
    let mut carriers = BTreeMap::new();
    for wish in facts.wishes {
        let mut outcome = Outcome::default();
        if wish.deleted {
            plan.close(wish);
        } else {
            match plan.admit(wish, facts, &mut outcome) {
                Ok(hosts) => drop(carriers.insert(feature(&wish.name), hosts)),
                Err(refusal) => outcome.refusal = Some(refusal),
            }
        }
        plan.outcomes.insert(wish.name.clone(), outcome);
    }
    for (name, entry) in plan.ledger.entries.clone() {
        plan.advance(&name, entry, facts);
    }
    plan.order_features(&carriers, facts);
    if plan.ledger.lines() != old.lines() {
        plan.revise_sets(old, facts);
    }
    plan
}

impl Plan {
    /// Returns the members that are to carry the partition's feature.
    fn admit(&mut self, wish: &Wish, facts: &Facts, outcome: &mut Outcome) -> Result<Names, Refusal> {
        admit::check_stage(&wish.name, &self.ledger)?;
        if let Err(refusal) = admit::check(wish, &self.ledger, facts) {
            self.wants_details |= refusal.reason == admit::UNCHECKED
                || facts.details.is_some_and(|details| details.nodes.contains_key(&wish.name));
            // A fault elsewhere in the spec must not stand in the way of closing the partition.
            if let Some(Entry { definition, .. }) = self.ledger.entries.get_mut(&wish.name) {
                definition.state = definition.state.and(wish.definition.state);
            }
            return Err(refusal);
        }
        let entry = self.ledger.entries.entry(wish.name.clone()).or_default();
        let membership = hosts::decide(wish, &entry.definition.node_sets, facts);
        entry.definition = Definition { node_sets: membership.node_sets, ..wish.definition.clone() };
        self.wants_details |= membership.wants_details;
        outcome.waits.extend(membership.wait);
        Ok(membership.hosts)
    }

    fn close(&mut self, wish: &Wish) {
        let Some(entry) = self.ledger.entries.get_mut(&wish.name) else { return };
        // Opening the state is how queued jobs are let run, unless they have lost their QOS.
        let lost_qos = entry.definition.options.allow_qos.as_ref().is_some_and(Vec::is_empty)
            && entry.definition.options.allow_qos != wish.definition.options.allow_qos;
        entry.definition.state =
            wish.definition.state.and(if lost_qos { entry.definition.state } else { State::Up });
        if entry.stage == Stage::Live {
            entry.stage = Stage::Closing;
        }
    }

    fn advance(&mut self, name: &str, mut entry: Entry, facts: &Facts) {
        let wish = facts.wishes.iter().find(|wish| wish.name == name);
        let outcome = self.outcomes.entry(name.to_owned()).or_default();
        outcome.reached = wish.and_then(|wish| wish.reached);
        if entry.stage != Stage::Live {
            let Some((stage, wait)) = retire(name, entry.stage, facts) else {
                *outcome = Outcome { refusal: outcome.refusal.take(), ..Outcome::default() };
                self.ledger.entries.remove(name);
                return;
            };
            entry.stage = stage;
            // A change at run time has wiped the mark out, and only a reconfigure shows it again.
            if let Some(shown) = facts.shown(name) {
                let was_marked = std::mem::replace(&mut entry.marked, shown.sets.contains(DELETING));
                self.ledger.reloads = self.ledger.reloads.wrapping_add((was_marked && !entry.marked).into());
            }
            outcome.waits.push(wait);
            self.wants_details = true;
        }
        let tended = entry.stage == Stage::Closing || entry.stage == Stage::Live && wish.is_some();
        if tended {
            let alignment = live::align(name, &entry, outcome.reached, facts);
            if alignment.reload_for.is_some() && alignment.reload_for != entry.reload_for {
                self.ledger.reloads = self.ledger.reloads.wrapping_add(1);
            }
            entry.reload_for = alignment.reload_for;
            outcome.reached = alignment.reached;
            let news: Vec<Wait> =
                alignment.waits.into_iter().filter(|wait| !outcome.waits.contains(wait)).collect();
            outcome.waits.extend(news);
            self.wants_details |= alignment.wants_details;
            // Without the Include, what Slurm shows will not outlast a reconfigure.
            let safe = |update: &Update| {
                facts.site.includes > 0 || update.state.is_some_and(|state| !state.accepts())
            };
            self.updates.extend(alignment.updates.into_iter().filter(safe));
        }
        self.ledger.entries.insert(name.to_owned(), entry);
    }

    /// The features of a partition that is refused, deleted or without a Partition stay as they
    /// are, until neither the file nor Slurm has it.
    fn order_features(&mut self, carriers: &BTreeMap<String, Names>, facts: &Facts) {
        let shown =
            facts.slurm.iter().flat_map(|slurm| slurm.partitions.values()).flat_map(|shown| &shown.sets);
        let in_use: Names = shown
            .map(|set| feature_of_set(set))
            .chain(self.ledger.entries.keys().map(|name| feature(name)))
            .collect();
        for (name, host) in facts.hosts {
            let kept = host.ordered.iter().filter(|feature| {
                !carriers.contains_key(*feature) && (facts.slurm.is_none() || in_use.contains(*feature))
            });
            let given = carriers.iter().filter(|(_, hosts)| hosts.contains(name)).map(|(feature, _)| feature);
            let features: Names = kept.chain(given).cloned().collect();
            if features != host.ordered {
                self.orders.insert(name.clone(), features);
            }
        }
    }

    /// Only when the file changes anyway, since each change costs a reconfigure.
    fn revise_sets(&mut self, old: &Ledger, facts: &Facts) {
        // Defined ahead of need, so that a partition can take them on at run time.
        let spare =
            facts.site.node_sets.iter().map(|set| alias(set)).chain([CLOSED, DELETING].map(str::to_owned));
        let spare = spare.filter(|set| {
            let free = facts.details.is_some_and(|details| !details.nodes.contains_key(set));
            is_plain(set) && (free || old.sets.contains(set))
        });
        let named = old.sets.iter().filter(|set| {
            facts.slurm.is_none_or(|slurm| slurm.partitions.values().any(|shown| shown.sets.contains(*set)))
        });
        let needed = &old.needed_sets() | &self.ledger.needed_sets();
        self.ledger.sets = spare.chain(named.cloned()).chain(needed).collect();
    }
}

/// The next stage of a deleted partition, and what it waits for there. `None` once it is gone.
fn retire(name: &str, stage: Stage, facts: &Facts) -> Option<(Stage, Wait)> {
    let Some(slurm) = facts.slurm else { return Some((stage, Wait::Slurm)) };
    let Some(shown) = slurm.partitions.get(name) else {
        // An open revision may still be on its way to slurmctld.
        return (stage == Stage::Closing && facts.site.includes > 0).then_some((stage, Wait::Load));
    };
    let may_have_it = |job: &&Job| job.partitions.contains(name) || slurm.kills_shared_jobs && job.needs == 0;
    let jobs = facts.details.into_iter().flat_map(|details| &details.jobs);
    let jobs: Vec<u32> = jobs.filter(may_have_it).map(|job| job.id).collect();
    Some(if !jobs.is_empty() {
        (Stage::Closing, Wait::Jobs(jobs))
    } else if !shown.sets.contains(DELETING) || shown.state.accepts() {
        // Closed at run time is not enough: a reconfigure with the older file would open it again.
        (Stage::Closing, Wait::Load)
    } else if facts.fresh() || stage == Stage::Removed {
        (Stage::Removed, Wait::Load)
    } else {
        (stage, Wait::Slurm)
    })
}
