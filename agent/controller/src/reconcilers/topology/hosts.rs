//! Where each host is, from what it has seen and any Topology that an administrator set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use sna_api::member::RecordPresence;
use sna_api::topology::{TopologyAssignment, TopologySpec, counts};
use sna_api::{HostPool, NodeSetMember};
use sna_plan::topology::{
    DesiredTopology, Leaf, LinkLayer, Neighbors, Position, SwitchLayout, SwitchName, group,
};
use sna_slurm::extra_conf::is_topology;

use super::nodes::NodeCache;
use crate::shared::context::Context;

/// What keeps a cluster's hosts from setting their Topology.
pub enum TopologyBlocker {
    Unread,
    TooOld(String),
    OtherFile { other: String, beside_ours: bool },
    NotReferenced,
    Record(String),
}

pub struct TopologyHost {
    pub member: Arc<NodeSetMember>,
    /// Its pool has topology. If not, it only gives up its place.
    pub enabled: bool,
    /// Its Node has not been read, and may override what it sees. It stays where it is.
    pub undecided: bool,
    /// Why its Node's topology annotation cannot be used.
    pub invalid_annotation: Option<String>,
    /// Its member or its NodeSet has a Topology, which it keeps without the pool's.
    pub has_manual_topology: bool,
    manual: Option<String>,
    leaf: Option<Leaf>,
    block: Option<SwitchName>,
}

pub fn neighbors(member: &NodeSetMember) -> Option<&Neighbors> {
    member.status.as_ref()?.network.as_ref()
}

fn switches(spec: &TopologySpec, neighbors: &Neighbors) -> BTreeSet<SwitchName> {
    let counted =
        || neighbors.neighbours.iter().filter(|neighbour| counts(&spec.interfaces, &neighbour.port));
    let has_infiniband = counted().any(|neighbour| neighbour.fabric == LinkLayer::InfiniBand);
    let fabric =
        spec.fabric.unwrap_or(if has_infiniband { LinkLayer::InfiniBand } else { LinkLayer::Ethernet });
    let chosen = counted().filter(|neighbour| neighbour.fabric == fabric);
    chosen.map(|neighbour| SwitchName::from_outside(&neighbour.switch)).collect()
}

/// The pools' hosts by name. Slinky's operator sets the Topology of its pods.
pub fn of(context: &Context, pools: &[HostPool], nodes: &mut NodeCache) -> Vec<TopologyHost> {
    let mut members = context.members.state();
    members.retain(|member| member.has_host() && member.pod().is_none() && !member.is_login());
    members.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let (mut hosts, mut seen) = (Vec::new(), Vec::new());
    for pool in pools {
        let (name, spec) = (pool.name_any(), pool.spec.topology.as_ref());
        let of_node_set = context.pool(&name).and_then(|connection| connection.bundle.node.topology.clone());
        for member in members.iter().filter(|member| *member.pool() == name) {
            let annotation = nodes.annotation(context, member);
            let manual =
                member.spec.topology.clone().or(annotation.clone().flatten()).or(of_node_set.clone());
            let manual = manual.filter(|_| spec.is_some());
            let invalid_annotation = manual.as_ref().filter(|manual| !is_topology(manual)).map(|_| {
                let name = member.name_any();
                format!(
                    "the topology annotation on the Node of {name} may hold only 256 letters, digits and . \
                     _ : , -"
                )
            });
            let found = spec.zip(neighbors(member)).filter(|_| manual.is_none() && annotation.is_some());
            seen.push(found.map(|(spec, neighbors)| switches(spec, neighbors)).unwrap_or_default());
            let clique = found.and_then(|(_, neighbors)| neighbors.clique.as_ref());
            hosts.push(TopologyHost {
                member: member.clone(),
                enabled: spec.is_some(),
                undecided: annotation.is_none() && spec.is_some() || invalid_annotation.is_some(),
                manual: manual.filter(|_| invalid_annotation.is_none()),
                has_manual_topology: member.spec.topology.is_some() || of_node_set.is_some(),
                invalid_annotation,
                leaf: None,
                block: clique.map(|clique| SwitchName::from_outside(&format!("nvl-{clique}"))),
            });
        }
    }
    let leaves = group(&seen);
    hosts.iter_mut().zip(&seen).for_each(|(host, switches)| host.leaf = leaves.get(switches).cloned());
    hosts
}

