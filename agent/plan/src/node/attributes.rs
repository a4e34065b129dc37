//! The parts of a record that can change while jobs run.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ownership::SAVED_AFTER;
use super::{Action, Attributes, Jobs, Pass, SlurmNode};
use crate::topology::Position;

/// What Slurm gives a node that names none.
const DEFAULT_WEIGHT: u32 = 1;
/// More would not fit into the saved state.
const MAX_KEPT_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveAttributes {
    pub features: Vec<String>,
    pub weight: Option<u32>,
    pub topology: Option<String>,
}

/// A change to a record. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttributeUpdate {
    pub features: Option<Vec<String>>,
    pub weight: Option<u32>,
    pub topology: Option<String>,
    pub address: Option<String>,
    pub comment: Option<String>,
    pub extra: Option<String>,
    /// Only `scontrol` can set it.
    pub instance_id: Option<String>,
}

/// What others have set in a record, which Slurm forgets with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KeptAttributes {
    #[serde(rename = "keptFeatures")]
    features: BTreeSet<String>,
    #[serde(rename = "keptWeight")]
    weight: Option<u32>,
    #[serde(rename = "keptComment")]
    comment: String,
    #[serde(rename = "keptExtra")]
    extra: String,
}

impl KeptAttributes {
    /// `None` if it is too much to keep.
    pub fn of(record: &Attributes, applied: &LiveAttributes) -> Option<Self> {
        let theirs = record.features.iter().filter(|feature| !applied.features.contains(feature));
        let kept = Self {
            features: theirs.cloned().collect(),
            weight: Some(record.weight).filter(|weight| *weight != applied.weight.unwrap_or(DEFAULT_WEIGHT)),
            comment: record.comment.clone(),
            extra: record.extra.clone(),
        };
        let texts = kept.features.iter().chain([&kept.comment, &kept.extra]);
        (texts.map(String::len).sum::<usize>() <= MAX_KEPT_BYTES).then_some(kept)
    }

    /// With what an earlier record had, and this one has not been given yet.
    pub fn or(mut self, earlier: Self) -> Self {
        let or = |text: String, earlier| if text.is_empty() { earlier } else { text };
        self.features.extend(earlier.features);
        Self {
            features: self.features,
            weight: self.weight.or(earlier.weight),
            comment: or(self.comment, earlier.comment),
            extra: or(self.extra, earlier.extra),
        }
    }
}

impl LiveAttributes {
    /// What to send, apart from topology, so that the record has these values and those of others.
    fn update(&self, applied: &Self, kept: &KeptAttributes, record: &Attributes) -> AttributeUpdate {
        let present: BTreeSet<&String> = record.features.iter().collect();
        let theirs = present.iter().copied().filter(|feature| !applied.features.contains(feature));
        let wanted: BTreeSet<&String> = theirs.chain(&self.features).chain(&kept.features).collect();
        let untouched = record.weight == applied.weight.unwrap_or(DEFAULT_WEIGHT);
        let restore =
            |kept: &String, present: &String| (present.is_empty() && !kept.is_empty()).then(|| kept.clone());
        AttributeUpdate {
            features: (wanted != present).then(|| wanted.into_iter().cloned().collect()),
            weight: match self.weight != applied.weight {
                true => Some(self.weight.unwrap_or(DEFAULT_WEIGHT)),
                false => kept.weight.filter(|weight| untouched && *weight != record.weight),
            },
            comment: restore(&kept.comment, &record.comment),
            extra: restore(&kept.extra, &record.extra),
            ..AttributeUpdate::default()
        }
    }
}

