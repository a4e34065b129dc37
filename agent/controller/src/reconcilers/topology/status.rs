//! Says how far a pool's topology is in force, and what fixes the first thing that is not.

use kube::ResourceExt;
use serde_json::json;
use sna_api::HostPool;
use sna_api::member::RecordPresence;
use sna_api::topology::TopologyStatus;
use sna_plan::one_line;
use sna_plan::topology::{FIRST_WITH_TOPOLOGY_FILE, FLAT, Neighbors, Position};
use sna_slurm::hostlist;

use self::TopologyReason::*;
use super::files::TopologyFiles;
use super::hosts::{TopologyBlocker, TopologyHost, neighbors};
use crate::shared::context::{ClusterSummary, Context};
use crate::shared::nodes::NO_RIGHTS;

/// The values of `status.topology.reason`. Each is written as it is spelt here.
#[derive(Debug, PartialEq)]
enum TopologyReason {
    HostsPending,
    HostsUnplaced,
    InForce,
    InvalidConfig,
    NoInplaceReconfigure,
    NodesOutsideTree,
    NodesUnlabelled,
    NodesUnread,
    NotReferenced,
    NotWritten,
    OtherTopologyFile,
    SlurmTooOld,
    SlurmUnreachable,
    TreeUnused,
    UnusableRecord,
    Withdrawing,
}

#[derive(Default)]
pub struct TopologyReport {
    pub blocker: Option<TopologyBlocker>,
    /// What is wrong in the pools' `switches`.
    pub invalid: Option<String>,
    pub refused: Vec<String>,
    /// Why the ConfigMap, a member or a Node could not be written.
    pub failure: Option<String>,
    /// Some partition schedules by our topologies.
    pub is_used: bool,
    /// Nodes that are not in the tree, while that is the default.
    pub outside: usize,
    pub labels_denied: bool,
    /// No pool asks for topology any more, yet slurmctld may not start without the file.
    pub file_is_needed: bool,
}

pub fn nodes_outside(summary: &ClusterSummary) -> usize {
    let outside = summary.topologies.iter().filter(|(topology, _)| Position(topology).leaf().is_none());
    outside.map(|(_, nodes)| nodes).sum()
}

fn names(hosts: &[&TopologyHost]) -> String {
    let names = hosts.iter().filter_map(|host| host.member.metadata.name.as_deref());
    one_line(&hostlist::compress(names), 120)
}

impl TopologyBlocker {
    fn explain(&self, files: &TopologyFiles) -> (TopologyReason, String) {
        let controller = &files.controller;
        match self {
            Self::Unread => (
                SlurmUnreachable,
                "Slurm cannot be read, so the topology is left as it is. See the pool's RestApiReachable \
                 condition."
                    .to_owned(),
            ),
            Self::TooOld(release) => (
                SlurmTooOld,
                format!(
                    "Slurm {release} is too old for topology.yaml and a node's Topology, which need \
                     {FIRST_WITH_TOPOLOGY_FILE}. The switch tiers are available only as node features and \
                     labels."
                ),
            ),
            Self::OtherFile { other, .. } => (
                OtherTopologyFile,
                format!(
                    "The Controller {controller} already has a topology file, in the ConfigMap {other}. \
                     Remove it from configFiles in Slinky's values, and the controller puts its own in its \
                     place. Until then, the switch tiers are available only as node features and labels."
                ),
            ),
            Self::NotReferenced => (
                NotReferenced,
                format!(
                    "slurmctld does not mount the ConfigMap {}, to which the controller adds topology.yaml. \
                     Slinky's chart makes it once configFiles in its values is not empty, and \
                     `slurm-node-agent setup` prints such values. Until then, the switch tiers are available \
                     only as node features and labels.",
                    files.name()
                ),
            ),
            Self::Record(cause) => {
                (UnusableRecord, format!("The topology is left as it is, because {cause}."))
            }
        }
    }
}

