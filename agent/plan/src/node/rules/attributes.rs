//! Keeps the record's features, weight, topology and address as they should be.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::attributes::KeptAttributes;
use crate::node::ownership::SAVED_AFTER;
use crate::node::{Action, AttributeUpdate, Jobs, LiveAttributes, SlurmNode};
use crate::topology::Position;

impl NodeReconciler<'_> {
    /// Each part is sent once a round, so that one that Slurm refuses or ignores holds up nothing.
    pub fn update_attributes(&mut self, record: &SlurmNode) -> Option<Action> {
        // What is kept then is for the next record, and this one's having it does not end the need.
        let is_going = self.is_rebuilding() && self.drained();
        let desired = self.desired().filter(|_| !is_going)?;
        let mut applied = self.saved.attributes.clone().unwrap_or_default();
        applied.features.extend(desired.tier_features.iter().cloned());
        let mut update = desired.attributes.diff(&applied, &self.saved.kept, &record.attributes);
        update.address = self.pinned_address().filter(|address| *address != record.attributes.address);
        // Topology goes apart, since Slurm may refuse it and must still take the rest.
        let topology =
            AttributeUpdate { topology: self.next_topology(record, &applied), ..Default::default() };

        let nothing = AttributeUpdate::default();
        self.forget_kept_when_saved(update == nothing);
        let round = &mut self.transient.round;
        if update == nothing {
            let saved = self.saved.attributes.get_or_insert_default();
            saved.features.clone_from(&desired.attributes.features);
            saved.weight = desired.attributes.weight;
        } else if !std::mem::replace(&mut round.sent_attributes, true) {
            round.sent_for = Some(desired.attributes.clone());
            return Some(Action::UpdateRecord(Box::new(update)));
        }
        if topology != nothing && !std::mem::replace(&mut round.sent_topology, true) {
            return Some(Action::UpdateRecord(Box::new(topology)));
        }
        if update == nothing && topology == nothing {
            self.transient.attribute_error = None;
        }
        None
    }

    /// A crash of slurmctld may take back the new record, or what we have put into it.
    fn forget_kept_when_saved(&mut self, record_has_it: bool) {
        let (now, nothing) = (self.now.uptime, KeptAttributes::default());
        let until = self.transient.kept_until.unwrap_or(now + Duration::from_secs(SAVED_AFTER));
        if record_has_it && until <= now {
            self.saved.kept = nothing.clone();
        }
        self.transient.kept_until = (record_has_it && self.saved.kept != nothing).then_some(until);
    }

    fn next_topology(&self, record: &SlurmNode, applied: &LiveAttributes) -> Option<String> {
        let desired = self.desired()?;
        let wanted = desired.attributes.topology.as_deref().unwrap_or_default();
        let last_sent = applied.topology.as_deref().unwrap_or_default();
        if !desired.topology_is_assigned {
            return (wanted != last_sent).then(|| wanted.to_owned());
        }
        // This goes by the record, so that a place that Slurm has lost is set again.
        let present = record.attributes.topology.as_deref().unwrap_or(last_sent);
        let has_jobs = record.busy || self.observed.steps != Jobs::None;
        let next = Position(present).step_toward(Position(wanted), has_jobs);
        (next != present).then(|| next.to_owned())
    }

    pub fn attributes_were_set(&mut self, update: &AttributeUpdate) {
        let applied = self.saved.attributes.get_or_insert_default();
        match (&update.topology, self.transient.round.sent_for.take()) {
            (Some(topology), _) => applied.topology = Some(topology.clone()).filter(|text| !text.is_empty()),
            (None, Some(sent)) => (applied.features, applied.weight) = (sent.features, sent.weight),
            (None, None) => {}
        }
    }

    /// The mirror shows the record away from the host's place, and no job that keeps it from there.
    pub fn awaits_topology(&self, mirror: &SlurmNode) -> bool {
        let desired = self.desired().filter(|desired| desired.topology_is_assigned);
        desired.and_then(|desired| desired.attributes.topology.as_deref()).is_some_and(|wanted| {
            let present = mirror.attributes.topology.as_deref().unwrap_or_default();
            Position(present).step_toward(Position(wanted), mirror.busy) != present
        })
    }
}
