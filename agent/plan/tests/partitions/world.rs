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
        hosts: Names,
    },
    Delete(&'static str),
    /// The object goes without its finalizer, as with its CRD.
    Vanish(&'static str),
    Turn {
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
    pub wishes: Vec<Wish>,
    pub slurm: Slurm,
    pub jobs: Vec<Job>,
    pub outcomes: BTreeMap<String, Outcome>,
    pub ledger: Ledger,
    pub hosts: BTreeMap<String, Host>,
    pub site: Site,
    features: BTreeMap<String, Names>,
    /// The revisions of the file from the mounted one on.
    revisions: Vec<Ledger>,
    loaded: String,
    wants_details: bool,
}

pub fn names(names: &[&str]) -> Names {
    names.iter().map(|name| (*name).to_owned()).collect()
}

impl World {
    pub fn new(updatable: bool) -> Self {
        Self {
            slurm: Slurm { updatable, ..Slurm::default() },
            site: Site {
                includes: 1,
                node_sets: names(&SETS),
                qos: Some([("long".into(), false)].into()),
                ..Site::default()
            },
            hosts: NODES.map(|(node, _)| (node.to_owned(), Host::default())).into(),
            features: NODES.map(|(node, set)| (node.to_owned(), names(&[set]))).into(),
            revisions: vec![Ledger::default()],
            ..Self::default()
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Edit { name, definition, hosts } => {
                if !self.wishes.iter().any(|wish| wish.name == name) {
                    self.wishes.push(Wish { name: name.to_owned(), ..Wish::default() });
                }
                let wish = self.wishes.iter_mut().find(|wish| wish.name == name).unwrap();
                (wish.definition, wish.hosts) = (*definition, hosts);
            }
            Event::Delete(name) => self.wishes.iter_mut().for_each(|wish| wish.deleted |= wish.name == name),
            Event::Vanish(name) => self.wishes.retain(|wish| wish.name != name),
            Event::Turn { slurm_answers, fresh } => self.turn(slurm_answers, fresh),
            Event::Mount(steps) => drop(self.revisions.drain(..steps.min(self.revisions.len() - 1))),
            Event::Reconfigure => self.reconfigure(),
            Event::Agent(node) => {
                let features = self.features.get_mut(node).unwrap();
                features.retain(|feature| !feature.starts_with("partition_"));
                features.extend(self.hosts[node].ordered.clone());
            }
            Event::Submit(name, node) => {
                if self
                    .slurm
                    .partitions
                    .get(name)
                    .is_some_and(|shown| shown.state.accepts() && shown.nodes.contains(node))
                {
                    self.jobs.push(Job {
                        id: 1,
                        partitions: names(&[name]),
                        nodes: names(&[node]),
                        ..Job::default()
                    });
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
            self.turn(true, true);
            NODES.iter().for_each(|(node, _)| self.apply(Event::Agent(node)));
            self.apply(Event::Mount(usize::MAX));
            if self.revisions[0].render() != self.loaded {
                self.reconfigure();
            }
        }
    }

    pub fn selected(&self, features: &Names) -> Names {
        self.features
            .iter()
            .filter(|(_, own)| !own.is_disjoint(features))
            .map(|(node, _)| node.clone())
            .collect()
    }

    fn nodes_of(&self, sets: &Names) -> Names {
        self.selected(&sets.iter().map(|set| feature_of_set(set)).collect())
    }

    fn reconfigure(&mut self) {
        let file = &self.revisions[0];
        let load = |(name, entry): (&String, &Entry)| {
            let (sets, given) = (entry.nodes(name), entry.definition.options.settings().unwrap());
            let setting = |key: Key| (key, given.get(&key).cloned().or(key.usual()).unwrap());
            let settings = [Key::Default, Key::MaxNodes, Key::AllowQos].map(setting).into();
            (name.clone(), Shown { nodes: self.nodes_of(&sets), sets, state: entry.state(), settings })
        };
        self.slurm.partitions = file.published().map(load).collect();
        self.loaded = file.render();
        for job in &self.jobs {
            assert!(
                job.partitions.iter().all(|name| self.slurm.partitions.contains_key(name)),
                "{job:?} was killed"
            );
        }
    }

    fn turn(&mut self, slurm_answers: bool, fresh: bool) {
        for (node, host) in &mut self.hosts {
            host.features = Some(self.features[node].clone());
        }
        // An old list knows none of the jobs.
        let jobs = if fresh { self.jobs.clone() } else { Vec::new() };
        let details = Details { fresh, nodes: self.features.clone(), jobs };
        let facts = Facts {
            wishes: &self.wishes,
            site: &self.site,
            hosts: &self.hosts,
            slurm: slurm_answers.then_some(&self.slurm),
            details: (slurm_answers && self.wants_details).then_some(&details),
        };
        let plan = decide(&self.ledger, &facts);
        let before = self.promised();
        if plan.ledger.render() != self.ledger.render() {
            self.revisions.push(plan.ledger.clone());
        }
        (self.ledger, self.outcomes, self.wants_details) = (plan.ledger, plan.outcomes, plan.wants_details);
        plan.orders
            .into_iter()
            .for_each(|(node, features)| self.hosts.get_mut(&node).unwrap().ordered = features);
        plan.updates.into_iter().for_each(|update| self.update(update));
        self.wishes.retain(|wish| !wish.deleted || self.ledger.entries.contains_key(&wish.name));
        self.wishes.iter_mut().for_each(|wish| wish.reached = self.outcomes[&wish.name].reached);

        let after = self.promised();
        assert!(
            before.iter().zip(&after).all(|(before, after)| before <= after),
            "a node was taken from a job"
        );
        self.check_file();
    }

    /// For each job, whether the file and the orders keep its node in its partition.
    fn promised(&self) -> Vec<bool> {
        let kept = |job: &Job| {
            let (name, node) = (job.partitions.first().unwrap(), job.nodes.first().unwrap());
            let sets = &self.ledger.entries[name].definition.node_sets;
            !self.features[node].is_disjoint(sets) || self.hosts[node].ordered.contains(&feature(name))
        };
        self.jobs.iter().map(kept).collect()
    }

    fn update(&mut self, update: Update) {
        assert!(self.slurm.updatable);
        let nodes = self.nodes_of(&update.sets);
        let shown = self.slurm.partitions.get_mut(&update.name).expect("a partition was created at run time");
        shown.state = update.state.unwrap_or(shown.state);
        shown.settings.extend(update.settings);
        if update.sets.iter().all(|set| self.loaded.contains(&format!("NodeSet={set} "))) {
            (shown.sets, shown.nodes) = (update.sets, nodes);
        }
    }

    fn check_file(&self) {
        let text = self.ledger.render();
        assert!(text.matches("Default=YES").count() <= 1, "{text}");
        assert!(self.site.qos.as_ref().unwrap().contains_key("long") || !text.contains("long"), "{text}");
        for (name, entry) in self.ledger.published() {
            assert!(entry.nodes(name).iter().all(|set| text.contains(&format!("NodeSet={set} "))), "{text}");
        }
    }
}
