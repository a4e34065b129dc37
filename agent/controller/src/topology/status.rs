//! Says how far a pool's topology is in force, and what mends the first thing that is not.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use sna_api::HostPool;
use sna_api::client::call_opt;
use sna_api::member::RecordPresence;
use sna_api::topology::TopologyStatus;
use sna_plan::one_line;
use sna_plan::topology::{FIRST_WITH_TOPOLOGY_FILE, FLAT, Position};
use sna_slurm::hostlist;

use super::files::Files;
use super::hosts::{Host, sighting};
use crate::context::{Census, Context};

/// What keeps a cluster's hosts from setting their Topology.
pub enum Obstacle {
    Unread,
    TooOld(String),
    Rival { other: String, beside_ours: bool },
    NotReferenced,
    Record(String),
}

#[derive(Default)]
pub struct Findings {
    pub obstacle: Option<Obstacle>,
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

pub fn nodes_outside(census: &Census) -> usize {
    let outside = census.topologies.iter().filter(|(topology, _)| Position(topology).leaf().is_none());
    outside.map(|(_, nodes)| nodes).sum()
}

fn names(hosts: &[&Host]) -> String {
    let names = hosts.iter().filter_map(|host| host.member.metadata.name.as_deref());
    one_line(&hostlist::compress(names), 120)
}

impl Obstacle {
    fn explain(&self, files: &Files) -> (&'static str, String) {
        let (controller, name) = (&files.controller, files.name());
        match self {
            Self::Unread => ("SlurmUnreachable", "Slurm cannot be read, so nothing is changed.".to_owned()),
            Self::TooOld(release) => (
                "SlurmTooOld",
                format!(
                    "Slurm {release} is too old for topology.yaml and a node's Topology, which need \
                     {FIRST_WITH_TOPOLOGY_FILE}. The tiers work as features and labels."
                ),
            ),
            Self::Rival { other, .. } => (
                "OtherTopologyFile",
                format!(
                    "The Controller {controller} has a topology file in the ConfigMap {other}. Replace it with the \
                     ConfigMap {name} in one edit. Until then the tiers are only features and labels."
                ),
            ),
            Self::NotReferenced => (
                "NotReferenced",
                format!(
                    "Add the ConfigMap {name} to spec.configFileRefs of the Controller {controller}. Until then the \
                     tiers are only features and labels."
                ),
            ),
            Self::Record(cause) => ("UnusableRecord", format!("Nothing is changed while {cause}.")),
        }
    }
}

/// `None` once a pool without topology has no host with a place.
pub fn of(
    context: &Context,
    pool: &HostPool,
    files: &Files,
    findings: &Findings,
    hosts: &[Host],
) -> Option<TopologyStatus> {
    let name = pool.name_any();
    let set_names = context.pool(&name).map(|link| link.bundle.set_names.clone()).unwrap_or_default();
    let hosts = || hosts.iter().filter(|host| *host.member.pool() == name);
    let is_placed =
        |host: &&Host| host.member.spec.topology_assignment().is_some_and(|place| !place.tiers.is_empty());
    let is_pending = |host: &&Host| {
        let mirror = host.member.mirror().filter(|mirror| mirror.record == RecordPresence::Found);
        match (host.member.spec.topology_assignment(), mirror) {
            (Some(_), _) if !host.asked => true,
            (Some(place), Some(mirror)) => {
                !place.topology.is_empty() && mirror.topology != place.topology
                    || !place.features(&set_names).iter().all(|feature| mirror.features.contains(feature))
            }
            (None, Some(mirror)) if !host.asked => {
                !host.is_typed && Position(&mirror.topology).leaf().is_some()
            }
            _ => host.asked,
        }
    };
    let (placed, unplaced): (Vec<_>, Vec<_>) = hosts().filter(|host| host.asked).partition(is_placed);
    let pending: Vec<_> = hosts().filter(is_pending).collect();

    let (reason, message) = if pool.spec.topology.is_none() {
        let users = match &pending[..] {
            [] if findings.file_is_needed => {
                "Slurm cannot be read, or any node or partition has a Topology".to_owned()
            }
            [] => return None,
            pending => format!("these have a Topology: {}", names(pending)),
        };
        let message = format!("Keep {} in configFileRefs while {users}.", files.name());
        ("Withdrawing", message)
    } else if let Some(cause) = &findings.invalid {
        (
            "InvalidConfig",
            format!(
                "Mend spec.topology.switches in this cluster's pools: {cause}. The tiers stay as they were."
            ),
        )
    } else if let Some(cause) = hosts().find_map(|host| host.complaint.as_ref()).or(findings.refused.first())
    {
        ("InvalidConfig", format!("Not applied: {cause}."))
    } else if let Some(obstacle) = &findings.obstacle {
        obstacle.explain(files)
    } else if !files.reconfigures_in_place {
        let message = "Set controller.inplaceReconfigure to true in Slinky's values. Without it, slurmctld loads a \
                       changed topology.yaml only when it restarts.";
        ("NoInplaceReconfigure", message.to_owned())
    } else if let Some(failure) = &findings.failure {
        ("NotWritten", format!("The ConfigMap, a member or a Node could not be written: {failure}"))
    } else if let Some(host) = hosts().find(|host| host.undecided) {
        (
            "NodesUnread",
            format!(
                "The Node of {} has not been read. {}",
                host.member.name_any(),
                crate::cordons::NO_RIGHTS
            ),
        )
    } else if !pending.is_empty() {
        let message = format!(
            "Slurm does not show the place of {} yet. A host moves once its jobs have ended and slurmctld has \
             loaded topology.yaml; its ConfigApplied condition says if Slurm refuses.",
            names(&pending)
        );
        ("HostsPending", message)
    } else if findings.outside > 0 && !files.named.contains(FLAT) {
        let message = format!(
            "The tree is the cluster's default, and nodes outside it get no multi-node jobs; Slurm has {}. Give their \
             partitions Topology=flat, or place them too.",
            findings.outside
        );
        ("NodesOutsideTree", message)
    } else if let Some(first) = unplaced.first() {
        let cause = match sighting(&first.member) {
            Some(sighting) => sighting
                .problem
                .as_deref()
                .unwrap_or("turn on LLDP on its switch, and check spec.topology.interfaces"),
            None => "its agent has not looked yet, or is too old to",
        };
        (
            "HostsUnplaced",
            format!("No switch is known for {}. On {}: {cause}.", names(&unplaced), first.member.name_any()),
        )
    } else if findings.labels_denied {
        let message = "The controller may not patch Nodes, so they lack the tiers' labels. Set this pool's topology \
                       in the chart's pools, or give it that right.";
        ("NodesUnlabelled", message.to_owned())
    } else if !findings.is_used {
        let message = "Every host is placed, and no partition uses the tree. Add Topology=tree to a partition's \
                       config in Slinky's values, or set a Partition's options.topology, or spec.topology.clusterDefault.";
        ("TreeUnused", message.to_owned())
    } else {
        let blind = hosts().find_map(|host| {
            let problem = sighting(&host.member)?.problem.as_ref()?;
            Some(format!(" A recabling of {} may go unseen: {problem}.", host.member.name_any()))
        });
        ("InForce", format!("Slurm has every host in its place.{}", blind.unwrap_or_default()))
    };
    let count = |hosts: &[&Host]| u32::try_from(hosts.len()).unwrap_or(u32::MAX);
    Some(TopologyStatus {
        ready: reason == "InForce",
        reason: reason.to_owned(),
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
    let name = pool.name_any();
    let written = &mut pool.status.get_or_insert_default().topology;
    if *written != status {
        let patch = Patch::Merge(json!({"status": {"topology": status}}));
        call_opt(context.api::<HostPool>().patch_status(&name, &PatchParams::default(), &patch)).await?;
        *written = status;
    }
    Ok(())
}
