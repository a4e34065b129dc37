//! Seeded random fabrics, in which every name is tried at every tier.

use std::cell::Cell;
use std::collections::BTreeSet;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sna_plan::topology::{DesiredTopology, SwitchLayout, SwitchName, Uplinks, group};

use crate::slurmctld::Slurmctld;

const NAMES: [&str; 14] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "root", "unplaced", "007"];

/// The hosts' switches, the pools' links, typed places, places set in Slurm by hand, and whether it reconfigures.
type Step = (Vec<BTreeSet<SwitchName>>, Vec<(&'static str, &'static str)>, Vec<String>, Vec<String>, bool);

fn runner() -> TestRunner {
    let rng_seed = RngSeed::Fixed(6);
    TestRunner::new(Config { cases: 300, rng_seed, failure_persistence: None, ..Config::default() })
}

fn any_position() -> impl Strategy<Value = String> {
    let start = select(&["tree:root:", "tree:root:", "tree:", "block:", "old:"][..]);
    let fit = select(&NAMES[..NAMES.len() - 1]);
    (start, vec(fit, 1..9), prop::bool::weighted(0.2)).prop_map(|(start, path, ends_unfit)| {
        // Slurm makes such a switch anew at each start, so it must be given one parent only.
        let unfit = if ends_unfit { format!(":0{}", path.last().unwrap()) } else { String::new() };
        format!("{start}{}{unfit}", path.join(":"))
    })
}

#[test]
fn slurmctld_starts_with_every_file() {
    let name = || select(&NAMES[..]);
    let hosts = vec(btree_set(name().prop_map(SwitchName::from_outside), 1..3), 0..3);
    let positions = || vec(any_position(), 0..2);
    let step = (hosts, vec((name(), name()), 0..4), positions(), positions(), any::<bool>());
    let (accepted, tiered) = (Cell::new(0), Cell::new(0));
    let check = |steps: Vec<Step>| {
        let mut layout = SwitchLayout::default().next(&DesiredTopology::default()).unwrap().0;
        let mut slurm = Slurmctld::start(&layout.to_yaml(0), []);
        // `saved` is what a crash may bring back, though the controller no longer sees it.
        let (mut records, mut saved) = (Vec::<String>::new(), Vec::<String>::new());
        for (hosts, links, manual, by_hand, reconfigures) in steps {
            records.extend(by_hand.into_iter().filter(|record| slurm.set(record)));
            let leaves = group(&hosts);
            let desired = DesiredTopology {
                records: records.iter().map(String::as_str).collect(),
                manual: manual.iter().map(String::as_str).collect(),
                leaves: leaves.values().collect(),
                blocks: hosts.iter().flatten().collect(),
                uplinks: Uplinks::new(links.into_iter().map(|(a, b)| (a.into(), b.into()))).ok(),
            };
            let (next, _) = layout.next(&desired).unwrap();
            layout = serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap();
            let (file, tiers) = (layout.to_yaml(0), layout.tiers());
            let ordered: Vec<_> = tiers.keys().map(|leaf| layout.position(leaf, None)).collect();
            prop_assert!(tiers.values().map(Vec::len).collect::<BTreeSet<_>>().len() <= 1);
            tiered.set(tiered.get() + usize::from(tiers.values().any(|tiers| tiers.len() > 2)));

            saved.append(&mut records);
            let restarted = Slurmctld::start(&file, saved.iter().rev());
            Slurmctld::start(&file, &ordered);
            if reconfigures {
                slurm = restarted;
            }
            records.extend(ordered.into_iter().chain(manual).filter(|record| slurm.set(record)));
            accepted.set(accepted.get() + records.len());
        }
        Ok(())
    };
    runner().run(&vec(step, 1..8), check).unwrap();
    assert!(accepted.get() > 1000 && tiered.get() > 50, "{accepted:?} {tiered:?}");
}

#[test]
fn any_text_becomes_a_name_of_its_own() {
    let text = || prop_oneof![".{0,70}", "[a-c0-9. _-]{0,60}", "[0-9]{0,30}", "(?i)true|root|no"];
    let check = |(one, other): (String, String)| {
        let name = SwitchName::from_outside(&one);
        prop_assert_eq!(SwitchName::new(name.as_str()), Some(name.clone()));
        prop_assert!(name != SwitchName::root());
        prop_assert!(one == other || name != SwitchName::from_outside(&other));
        Ok(())
    };
    runner().run(&(text(), text()), check).unwrap();
}
