//! Which other machines a host has to reach, and what breaks where it cannot.
//!
//! Slurm sends a message for many nodes through a tree of slurmds, and `srun` connects to every node of
//! its job and is called back. On an overlay network, hosts have no route to pods.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use kube::api::{ApiResource, GroupVersionKind, ListParams, Object};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use sna_api::client::{KubeError, call};
use sna_api::request::{PathSurvey, PeerGroup, PeerKind, Relaying};
use sna_plan::one_line;

use crate::conf::Conf;
use crate::wire::Node;

const DEFAULT_TREE_WIDTH: usize = 16;
const SLURMCTLD_PORT: u16 = 6817;
const SLURMD_PORT: u16 = 6818;
/// So that one dead machine is not taken for a missing route.
const PEERS_PER_GROUP: usize = 3;
const MAX_GROUPS: usize = 32;
const APP_LABEL: &str = "app.kubernetes.io/name";
const WIDEN_TREE: &str = "set controller.extraConfMap.TreeWidth to 65533 in Slinky's values, as \
     `slurm-node-agent setup` does, and leave RouteTree out of TopologyParam";

/// A few responding nodes of each NodeSet, with the partitions that its nodes are in.
#[derive(Clone)]
pub struct NodeSample {
    node_count: usize,
    groups: Vec<(PeerGroup, BTreeSet<String>)>,
}

impl NodeSample {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>, set_names: &[String]) -> Self {
        let mut node_count = 0;
        let mut sets = BTreeMap::<_, (Vec<SocketAddr>, BTreeSet<String>)>::new();
        for node in nodes {
            node_count += 1;
            let record = node.record();
            let responds = record.slurmd_started.is_some() && !record.not_responding && !record.down;
            let address = node.address.parse::<IpAddr>().ok().filter(|address| !address.is_loopback());
            let Some(address) = address.filter(|_| responds) else { continue };
            let kind = if node.is_slinky_pod() { PeerKind::WorkerPods } else { PeerKind::Hosts };
            let set = node.features.iter().find(|feature| set_names.contains(feature));
            let (addresses, partitions) = sets.entry((kind, set.map_or("", String::as_str))).or_default();
            addresses.push(SocketAddr::new(address, node.port));
            partitions.extend(node.partitions.iter().cloned());
        }
        let groups = sets.into_iter().take(MAX_GROUPS);
        let groups =
            groups.map(|((kind, set), (addresses, partitions))| (group(kind, set, addresses), partitions));
        Self { node_count, groups: groups.collect() }
    }

    /// For a host in `partitions`. An external cluster has no `conf` to look at.
    pub fn survey(&self, conf: Option<&Conf>, partitions: &[String]) -> PathSurvey {
        let has_one_node_jobs = |name: &str| {
            conf.is_some_and(|conf| {
                conf.options("partitionname", "maxnodes").any(|found| found == (name, "1"))
            })
        };
        let groups = self.groups.iter().map(|(group, theirs)| {
            let shared = partitions.iter().find(|name| theirs.contains(*name) && !has_one_node_jobs(name));
            PeerGroup { shared_partition: shared.map(|name| one_line(name, 64)), ..group.clone() }
        });
        let relaying = conf.map_or(Relaying::Unknown, |conf| relaying(conf, self.node_count));
        PathSurvey { relaying, groups: groups.collect() }
    }
}

/// The addresses are spread over the group, since neighbours tend to fail together.
fn group(kind: PeerKind, name: &str, mut addresses: Vec<SocketAddr>) -> PeerGroup {
    addresses.sort();
    let spread = addresses.iter().step_by((addresses.len() / PEERS_PER_GROUP).max(1)).take(PEERS_PER_GROUP);
    let addresses = spread.map(ToString::to_string).collect();
    PeerGroup { kind, name: one_line(name, 64), addresses, shared_partition: None }
}

fn relaying(conf: &Conf, node_count: usize) -> Relaying {
    let width = conf.number("treewidth").filter(|width| *width > 0).unwrap_or(DEFAULT_TREE_WIDTH);
    let by_switch = conf.get("topologyparam").is_some_and(|list| list.to_lowercase().contains("routetree"));
    if by_switch || node_count >= width {
        Relaying::Now
    } else if conf.number::<usize>("maxnodecount").is_some_and(|most| most > width) {
        Relaying::WhenGrown
    } else {
        Relaying::Never
    }
}

