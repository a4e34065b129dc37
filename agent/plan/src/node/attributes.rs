//! The parts of a record that can change while jobs run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Attributes;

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
        self.weight = self.weight.or(earlier.weight);
        Self { comment: or(self.comment, earlier.comment), extra: or(self.extra, earlier.extra), ..self }
    }
}

impl LiveAttributes {
    /// What to send, apart from topology, so that the record has these values and those of others.
    pub(super) fn diff(&self, applied: &Self, kept: &KeptAttributes, record: &Attributes) -> AttributeUpdate {
        let present: BTreeSet<&String> = record.features.iter().collect();
        let theirs = present.iter().copied().filter(|feature| !applied.features.contains(feature));
        let wanted: BTreeSet<&String> = theirs.chain(&self.features).chain(&kept.features).collect();
        let untouched = record.weight == applied.weight.unwrap_or(DEFAULT_WEIGHT);
        let restore = |kept: &str, now: &str| (now.is_empty() && !kept.is_empty()).then(|| kept.to_owned());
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
        let record = |features: &[&str]| Attributes { features: names(features), ..Default::default() };
        let update = |applied, record| wanted.diff(applied, &KeptAttributes::default(), &record);
        let features = update(&applied, record(&["theirs", "old", "cpu"])).features;
        assert_eq!(features.unwrap(), ["cpu", "new", "theirs"]);
        assert_eq!(update(&wanted, record(&["theirs", "new", "cpu"])), AttributeUpdate::default());
    }

    #[test]
    fn what_was_kept_yields_to_what_someone_has_set_since() {
        let ours = LiveAttributes::default();
        let old = Attributes { weight: 9, comment: "old".into(), extra: "{}".into(), ..Default::default() };
        let kept = KeptAttributes::of(&old, &ours).unwrap();
        let new = Attributes { weight: 1, comment: "new".into(), ..Default::default() };
        let update = ours.diff(&ours, &kept, &new);
        assert_eq!((update.weight, update.comment, update.extra), (Some(9), None, Some("{}".into())));
    }
}
