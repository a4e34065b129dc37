//! Merges what hosts see into tiers, keeps each cluster's topology.yaml, and assigns each host its place in it.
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
use kube::api::ListParams;
use serde_json::json;
use sna_api::HostPool;
use sna_api::client::{KubeError, call_opt};
use sna_api::topology::TopologyAssignment;
use sna_plan::topology::{FIRST_WITH_TOPOLOGY_FILE, MAX_SWITCHES, SwitchLayout, Uplinks};
use sna_slurm::hostlist;
use sna_slurm::version::Release;
use tokio::time::{Instant, sleep};

use self::files::TopologyFiles;
use self::hosts::{TopologyBlocker, TopologyHost};
use self::nodes::NodeCache;
use self::status::TopologyReport;
use crate::shared::context::{ClusterSummary, Context, PARALLEL_WRITES};
use crate::shared::election::LeaderScope;
use crate::shared::slinky::SlinkyObjects;

/// A pass that finds nothing to do reads only memory, and its planning takes at most this share of the time.
const PAUSE_FACTOR: u32 = 100;
const INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// Eight rails to each leaf that the file has room for.
const MAX_LINKS: usize = 8 * MAX_SWITCHES;

/// The pools of one Slinky Controller that have topology or are giving it up.
struct ClusterTopology {
    pools: Vec<HostPool>,
    files: TopologyFiles,
}

pub async fn run(context: &Context) {
    let _ = context.members.wait_until_ready().await;
    // It is sent after every change to a HostPool, a ConfigMap, one of Slinky's objects or what is led.
    let mut reconciled = context.host_pools.subscribe();
    reconciled.mark_changed();
    let mut nodes = NodeCache::default();
    while reconciled.changed().await.is_ok() {
        let outcome = async {
            let led = context.led();
            let mut clusters = read(context).await?;
            clusters.retain(|cluster| led.term(&cluster.scope()).is_some());
            while !clusters.is_empty() && !reconciled.has_changed()? {
                let (mut planning_time, mut outcome) = (Duration::ZERO, Ok(()));
                for cluster in &mut clusters {
                    let scope = cluster.scope();
                    let result =
                        led.run(&scope, cluster.reconcile(context, &mut nodes, &mut planning_time)).await;
                    outcome = result.unwrap_or(Ok(())).and(outcome);
                }
                outcome?;
                sleep(INTERVAL.max(planning_time * PAUSE_FACTOR)).await;
            }
            anyhow::Ok(())
        };
        if let Err(error) = outcome.await {
            tracing::warn!(error = format!("{error:#}"), "Cannot reconcile the topology.");
            sleep(RETRY).await;
            reconciled.mark_changed();
        }
    }
}

async fn read(context: &Context) -> anyhow::Result<Vec<ClusterTopology>> {
    let listed = call_opt(context.api::<HostPool>().list(&ListParams::default())).await?;
    let mut by_controller: BTreeMap<String, Vec<HostPool>> = BTreeMap::new();
    let members = context.members.state();
    let placed = members.iter().filter(|member| member.spec.topology_assignment().is_some());
    let with_places: BTreeSet<&String> = placed.map(|member| member.pool()).collect();
    for pool in listed.into_iter().flatten() {
        let name = pool.name_any();
        let involved = pool.spec.topology.is_some()
            || pool.status.as_ref().is_some_and(|status| status.topology.is_some())
            || with_places.contains(&name);
        if let Some(connection) = context.pool(&name).filter(|_| involved) {
            by_controller.entry(connection.bundle.controller.clone()).or_default().push(pool);
        }
    }
    let mut clusters = Vec::new();
    if !by_controller.is_empty() {
        for controller in SlinkyObjects::read(&context.client).await?.controllers {
            if let Some(pools) = by_controller.remove(&controller.name_any()) {
                let files = TopologyFiles::read(context, &controller).await?;
                clusters.push(ClusterTopology { pools, files });
            }
        }
    }
    Ok(clusters)
}

impl ClusterTopology {
    fn scope(&self) -> LeaderScope {
        LeaderScope::Cluster(self.files.controller.clone())
    }

