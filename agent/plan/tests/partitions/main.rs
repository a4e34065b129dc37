//! No order of edits, mounts, reconfigures and jobs costs a job, and every one of them settles.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod handover;
mod world;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use sna_plan::partition::*;

use crate::world::{Event, NODES, PARTITIONS, SETS, World, names, running_job};

const RECONCILE: Event = Event::Reconcile { slurm_answers: true, fresh: true };

fn edit() -> impl Strategy<Value = Event> {
    use PartitionState::{Down, Drain, Inactive, Up};
    let state = select(vec![Up, Up, Up, Down, Drain, Inactive]);
    let options = (any::<bool>(), prop::option::of(1u32..3), prop::bool::weighted(0.2)).prop_map(
        |(default, max_nodes, qos)| PartitionOptions {
            default: default.then_some(true),
            max_nodes,
            allow_qos: qos.then(|| vec!["Long".to_owned()]),
            ..PartitionOptions::default()
        },
    );
    let nodes = (subsequence(SETS.to_vec(), 0..=2), subsequence(NODES.map(|(node, _)| node).to_vec(), 0..=3));
    (select(PARTITIONS.to_vec()), nodes, state, options).prop_map(|(name, (sets, hosts), state, options)| {
        let definition = Box::new(Definition { node_sets: names(&sets), state, options });
        Event::Edit { name, definition, hosts: names(&hosts) }
    })
}