/// The partitions that a new node of this NodeSet is in.
pub fn partitions_of(conf: &Conf, set_name: &str) -> Vec<String> {
    let holds =
        |nodes: &str| nodes.split(',').any(|item| item == set_name || item.eq_ignore_ascii_case("all"));
    let lines = conf.options("partitionname", "nodes").filter(|(_, nodes)| holds(nodes));
    lines.map(|(name, _)| name.to_owned()).collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodNetwork {
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodAddress {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
}

/// Slinky's running pods that are on the pod network, and not on their Node's.
pub struct NetworkedPods(Vec<(String, IpAddr)>);

impl NetworkedPods {
    /// `apps` are values of Slinky's name label, with commas between them.
    pub async fn read(client: &Client, apps: &str) -> Result<Self, KubeError> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
        let pods = Api::<Object<PodNetwork, PodAddress>>::default_namespaced_with(client.clone(), &kind);
        let pods =
            call(pods.list(&ListParams::default().labels(&format!("{APP_LABEL} in ({apps})")))).await?;
        let found = pods.iter().filter(|pod| !pod.spec.host_network).filter_map(|pod| {
            let status = pod.status.as_ref().filter(|status| status.phase == "Running")?;
            Some((pod.labels().get(APP_LABEL)?.clone(), status.pod_ip.parse().ok()?))
        });
        Ok(Self(found.collect()))
    }

    /// Those that are no Slurm nodes. sackd listens on slurmd's port.
    pub fn groups(&self) -> impl Iterator<Item = PeerGroup> {
        let kinds = [
            ("login", PeerKind::LoginPods, SLURMD_PORT),
            ("slurmctld", PeerKind::SlurmctldPods, SLURMCTLD_PORT),
        ];
        let groups = kinds.into_iter().map(|(wanted, kind, port)| {
            let pods = self.0.iter().filter(|(app, _)| app == wanted);
            group(kind, "", pods.map(|(_, address)| SocketAddr::new(*address, port)).collect())
        });
        groups.filter(|group| !group.addresses.is_empty())
    }

    pub fn contain(&self, group: &PeerGroup) -> bool {
        group.sockets().any(|peer| self.0.iter().any(|(_, address)| *address == peer.ip()))
    }
}

/// What follows from a path that does not work.
#[derive(Debug)]
pub struct PathFault {
    /// Jobs would be lost, and not only some use of `srun`.
    pub harms_jobs: bool,
    pub message: String,
    pub fix: String,
}

fn describe(group: &PeerGroup) -> String {
    let whom = match group.kind {
        PeerKind::WorkerPods => "the worker pods",
        PeerKind::LoginPods => "the login pods",
        PeerKind::SlurmctldPods => "slurmctld's pod",
        PeerKind::Hosts => "the other hosts",
    };
    let set = if group.name.is_empty() { String::new() } else { format!(" of the NodeSet {}", group.name) };
    let example = group.sockets().next().map(|peer| format!(" (such as {peer})")).unwrap_or_default();
    one_line(&format!("the host cannot reach {whom}{set}{example}"), 200)
}

/// The faults of a compute host that reaches no peer of these groups, the worst first.
pub fn node_faults(relaying: Relaying, unreached: &[PeerGroup]) -> Vec<PathFault> {
    let mut faults = Vec::new();
    for group in unreached {
        let mut add = |harms_jobs, effect: &str, fix: &str| {
            faults.push(PathFault {
                harms_jobs,
                message: format!("{}{effect}", describe(group)),
                fix: fix.to_owned(),
            });
        };
        let relays = ", and Slurm can relay its messages to them through the host, which would make them \"not responding\"";
        let spans = group.shared_partition.as_ref().map(|name| {
            format!(", which are in its partition {}, so a job that gets both fails", one_line(name, 64))
        });
        match group.kind {
            PeerKind::WorkerPods => {
                if relaying != Relaying::Never {
                    add(relaying != Relaying::Unknown, relays, WIDEN_TREE);
                }
                if let Some(spans) = spans {
                    let fix = "give hosts a NodeSet and partitions without pods, or set MaxNodes=1 in that \
                               partition, or run the worker pods with hostNetwork";
                    add(true, &spans, fix);
                }
            }
            // Slurm takes minutes to notice a dead host, so a single silent one proves little.
            PeerKind::Hosts => {
                let open = "check that they are up, and open slurmd's port between the hosts";
                if matches!(relaying, Relaying::Now | Relaying::Unknown) {
                    let is_certain = relaying == Relaying::Now && group.addresses.len() > 1;
                    add(is_certain, relays, &format!("{open}, or {WIDEN_TREE}"));
                } else if let Some(effect) =
                    spans.or((relaying != Relaying::Never).then(|| relays.to_owned()))
                {
                    add(false, &effect, open);
                }
            }
            PeerKind::LoginPods => add(false, ", so `srun` from there to the host hangs", SUBMIT_ELSEWHERE),
            PeerKind::SlurmctldPods => {}
        }
    }
    faults.sort_by_key(|fault| !fault.harms_jobs);
    faults
}

pub const SUBMIT_ELSEWHERE: &str = "run the login pods with hostNetwork, or use `srun` on a host that has \
     joined with `--role login`; `sbatch` works from anywhere";

/// The same for a login host, which relays nothing and runs no job.
pub fn login_faults(unreached: &[PeerGroup]) -> Vec<PathFault> {
    let fault = |group: &PeerGroup| {
        let fix = match group.kind {
            PeerKind::WorkerPods => "use `sbatch` for them, or `srun` in a login pod",
            PeerKind::Hosts => "check that they are up, and open slurmd's port to the login host",
            PeerKind::LoginPods | PeerKind::SlurmctldPods => return None,
        };
        let message = format!("{}, so `srun` to them fails", describe(group));
        Some(PathFault { harms_jobs: false, message, fix: fix.to_owned() })
    };
    unreached.iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STOCK: &str = "MaxNodeCount=1024\nPartitionName=cpu Nodes=cpu\nPartitionName=gpu Nodes=gpu\n";

    /// Of a new host of the NodeSet `cpu` that reaches none of `count` nodes of the NodeSet `gpu`.
    fn faults(conf: &str, count: usize, are_pods: bool, state: &str) -> Vec<PathFault> {
        let node = |number| {
            let node = json!({"name": format!("gpu-{number}"), "state": ["IDLE", state], "features": ["x", "gpu"],
                "address": format!("10.244.0.{number}"), "port": 6818, "partitions": ["gpu", "all"],
                "comment": if are_pods { r#"{"podName":"p"}"# } else { "" },
                "slurmd_start_time": {"set": true, "number": 1}});
            serde_json::from_value(node).unwrap()
        };
        let (nodes, conf): (Vec<Node>, _) = ((1..=count).map(node).collect(), Conf::parse(conf));
        let sample = NodeSample::of(&nodes, &["cpu".to_owned(), "gpu".to_owned()]);
        let survey = sample.survey(Some(&conf), &partitions_of(&conf, "cpu"));
        assert!(survey.groups.iter().all(|group| group.addresses.len() == count.min(PEERS_PER_GROUP)));
        node_faults(survey.relaying, &survey.groups)
    }

    fn harms(extra: &str, count: usize, are_pods: bool) -> Vec<bool> {
        let faults = faults(&format!("{STOCK}{extra}"), count, are_pods, "DYNAMIC_NORM");
        faults.iter().map(|fault| fault.harms_jobs).collect()
    }

    #[test]
    fn pods_out_of_reach_need_a_tree_as_wide_as_the_cluster_can_grow() {
        assert_eq!(harms("", 1, true), [true]);
        assert_eq!(harms("TreeWidth=64", 40, true), [true]);
        assert_eq!(harms("TreeWidth=65533\nTopologyParam=RouteTree", 2, true), [true]);
        assert!(harms("TreeWidth=1024", 40, true).is_empty());
    }

    #[test]
    fn a_job_must_not_be_able_to_get_both_the_host_and_such_a_pod() {
        assert_eq!(harms("TreeWidth=65533\nPartitionName=all Nodes=ALL", 2, true), [true]);
        assert!(harms("TreeWidth=65533\nPartitionName=all Nodes=cpu,gpu MaxNodes=1", 2, true).is_empty());
    }

    #[test]
    fn silent_hosts_stop_a_join_only_where_slurm_relays_already() {
        assert_eq!(harms("", 15, false), [false]);
        assert_eq!(harms("", 16, false), [true]);
        assert_eq!(harms("TreeWidth=1", 1, false), [false]);
        assert!(faults(STOCK, 20, true, "NOT_RESPONDING").is_empty());
    }
}