/// `None` once a pool without topology has no host with a place.
pub fn of(
    context: &Context,
    pool: &HostPool,
    files: &TopologyFiles,
    report: &TopologyReport,
    hosts: &[TopologyHost],
) -> Option<TopologyStatus> {
    let name = pool.name_any();
    let set_names =
        context.pool(&name).map(|connection| connection.bundle.set_names.clone()).unwrap_or_default();
    let hosts = || hosts.iter().filter(|host| *host.member.pool() == name);
    let is_placed = |host: &&TopologyHost| {
        host.member.spec.topology_assignment().is_some_and(|assignment| !assignment.tiers.is_empty())
    };
    let is_pending = |host: &&TopologyHost| {
        let mirror = host.member.mirror().filter(|mirror| mirror.record == RecordPresence::Found);
        match (host.member.spec.topology_assignment(), mirror) {
            (Some(_), _) if !host.enabled => true,
            (Some(assignment), Some(mirror)) => {
                let features = assignment.features(&set_names);
                !assignment.topology.is_empty() && mirror.topology != assignment.topology
                    || !features.iter().all(|feature| mirror.features.contains(feature))
            }
            (None, Some(mirror)) if !host.enabled => {
                !host.has_manual_topology && Position(&mirror.topology).leaf().is_some()
            }
            _ => host.enabled,
        }
    };
    let (placed, unplaced): (Vec<_>, Vec<_>) = hosts().filter(|host| host.enabled).partition(is_placed);
    let pending: Vec<_> = hosts().filter(is_pending).collect();

    let (reason, message) = if pool.spec.topology.is_none() {
        let users = match &pending[..] {
            [] if report.file_is_needed => {
                "Slurm cannot be read, or any node or partition has a Topology".to_owned()
            }
            [] => return None,
            pending => format!("these nodes have a Topology: {}", names(pending)),
        };
        let message = format!(
            "Topology is turned off for this pool. Keep topology.yaml in the ConfigMap {} while {users}.",
            files.name()
        );
        (Withdrawing, message)
    } else if let Some(cause) = &report.invalid {
        let message = format!(
            "spec.topology.switches is not valid in a pool of this cluster: {cause}. The switch tiers \
             stay as they were until you correct it."
        );
        (InvalidConfig, message)
    } else if let Some(cause) =
        hosts().find_map(|host| host.invalid_annotation.as_ref()).or(report.refused.first())
    {
        (InvalidConfig, format!("Part of the topology was not applied: {cause}."))
    } else if let Some(blocker) = &report.blocker {
        blocker.explain(files)
    } else if !files.reconfigures_in_place {
        let message = "Set controller.inplaceReconfigure to true in Slinky's values. Without it, slurmctld \
             loads a changed topology.yaml only when it restarts.";
        (NoInplaceReconfigure, message.to_owned())
    } else if let Some(failure) = &report.failure {
        (NotWritten, format!("The ConfigMap, a member or a Node could not be written: {failure}"))
    } else if let Some(host) = hosts().find(|host| host.undecided) {
        (NodesUnread, format!("The Node of {} has not been read. {NO_RIGHTS}", host.member.name_any()))
    } else if !pending.is_empty() {
        let message = format!(
            "Slurm does not show the new place of {} yet. A host moves once its jobs have ended and \
             slurmctld has loaded topology.yaml. If Slurm refuses the move, the member's ConfigApplied \
             condition says why.",
            names(&pending)
        );
        (HostsPending, message)
    } else if report.outside > 0 && !files.named.contains(FLAT) {
        let message = format!(
            "The tree is the cluster's default topology, but {} of Slurm's nodes are not in it and get no \
             multi-node jobs. Set Topology=flat on their partitions, or add those nodes to the tree.",
            report.outside
        );
        (NodesOutsideTree, message)
    } else if let Some(first) = unplaced.first() {
        let cause = match neighbors(&first.member) {
            Some(Neighbors { problem: Some(problem), .. }) => problem,
            Some(_) => "turn on LLDP on its switch, and check spec.topology.interfaces",
            None => "its agent has not looked for switches yet",
        };
        let (all, first) = (names(&unplaced), first.member.name_any());
        (HostsUnplaced, format!("No switch is known for {all}. On {first}: {cause}."))
    } else if report.labels_denied {
        let message = "The controller is not allowed to patch Nodes, so they have no tier labels. Set \
             topology for this pool in the chart's values, or give the controller the right to patch nodes.";
        (NodesUnlabelled, message.to_owned())
    } else if !report.is_used {
        let message = "Every host is in the tree, but no partition uses it. Add Topology=tree to a \
             partition's config in Slinky's values, set spec.options.topology in a Partition, or set this \
             pool's spec.topology.clusterDefault.";
        (TreeUnused, message.to_owned())
    } else {
        let unobserved = hosts().find_map(|host| {
            let problem = neighbors(&host.member)?.problem.as_ref()?;
            Some(format!(" If {} is recabled, that may not be noticed: {problem}.", host.member.name_any()))
        });
        (InForce, format!("Slurm has the right topology for every host.{}", unobserved.unwrap_or_default()))
    };
    let count = |hosts: &[&TopologyHost]| u32::try_from(hosts.len()).unwrap_or(u32::MAX);
    Some(TopologyStatus {
        ready: reason == InForce,
        reason: format!("{reason:?}"),
        message: one_line(&message, 700),
        config_map: files.name().to_owned(),
        placed_hosts: count(&placed),
        unplaced_hosts: count(&unplaced),
        pending_hosts: count(&pending),
    })
}

pub async fn write(
    context: &Context,
    pool: &mut HostPool,
    status: Option<TopologyStatus>,
) -> anyhow::Result<()> {
    if pool.status.get_or_insert_default().topology != status {
        context.patch_status(pool, json!({"status": {"topology": status}})).await?;
        pool.status.get_or_insert_default().topology = status;
    }
    Ok(())
}