fn event() -> impl Strategy<Value = Event> {
    let partition = || select(PARTITIONS.to_vec());
    let node = || select(NODES.map(|(node, _)| node).to_vec());
    let reconcile = (prop::bool::weighted(0.9), prop::bool::weighted(0.8));
    prop_oneof![
        6 => edit(),
        2 => partition().prop_map(Event::Delete),
        1 => partition().prop_map(Event::Vanish),
        24 => reconcile.prop_map(|(slurm_answers, fresh)| Event::Reconcile { slurm_answers, fresh }),
        6 => (1usize..4).prop_map(Event::Mount),
        8 => Just(Event::Reconfigure),
        6 => node().prop_map(Event::Agent),
        10 => (partition(), node()).prop_map(|(name, node)| Event::Submit(name, node)),
        4 => (0usize..2).prop_map(Event::End),
        1 => any::<bool>().prop_map(Event::Qos),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_job_is_lost_and_slurm_ends_up_as_asked(updatable: bool, events in prop::collection::vec(event(), 0..150)) {
        let mut world = World::new(updatable);
        events.into_iter().for_each(|event| world.apply(event));
        world.settle();
        world.jobs.clear();
        world.settle();
        for desired in &world.desired {
            prop_assert!(!desired.deleted);
            let outcome = &world.outcomes[&desired.name];
            if let Some(problem) = &outcome.problem {
                prop_assert!([PartitionReason::SecondDefault, PartitionReason::UnknownQos].contains(&problem.reason), "{:?}", problem);
                continue;
            }
            let observed = &world.slurm.partitions[&desired.name];
            prop_assert_eq!(&outcome.waits, &[]);
            prop_assert_eq!(observed.state, desired.definition.state);
            prop_assert_eq!(&observed.nodes, &(&world.selected(&desired.definition.node_sets) | &desired.hosts));
        }
        prop_assert!(world.slurm.partitions.keys().eq(world.table.entries.keys()));
    }

    /// The few events that matter here, so that their rare orders come up.
    #[test]
    fn no_job_is_lost_to_a_deletion(
        events in prop::collection::vec(select(vec![
            vec![RECONCILE, RECONCILE],
            vec![Event::Reconfigure, Event::Submit("batch", "n1")],
            vec![Event::Mount(1)],
            vec![Event::Mount(2), Event::Reconfigure],
        ]), 0..8),
    ) {
        let mut world = in_force(PartitionOptions::default());
        world.apply(Event::Delete("batch"));
        events.into_iter().flatten().for_each(|event| world.apply(event));
        world.settle();
        prop_assert_eq!(world.slurm.partitions.is_empty(), world.jobs.is_empty());
    }

    #[test]
    fn no_text_becomes_syntax(field in 0usize..7, text in r#"(YES:|1-|0:)?[a1:=,# "\n\\\[é-]{0,6}"#) {
        let (mut name, mut definition) = ("batch".to_owned(), Definition::default());
        match field {
            0 => name = text,
            1 => definition.node_sets = [text].into(),
            2 => definition.options.max_time = Some(text),
            3 => definition.options.over_subscribe = Some(text),
            4 => definition.options.allow_groups = Some(vec![text]),
            5 => definition.options.deny_accounts = Some(vec![text]),
            _ => definition.options.qos = Some(text),
        }
        let mut world = World::new(true);
        world.desired.push(DesiredPartition { name, definition, ..DesiredPartition::default() });
        world.settle();
        for line in world.table.render().lines() {
            prop_assert!(line.starts_with("NodeSet=") || line.starts_with("PartitionName="), "{}", line);
            for (_, value) in line.split(' ').map(|pair| pair.split_once('=').unwrap()) {
                prop_assert!(value.trim_end_matches('}').split([',', ':', '{']).all(is_plain), "{}", line);
            }
        }
    }
}

fn in_force(options: PartitionOptions) -> World {
    let mut world = World::new(true);
    let definition = Definition { node_sets: names(&["cpu"]), options, ..Definition::default() };
    world.apply(Event::Edit { name: "batch", definition: Box::new(definition), hosts: NameSet::new() });
    world.settle();
    world
}

#[test]
fn losing_the_only_allowed_qos_closes_the_partition_until_it_is_back() {
    let allow_qos = Some(vec!["long".to_owned()]);
    let mut world = in_force(PartitionOptions { allow_qos, ..PartitionOptions::default() });
    for (exists, state) in [(false, PartitionState::Inactive), (true, PartitionState::Up)] {
        world.apply(Event::Qos(exists));
        world.settle();
        assert_eq!(world.slurm.partitions["batch"].state, state);
    }
}

#[test]
fn an_unreadable_qos_list_admits_no_qos_and_removes_none() {
    let world = in_force(PartitionOptions { qos: Some("long".to_owned()), ..PartitionOptions::default() });
    let mut desired = world.desired.clone();
    desired[0].definition.options.deny_qos = Some(vec!["new".to_owned()]);
    let site = SiteConfig { qos: None, ..world.site.clone() };
    let plan = decide(&world.table, &PartitionInputs { desired: &desired, site: &site, ..world.inputs() });
    assert_eq!(plan.outcomes["batch"].problem.as_ref().unwrap().reason, PartitionReason::QosNotChecked);
    assert_eq!(plan.table, world.table);
}

#[test]
fn a_relative_qos_serves_one_partition() {
    let mut world =
        in_force(PartitionOptions { qos: Some("long".to_owned()), ..PartitionOptions::default() });
    world.desired.push(DesiredPartition { name: "debug".to_owned(), ..world.desired[0].clone() });
    world.settle();
    assert_eq!(world.table.render().matches("Qos=long").count(), 2);
    world.site.qos = Some([("long".to_owned(), true)].into());
    world.settle();
    assert_eq!(world.table.render().matches("Qos=long").count(), 1);
}

#[test]
fn a_line_gives_way_to_one_in_slurm_conf() {
    let mut world = in_force(PartitionOptions::default());
    world.site.partitions.insert("batch".to_owned());
    world.apply(RECONCILE);
    assert!(!world.table.render().contains("PartitionName"));
    assert_eq!(world.outcomes["batch"].problem.as_ref().unwrap().reason, PartitionReason::NameTaken);
}

#[test]
fn a_queued_job_keeps_the_nodes_that_it_needs_or_may_have_asked_for() {
    keeps_the_only_node(PartitionJob { needs: 1, ..PartitionJob::default() });
    keeps_the_only_node(PartitionJob { may_name_any: true, ..PartitionJob::default() });
}

fn keeps_the_only_node(job: PartitionJob) {
    let mut world = in_force(PartitionOptions::default());
    world.jobs.push(PartitionJob { id: 7, partitions: names(&["batch"]), ..job });
    world.desired[0].definition.node_sets.clear();
    let nodes = [("n1".to_owned(), names(&["cpu"]))].into();
    let details = NodesAndJobs { fresh: true, nodes, jobs: world.jobs.clone() };
    let plan = decide(&world.table, &PartitionInputs { details: Some(&details), ..world.inputs() });
    assert_eq!(plan.outcomes["batch"].waits, [Wait::Departure { nodes: names(&["n1"]), jobs: vec![7] }]);
    assert_eq!(plan.table, world.table);
}

#[test]
fn a_topology_is_in_the_file_only_while_slurm_would_know_it() {
    let mut world = in_force(PartitionOptions::default());
    world.desired[0].definition.options.topology = Some(PartitionTopology::Tree);
    for (mounted, known, problem) in [
        (false, true, Some(PartitionReason::NoTopologyFile)),
        (true, false, Some(PartitionReason::SlurmTooOld)),
        (true, true, None),
        (false, true, Some(PartitionReason::NoTopologyFile)),
    ] {
        (world.site.has_our_topology, world.slurm.has_topologies) = (mounted, known);
        world.apply(RECONCILE);
        assert_eq!(world.outcomes["batch"].problem.as_ref().map(|problem| problem.reason), problem);
        assert_eq!(world.table.render().contains(" Topology=tree"), problem.is_none());
    }
}

#[test]
fn an_old_slurm_keeps_a_deleted_partition_while_any_job_runs() {
    let mut world = in_force(PartitionOptions::default());
    world.desired[0].deleted = true;
    let details =
        NodesAndJobs { fresh: true, jobs: vec![running_job(7, "other", "n1")], ..NodesAndJobs::default() };
    for kills_shared_jobs in [true, false] {
        let slurm = ObservedSlurm { kills_shared_jobs, ..world.slurm.clone() };
        let inputs = PartitionInputs { slurm: Some(&slurm), details: Some(&details), ..world.inputs() };
        let plan = decide(&world.table, &inputs);
        assert_eq!(plan.outcomes["batch"].waits.contains(&Wait::Jobs(vec![7])), kills_shared_jobs);
    }
}

#[test]
fn a_deletion_whose_mark_was_wiped_out_asks_for_a_reconfigure() {
    let mut world = in_force(PartitionOptions::default());
    world.apply(Event::Submit("batch", "n1"));
    world.apply(Event::Delete("batch"));
    world.settle();
    let before = world.table.render();
    assert!(world.slurm.partitions.get_mut("batch").unwrap().sets.remove("sna-deleting"));
    world.apply(RECONCILE);
    assert_ne!(world.table.render(), before);
}

/// Later releases must open this.
#[test]
fn format_1_of_the_table_opens() {
    let stored = r#"{"format":1,"entries":{"batch":{"definition":{"nodeSets":["cpu"],"state":"Up",
        "options":{"maxTime":"1-00:00:01","defMemPerCPU":512}},"stage":"Closing"}},"sets":[],"reloads":0}"#;
    let table: PartitionTable = serde_json::from_str(stored).unwrap();
    assert_eq!(table.check(), Ok(()));
    assert!(table.render().ends_with(
        "PartitionName=batch Nodes=batch Nodes=cpu,sna-deleting,sna-managed,feature{partition_batch} State=DRAIN MaxTime=1441 DefMemPerCPU=512\n"
    ));
    let newer: PartitionTable =
        serde_json::from_str(&stored.replace(r#""format":1"#, r#""format":2"#)).unwrap();
    assert!(newer.check().unwrap_err().contains("format is 2"));
}