pub fn desired(hosts: &[TopologyHost]) -> DesiredTopology<'_> {
    // All that is known of the records while Slurm cannot be read.
    let recorded =
        hosts.iter().filter_map(|host| host.member.mirror()).map(|mirror| mirror.topology.as_str());
    DesiredTopology {
        records: recorded.collect(),
        manual: hosts.iter().filter_map(|host| host.manual.as_deref()).collect(),
        leaves: hosts.iter().filter_map(|host| host.leaf.as_ref()).collect(),
        blocks: hosts.iter().filter_map(|host| host.block.as_ref()).collect(),
        uplinks: None,
    }
}

impl TopologyHost {
    pub fn awaits_its_node(&self) -> bool {
        self.undecided && self.invalid_annotation.is_none()
    }

    /// As far as is known while Slurm cannot be read.
    pub fn has_topology_in_slurm(&self) -> bool {
        self.member.mirror().is_some_and(|mirror| !mirror.topology.is_empty())
            || self
                .member
                .spec
                .topology_assignment()
                .is_some_and(|assignment| !assignment.topology.is_empty())
    }

    /// Or is not meant to be.
    pub fn is_in_tree(&self) -> bool {
        let mirror = self.member.mirror().filter(|mirror| mirror.record != RecordPresence::Missing);
        !self.enabled
            || self.manual.is_some()
            || mirror.is_none_or(|mirror| Position(&mirror.topology).leaf().is_some())
    }

    fn leaf_and_block(&self) -> (Option<SwitchName>, Option<SwitchName>) {
        match self.manual.as_deref().map(Position) {
            Some(manual) => {
                (manual.leaf().and_then(SwitchName::new), manual.block().and_then(SwitchName::new))
            }
            None => (self.leaf.as_ref().map(|leaf| leaf.name.clone()), self.block.clone()),
        }
    }
}

pub fn largest_block(hosts: &[TopologyHost]) -> u32 {
    let mut sizes: BTreeMap<SwitchName, u32> = BTreeMap::new();
    for block in hosts.iter().filter_map(|host| host.leaf_and_block().1) {
        *sizes.entry(block).or_default() += 1;
    }
    sizes.into_values().max().unwrap_or(1)
}

/// Each host's place. An obstacle leaves it its tiers, as features and labels.
pub fn assignments(
    hosts: &[TopologyHost],
    layout: &SwitchLayout,
    blocker: Option<&TopologyBlocker>,
) -> Vec<Option<TopologyAssignment>> {
    let tiers = layout.tiers();
    let assignment = |host: &TopologyHost| {
        let (leaf, block) = host.leaf_and_block();
        let leaf = leaf.and_then(|leaf| tiers.get_key_value(&leaf));
        let block = block.filter(|block| layout.has_block(block));
        let found =
            || Some(layout.position(leaf.map_or(&SwitchName::unplaced(), |(leaf, _)| leaf), block.as_ref()));
        let has_topology =
            host.member.spec.topology_assignment().is_some_and(|assignment| !assignment.topology.is_empty());
        let topology = match blocker {
            Some(TopologyBlocker::TooOld(_)) => None,
            None => host.manual.clone().or_else(found),
            // Our file may still be the one in force, and its tree the default.
            Some(TopologyBlocker::OtherFile { beside_ours: true, .. }) if has_topology => {
                host.manual.clone().or_else(found)
            }
            Some(_) => host.manual.clone(),
        };
        TopologyAssignment {
            tiers: leaf.iter().flat_map(|(_, tiers)| *tiers).map(|switch| switch.to_string()).collect(),
            topology: topology.unwrap_or_default(),
            block: block.map(|block| block.to_string()).unwrap_or_default(),
        }
    };
    hosts.iter().map(|host| host.enabled.then(|| assignment(host))).collect()
}
