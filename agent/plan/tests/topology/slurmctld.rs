//! What slurmctld's tree and block plugins accept, after their source in 26.05.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Slurmctld {
    topologies: BTreeSet<String>,
    children: BTreeMap<String, Vec<String>>,
    blocks: BTreeSet<String>,
    with_nodes: BTreeSet<String>,
}

impl Slurmctld {
    /// Panics where slurmctld would not start.
    pub fn start<'a>(file: &str, records: impl IntoIterator<Item = &'a String>) -> Self {
        let (mut slurm, mut switch) = (Self::default(), String::new());
        for line in file.lines().filter(|line| !line.starts_with('#')) {
            let Some((key, value)) = line.trim_start_matches([' ', '-']).split_once(": ") else { continue };
            let value = value.trim_matches('"').to_owned();
            let is_new = match key {
                "topology" => slurm.topologies.insert(value),
                "block" => slurm.blocks.insert(value),
                "switch" => {
                    switch.clone_from(&value);
                    slurm.children.insert(value, Vec::new()).is_none()
                }
                "children" => slurm
                    .children
                    .insert(switch.clone(), value.split(',').map(Into::into).collect())
                    .is_some(),
                _ => key != "nodes",
            };
            assert!(is_new, "{line} in {file}");
        }
        assert!(!slurm.blocks.is_empty(), "{file}");
        assert_eq!(slurm.count_from("root", 0), slurm.children.len(), "not one tree: {file}");
        records.into_iter().for_each(|record| assert!(slurm.set(record), "{record} does not fit {file}"));
        slurm
    }

    fn count_from(&self, switch: &str, depth: usize) -> usize {
        assert!(depth <= sna_plan::topology::MAX_TIERS, "{switch} is too deep");
        1 + self.children[switch].iter().map(|child| self.count_from(child, depth + 1)).sum::<usize>()
    }

    /// Whether a node may have this Topology.
    pub fn set(&mut self, record: &str) -> bool {
        record.split(',').all(|part| match part.split_once(':').unwrap() {
            ("tree", path) => self.walk(path),
            ("block", block) => self.blocks.contains(block),
            (other, _) => self.topologies.contains(other),
        })
    }

    fn walk(&mut self, path: &str) -> bool {
        let mut last: Option<&str> = None;
        for switch in path.split(':') {
            if !self.children.contains_key(switch) {
                let Some(parent) = last.filter(|parent| !self.with_nodes.contains(*parent)) else {
                    return false;
                };
                self.children.get_mut(parent).unwrap().push(switch.to_owned());
                self.children.insert(switch.to_owned(), Vec::new());
            }
            last = Some(switch);
        }
        let leaf = last.filter(|leaf| self.children[*leaf].is_empty());
        self.with_nodes.extend(leaf.map(str::to_owned));
        leaf.is_some()
    }
}
