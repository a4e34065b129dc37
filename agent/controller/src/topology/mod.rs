//! Merges what hosts see into tiers, keeps each cluster's topology.yaml, and tells each host its place.
//!
//! With no pool that asks for topology, this reads only the list of HostPools and writes nothing.

mod files;
mod hosts;
mod nodes;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use sna_api::client::{KubeError, call_opt};
use sna_api::topology::TopologyAssignment;
use sna_api::{HostPool, NodeSetMember};
use sna_plan::topology::{FIRST_WITH_TOPOLOGY_FILE, Layout, MAX_SWITCHES, Uplinks};
use sna_slurm::hostlist;
use sna_slurm::version::Release;
use tokio::time::{Instant, sleep};

use self::files::Files;
use self::hosts::Host;
use self::nodes::Nodes;
use self::status::{Findings, Obstacle};
use crate::context::{Census, Context, PARALLEL_WRITES};
use crate::election::Scope;

/// A pass that finds nothing amiss reads only memory, and its planning takes at most this share of the time.
const DUTY: u32 = 100;
const INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// Eight rails to each leaf that the file has room for.
const MAX_LINKS: usize = 8 * MAX_SWITCHES;

/// How many nodes have each Topology.
pub fn count(nodes: &[sna_slurm::Node]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    nodes.iter().for_each(|node| *counts.entry(node.topology.clone().unwrap_or_default()).or_default() += 1);
    counts
}

/// The pools of one Slinky Controller that have topology or are giving it up.
struct Cluster {
    scope: Scope,
    pools: Vec<HostPool>,
    files: Files,
}

pub async fn run(context: &Context) {
    let _ = context.members.wait_until_ready().await;
    // It is sent after every change to a HostPool, a ConfigMap, one of Slinky's objects or what is led.
    let mut reconciled = context.host_pools.subscribe();
    reconciled.mark_changed();
    let mut nodes = Nodes::default();
    while reconciled.changed().await.is_ok() {
        let outcome = async {
            let led = context.led();
            let mut clusters = read(context).await?;
            clusters.retain(|cluster| led.term(&cluster.scope).is_some());
            while !clusters.is_empty() && !reconciled.has_changed()? {
                let (mut thought, mut outcome) = (Duration::ZERO, Ok(()));
                for cluster in &mut clusters {
                    let scope = cluster.scope.clone();
                    let passed = led.run(&scope, cluster.pass(context, &mut nodes, &mut thought)).await;
                    outcome = passed.unwrap_or(Ok(())).and(outcome);
                }
                outcome?;
                sleep(INTERVAL.max(thought * DUTY)).await;
            }
            anyhow::Ok(())
        };
        if let Err(error) = outcome.await {
            tracing::warn!(error = format!("{error:#}"), "the topology was not reconciled");
            sleep(RETRY).await;
            reconciled.mark_changed();
        }
    }
}

async fn read(context: &Context) -> anyhow::Result<Vec<Cluster>> {
    let listed = call_opt(context.api::<HostPool>().list(&ListParams::default())).await?;
    let mut by_controller: BTreeMap<String, Vec<HostPool>> = BTreeMap::new();
    let members = context.members.state();
    let with_places: BTreeSet<&String> = members
        .iter()
        .filter(|member| member.spec.topology_assignment().is_some())
        .map(|member| member.pool())
        .collect();
    for pool in listed.into_iter().flatten() {
        let name = pool.name_any();
        let involved = pool.spec.topology.is_some()
            || pool.status.as_ref().is_some_and(|status| status.topology.is_some())
            || with_places.contains(&name);
        if let Some(link) = context.pool(&name).filter(|_| involved) {
            by_controller.entry(link.bundle.controller.clone()).or_default().push(pool);
        }
    }
    let mut clusters = Vec::new();
    if !by_controller.is_empty() {
        for controller in crate::slinky::Release::read(&context.client).await?.controllers {
            if let Some(pools) = by_controller.remove(&controller.name_any()) {
                clusters.push(Cluster {
                    scope: Scope::Cluster(controller.name_any()),
                    pools,
                    files: Files::read(context, &controller).await?,
                });
            }
        }
    }
    Ok(clusters)
}

