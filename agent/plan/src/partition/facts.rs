//! What is known when partitions are decided. `None` means unknown, never empty.

use std::collections::BTreeMap;

use super::{Definition, Names, Settings, State};

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The oldest first, which is admitted first.
    pub wishes: &'a [Wish],
    pub site: &'a Site,
    /// The cluster's members that can be given a feature.
    pub hosts: &'a BTreeMap<String, Host>,
    pub slurm: Option<&'a Slurm>,
    pub details: Option<&'a Details>,
}

/// One Partition.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub name: String,
    pub definition: Definition,
    /// The members that its selector matches.
    pub hosts: Names,
    /// What was found wrong while its NodeSets and members were looked up.
    pub refusal: Option<Refusal>,
    /// Deleted on purpose, not along with its CRD or namespace.
    pub deleted: bool,
    /// The last [`Outcome::reached`](super::Outcome::reached).
    pub reached: Option<State>,
}

/// The message names the cause and the fix.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

/// Slurm's configuration, less our own file.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// How often our file is included.
    pub includes: usize,
    pub partitions: Names,
    pub default_partition: Option<String>,
    pub partition_qos: Names,
    /// `PartitionName=DEFAULT` may give values to the options that a partition leaves out.
    pub has_defaults: bool,
    /// The names in Slurm of Slinky's NodeSets and of any others.
    pub node_sets: Names,
    /// Our topology.yaml is mounted, and no other.
    pub has_our_topology: bool,
    /// Every QOS, and whether it is relative.
    pub qos: Option<BTreeMap<String, bool>>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The partition features that it has been told to carry.
    pub ordered: Names,
    /// Its features in Slurm a moment ago.
    pub features: Option<Names>,
}

#[derive(Clone, Debug, Default)]
pub struct Slurm {
    /// It takes changes to a partition over REST.
    pub updatable: bool,
    /// It knows `Topology=`.
    pub has_topologies: bool,
    /// It kills a running job that was submitted to several partitions when any of them goes, and
    /// shows only the one that the job runs in.
    pub kills_shared_jobs: bool,
    pub partitions: BTreeMap<String, Shown>,
}

/// A partition as Slurm shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shown {
    pub sets: Names,
    pub nodes: Names,
    pub state: State,
    /// Only those that this release of Slurm shows.
    pub settings: Settings,
}

/// Slurm's long lists, which are read only while a [`Plan`](super::Plan) asks for them.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// Read just now, after the partitions. Nothing is taken away on an older reading.
    pub fresh: bool,
    /// Each node's features.
    pub nodes: BTreeMap<String, Names>,
    pub jobs: Vec<Job>,
}

/// A job that has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: u32,
    pub partitions: Names,
    /// The nodes that it runs on or asks for by name.
    pub nodes: Names,
    /// How many nodes it waits for; 0 once it runs.
    pub needs: usize,
    /// It asks for nodes by something other than their names, such as `feature{ib}`.
    pub may_name_any: bool,
}

impl Job {
    /// Those of `nodes` that it runs on or may have asked for.
    pub(super) fn named_among(&self, nodes: &Names) -> Names {
        if self.may_name_any { nodes.clone() } else { &self.nodes & nodes }
    }
}

impl Facts<'_> {
    pub(super) fn shown(&self, partition: &str) -> Option<&Shown> {
        self.slurm?.partitions.get(partition)
    }

    pub(super) fn fresh(&self) -> bool {
        self.details.is_some_and(|details| details.fresh)
    }

    pub(super) fn jobs<'a>(&'a self, partition: &'a str) -> impl Iterator<Item = &'a Job> {
        let jobs = self.details.into_iter().flat_map(|details| &details.jobs);
        jobs.filter(move |job| job.partitions.contains(partition))
    }

    pub(super) fn features(&self, node: &str) -> Option<&Names> {
        match self.details {
            Some(details) => details.nodes.get(node),
            None => self.hosts.get(node)?.features.as_ref(),
        }
    }

    /// The nodes whose features are known: all of Slurm's, or else the members.
    pub(super) fn nodes(&self) -> Vec<(&String, &Names)> {
        match self.details {
            Some(details) => details.nodes.iter().collect(),
            None => {
                self.hosts.iter().filter_map(|(name, host)| Some((name, host.features.as_ref()?))).collect()
            }
        }
    }

    /// Those of [`Self::nodes`] that carry any of `features`.
    pub(super) fn carrying(&self, features: &Names) -> Names {
        let nodes = self.nodes().into_iter().filter(|(_, carried)| !carried.is_disjoint(features));
        nodes.map(|(name, _)| name.clone()).collect()
    }
}
