//! Whatever is in the tree, discovery ends and its output is safe to use.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use proptest::collection;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use sna_hardware::pci::PciAddress;
use sna_hardware::{Inventory, NvmlSource, discover, nvml, sysfs};

use crate::tree::Tree;

#[derive(Clone, Debug)]
enum Damage {
    Remove,
    Replace(Vec<u8>),
    /// Keeps the start of a file, so that the garbage gets past its keys.
    Splice(Index, Vec<u8>),
    Directory,
    Fifo,
    Huge,
    Link(&'static str),
}

fn damage() -> impl Strategy<Value = Damage> {
    let bytes = || {
        let edges =
            vec!["", "-1", "0-4294967295", "18446744073709551615", "ffffffff", "\x1b[2J\u{9b}\u{202e}"];
        prop_oneof![
            collection::vec(any::<u8>(), 0..40),
            "[0-9a-fx,:. \n-]{0,12}".prop_map(String::into_bytes),
            proptest::sample::select(edges).prop_map(|text| text.as_bytes().to_vec()),
        ]
    };
    prop_oneof![
        2 => Just(Damage::Remove),
        4 => bytes().prop_map(Damage::Replace),
        4 => (any::<Index>(), bytes()).prop_map(|(at, bytes)| Damage::Splice(at, bytes)),
        1 => Just(Damage::Directory),
        1 => Just(Damage::Fifo),
        1 => Just(Damage::Huge),
        2 => proptest::sample::select(vec![".", "..", "/", "/loop", "../../../../../../../.."]).prop_map(Damage::Link),
    ]
}

fn entries(dir: &Path, found: &mut BTreeSet<PathBuf>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            entries(&entry.path(), found);
        }
        found.insert(entry.path());
    }
}

fn inflict(path: &Path, damage: &Damage) {
    let before = path.symlink_metadata().unwrap();
    let old = if before.is_file() { fs::read(path).unwrap() } else { Vec::new() };
    if before.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    match damage {
        Damage::Remove => {}
        Damage::Replace(bytes) => fs::write(path, bytes).unwrap(),
        Damage::Splice(at, bytes) => {
            fs::write(path, [&old[..at.index(old.len() + 1)], bytes].concat()).unwrap()
        }
        Damage::Directory => fs::create_dir(path).unwrap(),
        Damage::Fifo => mkfifo(path, Mode::S_IRWXU).unwrap(),
        Damage::Huge => fs::File::create(path).unwrap().set_len(1 << 33).unwrap(),
        Damage::Link(target) => symlink(target, path).unwrap(),
    }
}

fn check(inventory: &Inventory) {
    let cpu = &inventory.cpu;
    assert!(cpu.cores <= cpu.threads && cpu.efficiency_cores <= cpu.cores, "{cpu:?}");
    assert!(inventory.memory.host_mib <= inventory.memory.total_mib);
    assert!(!inventory.to_string().contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'));
    let kinds = inventory.gres().into_iter().filter_map(|gres| gres.kind);
    for name in kinds.chain(inventory.features()) {
        assert!(name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-')), "{name:?}");
    }
    assert_eq!(*inventory, serde_json::from_str(&serde_json::to_string(inventory).unwrap()).unwrap());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_tree_gives_a_sound_inventory(damages in collection::vec((any::<Index>(), damage()), 1..16)) {
        let tree = Tree::server();
        let mut paths = BTreeSet::new();
        entries(tree.root(), &mut paths);
        tree.link("loop", "loop");
        let paths = Vec::from_iter(paths);
        let chosen: BTreeMap<_, _> = damages.iter().map(|(at, damage)| (at.get(&paths), damage)).collect();
        // Each path once and children first, so that the damage itself never follows a link.
        chosen.iter().rev().for_each(|(path, damage)| inflict(path, damage));
        check(&tree.discover());
    }

    #[test]
    fn any_model_name_is_safe_for_slurm_and_terminals(model in "(?s).{0,30}") {
        let tree = Tree::empty();
        tree.nvidia("0000:1b:00.0", &format!("Model: {model}"));
        tree.write("proc", &[("cpuinfo", &format!("cpu : POWER{model}"))]);
        let inventory = tree.discover();
        check(&inventory);
        if let Some(kind) = &inventory.gres()[0].kind {
            prop_assert!(model.to_ascii_lowercase().replace(' ', "_").contains(kind));
        }
    }

    #[test]
    fn cpu_lists_and_masks_agree(cpus in collection::btree_set(0..256u32, 0..40)) {
        let list = cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let word = |word| cpus.iter().filter(|cpu| *cpu / 32 == word).map(|cpu| 1u32 << (cpu % 32)).sum::<u32>();
        let mask = (0..8).rev().map(|index| format!("{:08x}", word(index))).collect::<Vec<_>>().join(",");
        prop_assert_eq!(sysfs::cpu_list(&list), Some(cpus.clone()));
        prop_assert_eq!(sysfs::cpu_mask(&mask), Some(cpus));
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in "(?s)([0-9a-f]{1,10}|[,:.\n-]|    |GPU 0:0:0.0\n|Fabric\n|MIG Device\n|.){0,30}") {
        _ = (sysfs::cpu_list(&text), sysfs::cpu_mask(&text), text.parse::<PciAddress>());
        let gpu = nvml::NvmlGpu { pci_address: Some(PciAddress::default()), ..Default::default() };
        nvml::smi::apply(&text, &mut [gpu]);
    }
}

#[test]
fn a_missing_root_gives_warnings() {
    let inventory = discover(&Tree::empty().root().join("missing"), NvmlSource::Off);
    assert!(!inventory.warnings.is_empty());
    assert_eq!(Inventory { warnings: Vec::new(), ..inventory }, Inventory::default());
}

#[test]
fn links_never_lead_out_of_the_root() {
    let (outside, tree) = (Tree::server(), Tree::empty());
    tree.link("proc", outside.root().join("proc").to_str().unwrap());
    tree.link("sys", &format!("../{}/sys", outside.root().file_name().unwrap().display()));
    let inventory = tree.discover();
    assert_eq!((inventory.memory.total_mib, inventory.cpu.threads), (0, 0));
}