impl Cluster {
    async fn pass(
        &mut self,
        context: &Context,
        nodes: &mut Nodes,
        thought: &mut Duration,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let hosts = hosts::of(context, &self.pools, nodes);
        let census = self.census(context);
        let mut findings = Findings { obstacle: self.obstacle(census.as_ref()), ..Findings::default() };
        let mut wishes = hosts::wishes(&hosts);
        wishes.uplinks = self.uplinks().map_err(|cause| findings.invalid = Some(cause)).ok();
        wishes.records.extend(self.files.named.iter().map(String::as_str));
        wishes.records.extend(census.iter().flat_map(|census| census.topologies.keys()).map(String::as_str));
        let next = self.files.layout().next(&wishes);
        *thought += started.elapsed();

        // Slurm's records decide what the file must keep. But its pod cannot start without the ConfigMap.
        let informed = census.is_some() && !hosts.iter().any(Host::awaits_its_node);
        let may_write = informed || self.files.is_missed();
        match next {
            Ok((mut layout, refused)) if may_write => {
                // Before any host is told of a name in it.
                findings.failure = self
                    .write_file(context, &mut layout, &hosts)
                    .await
                    .err()
                    .map(|error| format!("{error:#}"));
                findings.refused = refused;
                findings.is_used = layout.tree_is_default || self.files.names_the_tree();
                findings.outside =
                    census.as_ref().filter(|_| layout.tree_is_default).map_or(0, status::nodes_outside);
                if informed && findings.failure.is_none() {
                    let places = hosts::places(&hosts, &layout, findings.obstacle.as_ref());
                    findings.failure =
                        tell(context, nodes, &hosts, &places).await.err().map(|error| error.to_string());
                }
            }
            Ok(_) => {}
            Err(cause) => findings.obstacle = Some(Obstacle::Record(cause)),
        }
        findings.labels_denied = nodes.labels_denied();
        findings.file_is_needed = self.files.referenced
            && self.pools.iter().all(|pool| pool.spec.topology.is_none())
            && (!self.files.named.is_empty()
                || census.is_none_or(|census| census.topologies.keys().any(|topology| !topology.is_empty())));
        for pool in &mut self.pools {
            let status = status::of(context, pool, &self.files, &findings, &hosts);
            status::write(context, pool, status).await?;
        }
        findings.failure.map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))
    }

    async fn write_file(
        &mut self,
        context: &Context,
        layout: &mut Layout,
        hosts: &[Host],
    ) -> anyhow::Result<()> {
        let specs = || self.pools.iter().filter_map(|pool| pool.spec.topology.as_ref());
        // Hosts would miss jobs between that change and their first Topology.
        layout.tree_is_default = specs().any(|spec| spec.cluster_default)
            && (layout.tree_is_default || hosts.iter().all(Host::is_in_tree));
        let block_size = specs().filter_map(|spec| spec.block_size).min();
        let text = layout.to_yaml(block_size.unwrap_or_else(|| hosts::largest_block(hosts)));
        self.files.write(context, layout, text).await
    }

    fn census(&self, context: &Context) -> Option<Census> {
        let links: Vec<_> = self.pools.iter().filter_map(|pool| context.pool(&pool.name_any())).collect();
        let surveys = context.surveys.borrow();
        links.iter().find_map(|link| surveys.get(&link.cluster())?.as_ref().ok().cloned())
    }

    /// What keeps hosts from setting their Topology.
    fn obstacle(&self, census: Option<&Census>) -> Option<Obstacle> {
        let Some(census) = census else { return Some(Obstacle::Unread) };
        if Release::find(&census.release) < Release::find(FIRST_WITH_TOPOLOGY_FILE) {
            return Some(Obstacle::TooOld(census.release.clone()));
        }
        let rival = self
            .files
            .rival
            .clone()
            .map(|other| Obstacle::Rival { other, beside_ours: self.files.referenced });
        rival.or((!self.files.referenced).then_some(Obstacle::NotReferenced))
    }

    fn uplinks(&self) -> Result<Uplinks, String> {
        let mut pairs = Vec::new();
        let specs = self.pools.iter().filter_map(|pool| pool.spec.topology.as_ref());
        for (parent, lists) in specs.flat_map(|spec| &spec.switches) {
            for list in lists {
                let children = hostlist::expand(list).map_err(|error| error.to_string())?;
                pairs.extend(children.into_iter().map(|child| (child, parent.clone())));
                if pairs.len() > MAX_LINKS {
                    return Err(format!("it names more than {MAX_LINKS} switches"));
                }
            }
        }
        Uplinks::new(pairs)
    }
}

async fn tell(
    context: &Context,
    nodes: &Nodes,
    hosts: &[Host],
    places: &[Option<TopologyAssignment>],
) -> Result<(), KubeError> {
    let tell_one = async |(host, place): (&Host, &Option<TopologyAssignment>)| {
        let (member, labels) =
            (&host.member, place.as_ref().map(TopologyAssignment::labels).unwrap_or_default());
        let changes = nodes::label_changes(member.labels(), &labels);
        if member.spec.topology_assignment() != place.as_ref() || !changes.is_empty() {
            let patch = Patch::Merge(json!({
                "metadata": {"uid": member.uid(), "labels": changes},
                "spec": {"assigned": {"place": place}},
            }));
            let api = context.api::<NodeSetMember>();
            call_opt(api.patch(&member.name_any(), &PatchParams::default(), &patch)).await?;
        }
        let leaving = member.metadata.deletion_timestamp.is_some();
        nodes.label(context, member, &if leaving { BTreeMap::new() } else { labels }).await
    };
    let told = futures::stream::iter(hosts.iter().zip(places).filter(|(host, _)| !host.undecided));
    let outcomes: Vec<_> = told.map(&tell_one).buffer_unordered(PARALLEL_WRITES).collect().await;
    outcomes.into_iter().collect()
}
