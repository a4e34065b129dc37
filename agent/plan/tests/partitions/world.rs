//! A model of Slurm, of the late mount of the file, and of the agents, around the real decisions.

use std::collections::BTreeMap;

use sna_plan::partition::*;

pub const PARTITIONS: [&str; 2] = ["batch", "debug"];
pub const SETS: [&str; 2] = ["cpu", "gpu"];
/// Each with its NodeSet.
pub const NODES: [(&str, &str); 3] = [("n1", "cpu"), ("n2", "gpu"), ("n3", "other")];

#[derive(Clone, Debug)]
pub enum Event {
    Edit {
        name: &'static str,
        definition: Box<Definition>,
        hosts: NameSet,
    },
    Delete(&'static str),
    /// The object goes without its finalizer, as with its CRD.
    Vanish(&'static str),
    Reconcile {
        slurm_answers: bool,
        fresh: bool,
    },
    /// The kubelet moves this many revisions on.
    Mount(usize),
    Reconfigure,
    Agent(&'static str),
    Submit(&'static str, &'static str),
    End(usize),
    Qos(bool),
}

#[derive(Default)]
pub struct World {
    pub desired: Vec<DesiredPartition>,
    pub slurm: ObservedSlurm,
    pub jobs: Vec<PartitionJob>,
    pub outcomes: BTreeMap<String, PartitionOutcome>,
    pub table: PartitionTable,
    pub hosts: BTreeMap<String, PartitionHost>,
    pub site: SiteConfig,
    features: BTreeMap<String, NameSet>,
    /// The revisions of the file from the mounted one on.
    revisions: Vec<PartitionTable>,
    loaded: String,
    wants_details: bool,
}

pub fn names(names: &[&str]) -> NameSet {
    names.iter().map(|name| (*name).to_owned()).collect()
}

pub fn running_job(id: u32, partition: &str, node: &str) -> PartitionJob {
    PartitionJob { id, partitions: names(&[partition]), nodes: names(&[node]), ..PartitionJob::default() }
}

impl World {
    pub fn new(updatable: bool) -> Self {
        Self {
            slurm: ObservedSlurm { updatable, ..ObservedSlurm::default() },
            site: SiteConfig {
                node_sets: names(&SETS),
                qos: Some([("long".into(), false)].into()),
                ..SiteConfig::default()
            },
            hosts: NODES.map(|(node, _)| (node.to_owned(), PartitionHost::default())).into(),
            features: NODES.map(|(node, set)| (node.to_owned(), names(&[set]))).into(),
            revisions: vec![PartitionTable::default()],
            ..Self::default()
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Edit { name, definition, hosts } => {
                if !self.desired.iter().any(|desired| desired.name == name) {
                    self.desired
                        .push(DesiredPartition { name: name.to_owned(), ..DesiredPartition::default() });
                }
                let desired = self.desired.iter_mut().find(|desired| desired.name == name).unwrap();
                (desired.definition, desired.hosts) = (*definition, hosts);
            }
            Event::Delete(name) => {
                self.desired.iter_mut().for_each(|desired| desired.deleted |= desired.name == name)
            }
            Event::Vanish(name) => self.desired.retain(|desired| desired.name != name),
            Event::Reconcile { slurm_answers, fresh } => self.reconcile(slurm_answers, fresh),
            Event::Mount(steps) => drop(self.revisions.drain(..steps.min(self.revisions.len() - 1))),
            Event::Reconfigure => self.reconfigure(),
            Event::Agent(node) => {
                let features = self.features.get_mut(node).unwrap();
                features.retain(|feature| !feature.starts_with("partition_"));
                features.extend(self.hosts[node].assigned.clone());
            }
            Event::Submit(name, node) => {
                let observed = self.slurm.partitions.get(name);
                if observed.is_some_and(|observed| observed.state.accepts() && observed.nodes.contains(node))
                {
                    self.jobs.push(running_job(1, name, node));
                }
            }
            Event::End(index) if index < self.jobs.len() => drop(self.jobs.remove(index)),
            Event::End(_) => {}
            Event::Qos(exists) => {
                self.site.qos = Some(exists.then(|| ("long".to_owned(), false)).into_iter().collect())
            }
        }
    }

    /// Lets everything but the jobs run its course. Slinky reconfigures only for a changed file.
    pub fn settle(&mut self) {
        for _ in 0..12 {
            self.reconcile(true, true);
            NODES.iter().for_each(|(node, _)| self.apply(Event::Agent(node)));
            self.apply(Event::Mount(usize::MAX));
            if self.revisions[0].render() != self.loaded {
                self.reconfigure();
            }
        }
    }

    pub fn selected(&self, features: &NameSet) -> NameSet {
        let carrying = self.features.iter().filter(|(_, own)| !own.is_disjoint(features));
        carrying.map(|(node, _)| node.clone()).collect()
    }

    pub fn inputs(&self) -> PartitionInputs<'_> {
        let Self { desired, site, hosts, slurm, .. } = self;
        PartitionInputs { desired, site, hosts, slurm: Some(slurm), details: None }
    }

    fn nodes_of(&self, name: &str, sets: &NameSet) -> NameSet {
        self.selected(&sets.iter().cloned().chain([feature(name)]).collect())
    }

    fn reconfigure(&mut self) {
        let file = &self.revisions[0];
        let load = |(name, entry): (&String, &TableEntry)| {
            let (sets, given) = (entry.sets(), entry.definition.options.settings().unwrap());
            let setting = |key: Key| (key, given.get(&key).cloned().or(key.slurm_default()).unwrap());
            let settings = [Key::Default, Key::MaxNodes, Key::AllowQos].map(setting).into();
            let nodes = self.nodes_of(name, &sets);
            (name.clone(), ObservedPartition { nodes, sets, state: entry.state(), settings })
        };
        self.slurm.partitions = file.published().map(load).collect();
        self.loaded = file.render();
        for job in &self.jobs {
            let lives = job.partitions.iter().all(|name| self.slurm.partitions.contains_key(name));
            assert!(lives, "{job:?} was killed");
        }
    }

    fn reconcile(&mut self, slurm_answers: bool, fresh: bool) {
        for (node, host) in &mut self.hosts {
            host.features = Some(self.features[node].clone());
        }
        // An old list knows none of the jobs.
        let jobs = if fresh { self.jobs.clone() } else { Vec::new() };
        let details = NodesAndJobs { fresh, nodes: self.features.clone(), jobs };
        let slurm = slurm_answers.then_some(&self.slurm);
        let details = (slurm_answers && self.wants_details).then_some(&details);
        let plan = decide(&self.table, &PartitionInputs { slurm, details, ..self.inputs() });
        let before = self.promised();
        if plan.table.render() != self.table.render() {
            self.revisions.push(plan.table.clone());
        }
        (self.table, self.outcomes, self.wants_details) = (plan.table, plan.outcomes, plan.wants_details);
        plan.assignments
            .into_iter()
            .for_each(|(node, features)| self.hosts.get_mut(&node).unwrap().assigned = features);
        plan.updates.into_iter().for_each(|update| self.update(update));
        self.desired.retain(|desired| !desired.deleted || self.table.entries.contains_key(&desired.name));
        self.desired.iter_mut().for_each(|desired| desired.reached = self.outcomes[&desired.name].reached);

        let kept = before.iter().zip(self.promised()).all(|(before, after)| *before <= after);
        assert!(kept, "a node was taken from a job");
        self.check_file();
    }

    /// For each job, whether the file and the orders keep its node in its partition.
    fn promised(&self) -> Vec<bool> {
        let kept = |job: &PartitionJob| {
            let (name, node) = (job.partitions.first().unwrap(), job.nodes.first().unwrap());
            let sets = &self.table.entries[name].definition.node_sets;
            !self.features[node].is_disjoint(sets) || self.hosts[node].assigned.contains(&feature(name))
        };
        self.jobs.iter().map(kept).collect()
    }

    fn update(&mut self, update: PartitionUpdate) {
        assert!(self.slurm.updatable);
        let nodes = self.nodes_of(&update.name, &update.sets);
        let observed =
            self.slurm.partitions.get_mut(&update.name).expect("a partition was created at run time");
        observed.state = update.state.unwrap_or(observed.state);
        observed.settings.extend(update.settings);
        if update
            .sets
            .iter()
            .all(|set| SETS.contains(&set.as_str()) || self.loaded.contains(&format!("NodeSet={set} ")))
        {
            (observed.sets, observed.nodes) = (update.sets, nodes);
        }
    }

    fn check_file(&self) {
        let text = self.table.render();
        assert!(text.matches("Default=YES").count() <= 1, "{text}");
        assert!(self.site.qos.as_ref().unwrap().contains_key("long") || !text.contains("long"), "{text}");
        // Slinky may write slurm.conf after any one of the NodeSets.
        for (name, entry) in self.table.published() {
            let before = text.split(&format!("PartitionName={name} ")).next().unwrap();
            assert!(entry.sets().iter().all(|set| before.contains(&format!("NodeSet={set} "))), "{text}");
        }
    }
}
