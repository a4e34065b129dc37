//! What is known when partitions are decided. `None` means unknown, never empty.

use std::collections::BTreeMap;

use super::{Definition, NameSet, OptionMap, PartitionProblem, PartitionState};

#[derive(Clone, Copy, Debug)]
pub struct PartitionInputs<'a> {
    /// The oldest first, which is admitted first.
    pub desired: &'a [DesiredPartition],
    pub site: &'a SiteConfig,
    /// The cluster's members that can be given a feature.
    pub hosts: &'a BTreeMap<String, PartitionHost>,
    pub slurm: Option<&'a ObservedSlurm>,
    pub details: Option<&'a NodesAndJobs>,
}

/// One Partition.
#[derive(Clone, Debug, Default)]
pub struct DesiredPartition {
    pub name: String,
    pub definition: Definition,
    /// The members that its selector matches.
    pub hosts: NameSet,
    /// What was found wrong while its NodeSets and members were looked up.
    pub problem: Option<PartitionProblem>,
    /// Deleted on purpose, not along with its CRD or namespace.
    pub deleted: bool,
    /// The last [`PartitionOutcome::reached`](super::PartitionOutcome::reached).
    pub reached: Option<PartitionState>,
}

/// Slurm's configuration, less our own partitions.
#[derive(Clone, Debug, Default)]
pub struct SiteConfig {
    /// It includes the file in which the partitions once were.
    pub includes_file: bool,
    pub has_reconfig_flags: bool,
    /// Slinky reconfigures Slurm when any of its files changes.
    pub reconfigures_in_place: bool,
    pub partitions: NameSet,
    pub default_partition: Option<String>,
    pub partition_qos: NameSet,
    /// `PartitionName=DEFAULT` may give values to the options that a partition leaves out.
    pub has_defaults: bool,
    /// The names in Slurm of Slinky's NodeSets and of any others.
    pub node_sets: NameSet,
    /// Our topology.yaml is mounted, and no other.
    pub has_our_topology: bool,
    /// Every QOS, and whether it is relative.
    pub qos: Option<BTreeMap<String, bool>>,
}

#[derive(Clone, Debug, Default)]
pub struct PartitionHost {
    /// The partition features that it has been told to carry.
    pub assigned: NameSet,
    /// Its features in Slurm a moment ago.
    pub features: Option<NameSet>,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedSlurm {
    /// It takes changes to a partition over REST.
    pub updatable: bool,
    /// It knows `Topology=`.
    pub has_topologies: bool,
    /// It kills a running job that was submitted to several partitions when any of them goes, and
    /// shows only the one that the job runs in.
    pub kills_shared_jobs: bool,
    pub partitions: BTreeMap<String, ObservedPartition>,
}

/// A partition as Slurm shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObservedPartition {
    pub sets: NameSet,
    pub nodes: NameSet,
    pub state: PartitionState,
    /// Only those that this release of Slurm shows.
    pub settings: OptionMap,
}

/// Slurm's long lists, which are read only while a [`PartitionPlan`](super::PartitionPlan) asks for them.
#[derive(Clone, Debug, Default)]
pub struct NodesAndJobs {
    /// Read just now, after the partitions. Nothing is taken away on an older reading.
    pub fresh: bool,
    /// Each node's features.
    pub nodes: BTreeMap<String, NameSet>,
    pub jobs: Vec<PartitionJob>,
}

/// A job that has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionJob {
    pub id: u32,
    pub partitions: NameSet,
    /// The nodes that it runs on or asks for by name.
    pub nodes: NameSet,
    /// How many nodes it waits for; 0 once it runs.
    pub needs: usize,
    /// It asks for nodes by something other than their names, such as `feature{ib}`.
    pub may_name_any: bool,
}

impl PartitionJob {
    /// Those of `nodes` that it runs on or may have asked for.
    pub(super) fn named_among(&self, nodes: &NameSet) -> NameSet {
        if self.may_name_any { nodes.clone() } else { &self.nodes & nodes }
    }
}

impl PartitionInputs<'_> {
    pub(super) fn observed(&self, partition: &str) -> Option<&ObservedPartition> {
        self.slurm?.partitions.get(partition)
    }

    pub(super) fn fresh(&self) -> bool {
        self.details.is_some_and(|details| details.fresh)
    }

    pub(super) fn jobs<'a>(&'a self, partition: &'a str) -> impl Iterator<Item = &'a PartitionJob> {
        let jobs = self.details.into_iter().flat_map(|details| &details.jobs);
        jobs.filter(move |job| job.partitions.contains(partition))
    }

    pub(super) fn features(&self, node: &str) -> Option<&NameSet> {
        match self.details {
            Some(details) => details.nodes.get(node),
            None => self.hosts.get(node)?.features.as_ref(),
        }
    }

    /// The nodes whose features are known: all of Slurm's, or else the members.
    pub(super) fn nodes(&self) -> Vec<(&String, &NameSet)> {
        match self.details {
            Some(details) => details.nodes.iter().collect(),
            None => {
                self.hosts.iter().filter_map(|(name, host)| Some((name, host.features.as_ref()?))).collect()
            }
        }
    }

    /// Those of [`Self::nodes`] that carry any of `features`.
    pub(super) fn carrying(&self, features: &NameSet) -> NameSet {
        let nodes = self.nodes().into_iter().filter(|(_, carried)| !carried.is_disjoint(features));
        nodes.map(|(name, _)| name.clone()).collect()
    }
}