impl Pass<'_> {
    /// Each part is sent once a round, so that one that Slurm refuses or ignores holds up nothing.
    pub(super) fn update_attributes(&mut self, record: &SlurmNode) -> Option<Action> {
        // What is kept then is for the next record, and this one's having it does not end the need.
        let is_going = self.is_rebuilding() && self.drained();
        let desired = self.seen.config.desired.as_ref().filter(|_| !is_going)?;
        let mut applied = self.saved.attributes.clone().unwrap_or_default();
        applied.features.extend(desired.tier_features.iter().cloned());
        let mut update = desired.attributes.update(&applied, &self.saved.kept, &record.attributes);
        let pinned = self.seen.network.pinned.map(|address| address.to_string());
        update.address = pinned.filter(|address| *address != record.attributes.address);
        // Topology goes apart, since Slurm may refuse it and must still take the rest.
        let topology =
            AttributeUpdate { topology: self.next_topology(record, &applied), ..Default::default() };

        let nothing = AttributeUpdate::default();
        self.forget_kept_when_saved(update == nothing);
        let round = &mut self.session.round;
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
            self.session.attribute_error = None;
        }
        None
    }

    /// A crash of slurmctld may take back the new record, or what we have put into it.
    fn forget_kept_when_saved(&mut self, record_has_it: bool) {
        let (now, nothing) = (self.now.uptime, KeptAttributes::default());
        let until = self.session.kept_until.unwrap_or(now + Duration::from_secs(SAVED_AFTER));
        if record_has_it && until <= now {
            self.saved.kept = nothing.clone();
        }
        self.session.kept_until = (record_has_it && self.saved.kept != nothing).then_some(until);
    }

    fn next_topology(&self, record: &SlurmNode, applied: &LiveAttributes) -> Option<String> {
        let desired = self.seen.config.desired.as_ref()?;
        let wanted = desired.attributes.topology.as_deref().unwrap_or_default();
        let last_sent = applied.topology.as_deref().unwrap_or_default();
        if !desired.topology_is_assigned {
            return (wanted != last_sent).then(|| wanted.to_owned());
        }
        // This goes by the record, so that a place that Slurm has lost is set again.
        let present = record.attributes.topology.as_deref().unwrap_or(last_sent);
        let has_jobs = record.busy || self.seen.steps != Jobs::None;
        let next = Position(present).step_toward(Position(wanted), has_jobs);
        (next != present).then(|| next.to_owned())
    }

    pub(super) fn attributes_were_set(&mut self, update: &AttributeUpdate) {
        let applied = self.saved.attributes.get_or_insert_default();
        match (&update.topology, self.session.round.sent_for.take()) {
            (Some(topology), _) => applied.topology = Some(topology.clone()).filter(|text| !text.is_empty()),
            (None, Some(sent)) => (applied.features, applied.weight) = (sent.features, sent.weight),
            (None, None) => {}
        }
    }

    /// The mirror shows the record away from the host's place, and no job that keeps it from there.
    pub(super) fn awaits_topology(&self, mirror: &SlurmNode) -> bool {
        let desired = self.seen.config.desired.as_ref().filter(|desired| desired.topology_is_assigned);
        desired.and_then(|desired| desired.attributes.topology.as_deref()).is_some_and(|wanted| {
            let present = mirror.attributes.topology.as_deref().unwrap_or_default();
            Position(present).step_toward(Position(wanted), mirror.busy) != present
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| (*name).to_owned()).collect()
    }

    #[test]
    fn features_that_others_set_are_kept() {
        let applied = LiveAttributes { features: names(&["cpu", "old"]), ..LiveAttributes::default() };
        let wanted = LiveAttributes { features: names(&["cpu", "new"]), ..LiveAttributes::default() };
        let record = |features: &[&str]| Attributes { features: names(features), ..Attributes::default() };
        let update = |applied, record| wanted.update(applied, &KeptAttributes::default(), &record);
        assert_eq!(
            update(&applied, record(&["theirs", "old", "cpu"])).features.unwrap(),
            ["cpu", "new", "theirs"]
        );
        assert_eq!(update(&wanted, record(&["theirs", "new", "cpu"])), AttributeUpdate::default());
    }

    #[test]
    fn what_was_kept_yields_to_what_someone_has_set_since() {
        let ours = LiveAttributes::default();
        let old =
            Attributes { weight: 9, comment: "old".into(), extra: "{}".into(), ..Attributes::default() };
        let kept = KeptAttributes::of(&old, &ours).unwrap();
        let update = ours.update(
            &ours,
            &kept,
            &Attributes { weight: 1, comment: "new".into(), ..Attributes::default() },
        );
        assert_eq!((update.weight, update.comment, update.extra), (Some(9), None, Some("{}".into())));
    }
}
