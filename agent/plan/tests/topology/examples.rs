//! Cases that the random fabrics do not judge.

use std::collections::{BTreeMap, BTreeSet};

use sna_plan::topology::*;

fn set(names: &str) -> BTreeSet<SwitchName> {
    names.split(' ').map(SwitchName::from_outside).collect()
}

fn uplinks(pairs: &str) -> Result<Uplinks, String> {
    let pairs = pairs.split_whitespace().map(|pair| pair.split_once('<').unwrap());
    Uplinks::new(pairs.map(|(child, parent)| (child.to_owned(), parent.to_owned())))
}

fn desired<'a>(leaves: &'a BTreeMap<BTreeSet<SwitchName>, Leaf>, pairs: &str) -> DesiredTopology<'a> {
    DesiredTopology { leaves: leaves.values().collect(), uplinks: uplinks(pairs).ok(), ..Default::default() }
}

#[test]
fn only_a_new_switch_makes_a_host_forget_a_silent_one() {
    let mut known = Neighbors { clique: Some("c".into()), ..Neighbors::default() };
    let fabric = LinkLayer::Ethernet;
    let mut see = |cables: &str| {
        let cables = cables.split_whitespace().map(|cable| cable.split_once('=').unwrap());
        let neighbor =
            |(port, switch): (&str, &str)| Neighbor { fabric, port: port.into(), switch: switch.into() };
        let seen = Neighbors { neighbours: cables.map(neighbor).collect(), ..Neighbors::default() };
        known.update(&seen, |port| port != "bmc");
        Vec::from_iter(known.neighbours.iter().map(|seen| format!("{}={}", seen.port, seen.switch))).join(" ")
    };
    assert_eq!(see("0=a 1=b"), "0=a 1=b");
    assert_eq!(see("1=b"), "0=a 1=b");
    assert_eq!(see(""), "0=a 1=b");
    assert_eq!(see("0=b"), "0=b 1=b");
    assert_eq!(see("2=c"), "2=c");
    assert_eq!(see("bmc=d"), "2=c bmc=d");
    assert_eq!(known.clique.unwrap(), "c");
}

#[test]
fn a_missing_rail_splits_no_leaf_and_a_stray_cable_merges_none() {
    let hosts = ["r1 r2 r3", "r1 r2 r3", "r2 r3", "a", "a", "b", "a b"].map(set);
    let leaves = group(&hosts);
    let name = |switches| leaves[&set(switches)].name.to_string();
    assert_eq!(name("r2 r3"), name("r1 r2 r3"));
    assert!(name("r2 r3").starts_with("r1_and2_"));
    assert_eq!([name("a"), name("b")], ["a", "b"]);
}

#[test]
fn a_branch_that_skips_a_tier_still_has_each() {
    let leaves = group(&["a", "b", "c"].map(set));
    let desired = |pairs| desired(&leaves, pairs);
    let shown = |layout: &SwitchLayout| {
        let row =
            |tiers: &Vec<&SwitchName>| tiers.iter().map(|name| name.as_str()).collect::<Vec<_>>().join("<");
        layout.tiers().values().map(row).collect::<Vec<_>>().join(" ")
    };
    let layout = SwitchLayout::default().next(&desired("a<spine spine<core b<core")).unwrap().0;
    assert_eq!(shown(&layout), "a<spine<core b<b<core c<c<c");
    assert_eq!(layout.next(&desired("s<t t<s")).unwrap().0, layout);

    // The hosts' own records do not keep a tier that the pool has dropped.
    let dropped = DesiredTopology { records: ["tree:root:core:spine:a"].into(), ..desired("c<a") };
    let (flat, refused) = layout.next(&dropped).unwrap();
    assert_eq!(shown(&flat), "a b c");
    assert_eq!(refused, ["a has had hosts, so it cannot take switches"]);
}

#[test]
fn a_host_on_a_spine_does_not_take_the_spine_from_its_leaves() {
    let leaves = group(&["a", "spine"].map(set));
    let (layout, refused) = SwitchLayout::default().next(&desired(&leaves, "a<spine")).unwrap();
    assert_eq!(layout.position(&SwitchName::from_outside("a"), None), "tree:root:spine:a");
    assert_eq!(refused, ["spine has switches under it, so it cannot take hosts"]);
}

#[test]
fn uplinks_that_are_no_tree_are_refused() {
    for (pairs, cause) in [
        ("a<s a<t", "a is under both s and t"),
        ("a<b b<c c<b", "b is above itself"),
        ("a<b b<c c<d d<e e<f f<g", "more than 6 tiers"),
        ("a<root", "reserved"),
        ("a<true", "cannot name a switch"),
    ] {
        assert!(uplinks(pairs).unwrap_err().contains(cause), "{pairs}");
    }
}

#[test]
fn the_file_keeps_what_an_earlier_one_gave_to_records() {
    let next = |record| {
        SwitchLayout::default()
            .next(&DesiredTopology { records: [record].into(), ..DesiredTopology::default() })
    };
    let record = "old:s1,tree:s2:s3,block:b1";
    crate::slurmctld::Slurmctld::start(&next(record).unwrap().0.to_yaml(4), [&record.to_owned()]);
    assert!(next("block:1").unwrap_err().contains("Topology=block:1"));
}

#[test]
fn the_tree_has_a_limit() {
    let leaves = group(&(0..2 * MAX_SWITCHES).map(|number| set(&format!("s{number}"))).collect::<Vec<_>>());
    let desired = DesiredTopology { uplinks: None, ..desired(&leaves, "") };
    let (layout, refused) = SwitchLayout::default().next(&desired).unwrap();
    assert_eq!(layout.tiers().len(), MAX_SWITCHES - 1);
    assert!(refused[0].contains("no room"));
}

#[test]
fn jobs_keep_a_node_in_its_leaf_and_block() {
    let step = |from, to, has_jobs| Position(from).step_toward(Position(to), has_jobs);
    assert_eq!(step("tree:root:a", "tree:root:b", true), "tree:root:a");
    assert_eq!(step("tree:root:a,block:x", "tree:root:a,block:y", true), "tree:root:a,block:x");
    assert_eq!(step("tree:root:a", "tree:root:spine:a,block:x", true), "tree:root:spine:a,block:x");
    assert_eq!(step("tree:root:unplaced", "tree:root:a", true), "tree:root:a");
    assert_eq!(step("tree:root:unplaced,block:x", "tree:root:a,block:x", true), "tree:root:a,block:x");
    assert_eq!(step("", "tree:root:a,block:x", true), "tree:root:a");
    assert_eq!(step("tree:root:a", "tree:root:b", false), "tree:root:b");
    assert_eq!(step("tree:root:a", "block:x,old:y", false), "block:x,old:y");
}
