//! The move out of the included file, with the file and slurm.conf reaching slurmctld at their own pace.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use sna_plan::partition::*;

use crate::world::names;

const TABLE: &str = r#"{"format":1,"entries":{"batch":{"definition":{"nodeSets":["cpu"]}}},"sets":["sna_batch_hosts","sna_cpu_set"]}"#;
const FILE: &str = "NodeSet=sna_batch_hosts Feature=partition_batch\nNodeSet=sna_cpu_set Feature=cpu\n\
    PartitionName=batch Nodes=sna_batch_hosts,sna_cpu_set State=UP\n";

#[derive(Clone, Copy, Debug)]
enum Turn {
    Reconcile,
    MountFile,
    MountConf,
    Restart,
    LoseFile,
}

struct MovingCluster {
    table: PartitionTable,
    site: SiteConfig,
    slurm: ObservedSlurm,
    nodes: NodesAndJobs,
    stored_file: Option<String>,
    /// The revisions of each, from the mounted one on.
    files: Vec<String>,
    confs: Vec<String>,
    message: Option<String>,
}

impl MovingCluster {
    fn new() -> Self {
        let mut cluster = Self {
            table: serde_json::from_str(TABLE).unwrap(),
            site: SiteConfig { includes_file: true, reconfigures_in_place: true, ..SiteConfig::default() },
            slurm: ObservedSlurm::default(),
            nodes: NodesAndJobs::default(),
            stored_file: Some(FILE.to_owned()),
            files: vec![FILE.to_owned()],
            confs: vec![String::new()],
            message: None,
        };
        cluster.restart();
        cluster
    }

    fn apply(&mut self, turn: Turn) {
        match turn {
            Turn::Reconcile => self.reconcile(),
            Turn::MountFile if self.files.len() > 1 => drop(self.files.remove(0)),
            Turn::MountConf if self.confs.len() > 1 => drop(self.confs.remove(0)),
            Turn::MountFile | Turn::MountConf => {}
            Turn::Restart => self.restart(),
            Turn::LoseFile => self.stored_file = None,
        }
    }

    fn settle(&mut self) {
        let turns = [Turn::Reconcile, Turn::MountFile, Turn::MountConf, Turn::Restart];
        turns.repeat(60).into_iter().for_each(|turn| self.apply(turn));
    }

    fn reconcile(&mut self) {
        let (site, slurm, details) = (&self.site, Some(&self.slurm), Some(&self.nodes));
        let inputs = PartitionInputs { desired: &[], site, hosts: &BTreeMap::new(), slurm, details };
        let mut conf = self.confs.last().unwrap().clone();
        let step = hand_over(self.stored_file.as_deref(), !conf.is_empty(), &mut self.table, &inputs);
        self.message = step.as_ref().map(|step| step.status.message.clone());
        let (file, sets) = step
            .map_or((EMPTIED_FILE.to_owned(), self.table.node_sets()), |step| (step.file, step.node_sets));
        if self.files.last() != Some(&file) {
            self.files.push(file.clone());
        }
        self.stored_file = Some(file);
        for NodeSetDefinition { name, partition } in sets {
            if !conf.contains(&format!("NodeSet={name} ")) {
                conf += &format!("NodeSet={name} Feature={name}\n");
                conf.extend(partition.map(|config| format!("PartitionName={name} {config}\n")));
                self.confs.push(conf.clone());
            }
        }
    }

    fn restart(&mut self) {
        let text = format!("{}{}", self.confs[0], self.files[0]);
        let mut partitions = BTreeMap::new();
        for line in text.lines().filter_map(|line| line.strip_prefix("PartitionName=")) {
            let (name, rest) = line.split_once(" Nodes=").unwrap();
            let sets: Vec<_> =
                rest.split(' ').next().unwrap().split(',').filter(|set| !set.contains('{')).collect();
            let partition = ObservedPartition { sets: names(&sets), ..ObservedPartition::default() };
            assert!(partitions.insert(name.to_owned(), partition).is_none(), "{name} is there twice: {text}");
        }
        if text.contains("KeepPartInfo") {
            partitions.extend(self.slurm.partitions.clone());
        }
        assert!(partitions.contains_key("batch"), "its jobs were killed: {text}");
        for set in partitions.values().flat_map(|partition| &partition.sets) {
            assert!(text.contains(&format!("NodeSet={set} ")), "{set} is not defined: {text}");
        }
        self.slurm.partitions = partitions;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn slurmctld_always_starts_and_keeps_the_partition(turns in prop::collection::vec(select(
        [[Turn::Reconcile, Turn::MountFile, Turn::MountConf, Turn::Restart].repeat(4), vec![Turn::LoseFile]].concat()
    ), 0..60)) {
        let mut cluster = MovingCluster::new();
        turns.into_iter().for_each(|turn| cluster.apply(turn));
        cluster.settle();
        prop_assert_eq!(&cluster.message, &None);
        prop_assert_eq!(&cluster.files, &[EMPTIED_FILE]);
        prop_assert_eq!(&cluster.slurm.partitions["batch"].sets, &names(&["cpu", MANAGED]));
    }
}

#[test]
fn the_file_stays_as_it_is_while_the_move_would_do_harm() {
    let stays = |change: fn(&mut MovingCluster), part: &str| {
        let mut cluster = MovingCluster::new();
        change(&mut cluster);
        cluster.settle();
        assert!(cluster.message.unwrap().contains(part));
        assert_eq!((cluster.files, cluster.confs), (vec![FILE.to_owned()], vec![String::new()]));
    };
    stays(|cluster| cluster.site.has_reconfig_flags = true, "ReconfigFlags");
    stays(|cluster| cluster.table.entries.clear(), "no record");
    stays(|cluster| drop(cluster.nodes.nodes.insert("batch".to_owned(), NameSet::new())), "The node batch");
}
