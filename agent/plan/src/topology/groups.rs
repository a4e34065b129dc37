//! Which hosts share a leaf. A rail-optimised or dual-homed host has several switches, and Slurm's
//! tree has room for one, so each set of switches is one leaf.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::SwitchName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaf {
    pub name: SwitchName,
    pub switches: BTreeSet<SwitchName>,
}

impl Leaf {
    fn of(switches: &BTreeSet<SwitchName>) -> Option<Self> {
        let first = switches.first()?;
        let name = match switches.len() - 1 {
            0 => first.clone(),
            more => {
                let all: Vec<&str> = switches.iter().map(SwitchName::as_str).collect();
                SwitchName::with_digest(first.as_str(), &format!("_and{more}"), &all.join(","))
            }
        };
        Some(Self { name, switches: switches.clone() })
    }
}

/// The leaf of each set of switches that some host has.
///
/// A host that has yet to see one of its rails joins the hosts that have them all. That takes a
/// clear majority's set, so that one miscabled host does not merge two leaves.
pub fn group<'a>(
    hosts: impl IntoIterator<Item = &'a BTreeSet<SwitchName>>,
) -> BTreeMap<BTreeSet<SwitchName>, Leaf> {
    let mut counts: BTreeMap<&BTreeSet<SwitchName>, usize> = BTreeMap::new();
    hosts.into_iter().filter(|set| !set.is_empty()).for_each(|set| *counts.entry(set).or_default() += 1);
    let mut sets: Vec<_> = counts.into_iter().collect();
    sets.sort_by_key(|(set, _)| Reverse(set.len()));

    let mut whole: Vec<(Leaf, usize)> = Vec::new();
    let mut leaves = BTreeMap::new();
    for (set, hosts) in sets {
        let mut wider = whole.iter().filter(|(leaf, count)| *count > hosts && set.is_subset(&leaf.switches));
        let leaf = match (wider.next(), wider.next()) {
            (Some((only, _)), None) => Some(only.clone()),
            _ => Leaf::of(set).inspect(|leaf| whole.push((leaf.clone(), hosts))),
        };
        leaves.extend(leaf.map(|leaf| (set.clone(), leaf)));
    }
    leaves
}