    async fn reconcile(
        &mut self,
        context: &Context,
        nodes: &mut NodeCache,
        planning_time: &mut Duration,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let hosts = hosts::of(context, &self.pools, nodes);
        let summary = self.summary(context);
        let mut report =
            TopologyReport { blocker: self.blocker(summary.as_ref()), ..TopologyReport::default() };
        let mut desired = hosts::desired(&hosts);
        desired.uplinks = self.uplinks().map_err(|cause| report.invalid = Some(cause)).ok();
        let recorded = summary.iter().flat_map(|summary| summary.topologies.keys());
        desired.records.extend(recorded.chain(&self.files.named).map(String::as_str));
        let next = self.files.layout().next(&desired);
        *planning_time += started.elapsed();

        // Slurm's records decide what the file must keep. But slurmctld may be down for want of the file.
        let informed = summary.is_some() && !hosts.iter().any(TopologyHost::awaits_its_node);
        let may_write = informed || self.files.is_missing();
        let none_asks = self.pools.iter().all(|pool| pool.spec.topology.is_none());
        let wants_copy = report.blocker.is_none() && !none_asks
            || self.files.names_the_tree()
            || hosts.iter().any(TopologyHost::has_topology_in_slurm);
        match next {
            Ok((mut layout, refused)) if may_write => {
                // Before any host is told of a name in it.
                let mut written = self.write_file(context, &mut layout, &hosts).await;
                if written.is_ok() {
                    written = self.files.copy_to_chart(context, wants_copy).await;
                }
                report.failure = written.err().map(|error| format!("{error:#}"));
                report.refused = refused;
                report.is_used = layout.tree_is_default || self.files.names_the_tree();
                report.outside =
                    summary.as_ref().filter(|_| layout.tree_is_default).map_or(0, status::nodes_outside);
                if informed && report.failure.is_none() {
                    let assignments = hosts::assignments(&hosts, &layout, report.blocker.as_ref());
                    let assigned = assign(context, nodes, &hosts, &assignments).await;
                    report.failure = assigned.err().map(|error| error.to_string());
                }
            }
            Ok(_) => {}
            Err(cause) => report.blocker = Some(TopologyBlocker::Record(cause)),
        }
        if !may_write || matches!(report.blocker, Some(TopologyBlocker::Record(_))) {
            report.failure =
                self.files.copy_to_chart(context, wants_copy).await.err().map(|error| format!("{error:#}"));
        }
        report.labels_denied = nodes.labels_denied();
        let recorded = summary.is_none_or(|summary| summary.topologies.keys().any(|name| !name.is_empty()));
        report.file_is_needed =
            self.files.referenced && none_asks && (recorded || !self.files.named.is_empty());
        for pool in &mut self.pools {
            let status = status::of(context, pool, &self.files, &report, &hosts);
            status::write(context, pool, status).await?;
        }
        report.failure.map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))
    }

    async fn write_file(
        &mut self,
        context: &Context,
        layout: &mut SwitchLayout,
        hosts: &[TopologyHost],
    ) -> anyhow::Result<()> {
        let specs = || self.pools.iter().filter_map(|pool| pool.spec.topology.as_ref());
        // Hosts would miss jobs between that change and their first Topology.
        layout.tree_is_default = specs().any(|spec| spec.cluster_default)
            && (layout.tree_is_default || hosts.iter().all(TopologyHost::is_in_tree));
        let block_size = specs().filter_map(|spec| spec.block_size).min();
        let text = layout.to_yaml(block_size.unwrap_or_else(|| hosts::largest_block(hosts)));
        self.files.write(context, layout, text).await
    }

    fn summary(&self, context: &Context) -> Option<ClusterSummary> {
        self.pools.iter().find_map(|pool| context.summary(&context.pool(&pool.name_any())?.bundle))
    }

    /// What keeps hosts from setting their Topology.
    fn blocker(&self, summary: Option<&ClusterSummary>) -> Option<TopologyBlocker> {
        let Some(summary) = summary else { return Some(TopologyBlocker::Unread) };
        if Release::find(&summary.release) < Release::find(FIRST_WITH_TOPOLOGY_FILE) {
            return Some(TopologyBlocker::TooOld(summary.release.clone()));
        }
        match self.files.other_file.clone() {
            Some(other) => Some(TopologyBlocker::OtherFile { other, beside_ours: self.files.referenced }),
            None => (!self.files.referenced).then_some(TopologyBlocker::NotReferenced),
        }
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

async fn assign(
    context: &Context,
    nodes: &NodeCache,
    hosts: &[TopologyHost],
    assignments: &[Option<TopologyAssignment>],
) -> Result<(), KubeError> {
    let assign_one = async |(host, assignment): (&TopologyHost, &Option<TopologyAssignment>)| {
        let (member, labels) =
            (&host.member, assignment.as_ref().map(TopologyAssignment::labels).unwrap_or_default());
        let changes = nodes::label_changes(member.labels(), &labels);
        if member.spec.topology_assignment() != assignment.as_ref() || !changes.is_empty() {
            let metadata = json!({"uid": member.uid(), "labels": changes});
            let patch = json!({"metadata": metadata, "spec": {"assigned": {"place": assignment}}});
            context.patch(&**member, patch).await?;
        }
        let leaving = member.is_deleted();
        nodes.label(context, member, &if leaving { BTreeMap::new() } else { labels }).await
    };
    let decided = futures::stream::iter(hosts.iter().zip(assignments).filter(|(host, _)| !host.undecided));
    let outcomes: Vec<_> = decided.map(&assign_one).buffer_unordered(PARALLEL_WRITES).collect().await;
    outcomes.into_iter().collect()
}
