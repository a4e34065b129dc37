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
            let earlier = parents.insert(child.clone(), parent.clone());
            if let Some(other) = earlier.filter(|other| *other != parent) {
                return Err(format!(
                    "{child} is under both {other} and {parent}: give switches that share their children one name"
                ));
            }
        }
        let above = |switch: &SwitchName| std::iter::successors(parents.get(switch), |up| parents.get(up));
        if let Some(start) = parents.keys().find(|start| above(start).take(MAX_TIERS).any(|up| up == *start))
        {
            return Err(format!("{start} is above itself"));
        }
        if let Some(deep) = parents.keys().find(|start| above(start).nth(MAX_TIERS - 1).is_some()) {
            return Err(format!("the switches above {deep} make more than {MAX_TIERS} tiers, or a loop"));
        }
        Ok(Self(parents))
    }
}
