//! Where each host is, from what it has seen and what was typed for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use sna_api::member::RecordPresence;
use sna_api::topology::{TopologyAssignment, TopologySpec, counts};
use sna_api::{HostPool, NodeSetMember};
use sna_plan::topology::{Layout, Leaf, LinkLayer, Name, Neighbors, Position, Wishes, group};
use sna_slurm::extra_conf::is_topology;

use super::nodes::Nodes;
use super::status::Obstacle;
use crate::context::Context;

pub struct Host {
    pub member: Arc<NodeSetMember>,
    /// Its pool has topology. If not, it only gives up its place.
    pub asked: bool,
    /// Its Node has not been read, and may override what it sees. It stays where it is.
    pub undecided: bool,
    /// What was typed for it and cannot be used.
    pub complaint: Option<String>,
    /// Its member or its NodeSet has a Topology, which it keeps without the pool's.
    pub is_typed: bool,
    typed: Option<String>,
    leaf: Option<Leaf>,
    block: Option<Name>,
}

pub fn sighting(member: &NodeSetMember) -> Option<&Neighbors> {
    member.status.as_ref()?.network.as_ref()
}

fn switches(spec: &TopologySpec, sighting: &Neighbors) -> BTreeSet<Name> {
    let counted = || sighting.neighbours.iter().filter(|neighbour| counts(&spec.interfaces, &neighbour.port));
    let has_infiniband = counted().any(|neighbour| neighbour.fabric == LinkLayer::InfiniBand);
    let fabric =
        spec.fabric.unwrap_or(if has_infiniband { LinkLayer::InfiniBand } else { LinkLayer::Ethernet });
    let chosen = counted().filter(|neighbour| neighbour.fabric == fabric);
    chosen.map(|neighbour| Name::from_outside(&neighbour.switch)).collect()
}

/// The pools' hosts by name. Slinky's operator sets the Topology of its pods.
pub fn of(context: &Context, pools: &[HostPool], nodes: &mut Nodes) -> Vec<Host> {
    let mut members = context.members.state();
    members.retain(|member| member.has_host() && member.pod().is_none());
    members.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let (mut hosts, mut seen) = (Vec::new(), Vec::new());
    for pool in pools {
        let (name, spec) = (pool.name_any(), pool.spec.topology.as_ref());
        let of_node_set = context.pool(&name).and_then(|link| link.bundle.node.topology.clone());
        for member in members.iter().filter(|member| *member.pool() == name) {
            let annotation = nodes.annotation(context, member);
            let typed = member.spec.topology.clone().or(annotation.clone().flatten()).or(of_node_set.clone());
            let typed = typed.filter(|_| spec.is_some());
            let complaint = typed.as_ref().filter(|typed| !is_topology(typed)).map(|_| {
                let name = member.name_any();
                format!("the topology annotation on the Node of {name} may hold only 256 letters, digits and . _ : , -")
            });
            let found = spec.zip(sighting(member)).filter(|_| typed.is_none() && annotation.is_some());
            seen.push(found.map(|(spec, sighting)| switches(spec, sighting)).unwrap_or_default());
            let clique = found.and_then(|(_, sighting)| sighting.clique.as_ref());
            hosts.push(Host {
                member: member.clone(),
                asked: spec.is_some(),
                undecided: annotation.is_none() && spec.is_some() || complaint.is_some(),
                typed: typed.filter(|_| complaint.is_none()),
                is_typed: member.spec.topology.is_some() || of_node_set.is_some(),
                complaint,
                leaf: None,
                block: clique.map(|clique| Name::from_outside(&format!("nvl-{clique}"))),
            });
        }
    }
    let leaves = group(&seen);
    hosts.iter_mut().zip(&seen).for_each(|(host, switches)| host.leaf = leaves.get(switches).cloned());
    hosts
}

pub fn wishes(hosts: &[Host]) -> Wishes<'_> {
    // All that is known of the records while Slurm cannot be read.
    let recorded =
        hosts.iter().filter_map(|host| host.member.mirror()).map(|mirror| mirror.topology.as_str());
    Wishes {
        records: recorded.collect(),
        typed: hosts.iter().filter_map(|host| host.typed.as_deref()).collect(),
        leaves: hosts.iter().filter_map(|host| host.leaf.as_ref()).collect(),
        blocks: hosts.iter().filter_map(|host| host.block.as_ref()).collect(),
        uplinks: None,
    }
}

impl Host {
    pub fn awaits_its_node(&self) -> bool {
        self.undecided && self.complaint.is_none()
    }

    /// Or is not meant to be.
    pub fn is_in_tree(&self) -> bool {
        let mirror = self.member.mirror().filter(|mirror| mirror.record != RecordPresence::Missing);
        !self.asked
            || self.typed.is_some()
            || mirror.is_none_or(|mirror| Position(&mirror.topology).leaf().is_some())
    }

    fn leaf_and_block(&self) -> (Option<Name>, Option<Name>) {
        match self.typed.as_deref().map(Position) {
            Some(typed) => (typed.leaf().and_then(Name::new), typed.block().and_then(Name::new)),
            None => (self.leaf.as_ref().map(|leaf| leaf.name.clone()), self.block.clone()),
        }
    }
}

pub fn largest_block(hosts: &[Host]) -> u32 {
    let mut sizes: BTreeMap<Name, u32> = BTreeMap::new();
    hosts
        .iter()
        .filter_map(|host| host.leaf_and_block().1)
        .for_each(|block| *sizes.entry(block).or_default() += 1);
    sizes.into_values().max().unwrap_or(1)
}

/// Each host's place. An obstacle leaves it its tiers, as features and labels.
pub fn places(
    hosts: &[Host],
    layout: &Layout,
    obstacle: Option<&Obstacle>,
) -> Vec<Option<TopologyAssignment>> {
    let tiers = layout.tiers();
    let place = |host: &Host| {
        let (leaf, block) = host.leaf_and_block();
        let leaf = leaf.and_then(|leaf| tiers.get_key_value(&leaf));
        let block = block.filter(|block| layout.has_block(block));
        let found =
            || Some(layout.position(leaf.map_or(&Name::unplaced(), |(leaf, _)| leaf), block.as_ref()));
        let has_topology =
            host.member.spec.topology_assignment().is_some_and(|place| !place.topology.is_empty());
        let topology = match obstacle {
            Some(Obstacle::TooOld(_)) => None,
            None => host.typed.clone().or_else(found),
            // Our file may still be the one in force, and its tree the default.
            Some(Obstacle::Rival { beside_ours: true, .. }) if has_topology => {
                host.typed.clone().or_else(found)
            }
            Some(_) => host.typed.clone(),
        };
        TopologyAssignment {
            tiers: leaf.iter().flat_map(|(_, tiers)| *tiers).map(|switch| switch.to_string()).collect(),
            topology: topology.unwrap_or_default(),
            block: block.map(|block| block.to_string()).unwrap_or_default(),
        }
    };
    hosts.iter().map(|host| host.asked.then(|| place(host))).collect()
}
