//! The switch above each switch, as the HostPools give it.

use std::collections::BTreeMap;

use super::{ROOT, SwitchName, UNPLACED};

pub const MAX_TIERS: usize = 6;

/// A forest no deeper than [`MAX_TIERS`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Uplinks(pub(super) BTreeMap<SwitchName, SwitchName>);

impl Uplinks {
    /// Takes pairs of a switch and the one above it.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut parents: BTreeMap<SwitchName, SwitchName> = BTreeMap::new();
        for (child, parent) in pairs {
            if let Some(ours) = [&child, &parent].into_iter().find(|name| *name == ROOT || *name == UNPLACED)
            {
                return Err(format!("the name {ours} is reserved: leave that switch out, or rename it"));
            }
            let (child, parent) = (SwitchName::try_from(child)?, SwitchName::try_from(parent)?);
            if let Some(other) =
                parents.insert(child.clone(), parent.clone()).filter(|other| *other != parent)
            {
                return Err(format!(
                    "{child} is under both {other} and {parent}: give switches that share their children one name"
                ));
            }
        }
        for start in parents.keys() {
            let above =
                || std::iter::successors(parents.get(start), |switch| parents.get(switch)).take(MAX_TIERS);
            if above().any(|switch| switch == start) {
                return Err(format!("{start} is above itself"));
            }
        }
        let is_deep = |start: &&SwitchName| {
            std::iter::successors(Some(*start), |switch| parents.get(switch)).nth(MAX_TIERS).is_some()
        };
        match parents.keys().find(is_deep) {
            Some(deep) => {
                Err(format!("the switches above {deep} make more than {MAX_TIERS} tiers, or a loop"))
            }
            None => Ok(Self(parents)),
        }
    }
}
