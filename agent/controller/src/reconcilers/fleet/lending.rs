//! Taints the Node of a host that serves Slurm, and frees that of one in standby.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::{HostPool, NodeSetMember};
use sna_plan::ConditionType::Ready;
use sna_plan::Phase;
use sna_plan::fleet::StandbyChanges;
use tokio::time::Instant;

use crate::shared::context::{Context, PARALLEL_WRITES};

/// The taint's key. A label of that name, with the pool's as its value, finds the tainted Nodes again.
const SERVES: &str = "slurm-node-agent.io/serves";
const REREAD: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct NodeTaints {
    /// By Node that has the label: the effect of its taint, if it has that too.
    current: BTreeMap<String, Option<String>>,
    read_at: Option<Instant>,
    pub problem: Option<String>,
}

impl NodeTaints {
    /// Recorded in the pool's status, so that the next leader too clears up after lending has ended.
    pub fn may_exist(&self, pool: &HostPool) -> bool {
        let recorded = pool.status.as_ref().is_some_and(|status| status.fleet.taints_nodes);
        pool.spec.lending.is_some()
            || recorded && (self.read_at.is_none() || self.problem.is_some() || !self.current.is_empty())
    }

    /// Keeps a host from being called back until its Node is tainted.
    pub async fn reconcile(
        &mut self,
        context: &Context,
        pool: &HostPool,
        members: &[&NodeSetMember],
        standby: &mut StandbyChanges,
    ) {
        if !self.may_exist(pool) {
            return;
        }
        let effect = pool.spec.lending.as_ref().map(|lending| <&str>::from(lending.effect));
        let due =
            self.read_at.is_none_or(|at| at.elapsed() > if self.problem.is_some() { RETRY } else { REREAD });
        if due || self.problem.is_none() {
            let outcome = self.apply(context, &pool.name_any(), effect, members, standby, due).await;
            // A Node's status changes often, and the next pass has the newer version.
            self.problem = outcome.err().filter(|error| error.code() != Some(409)).map(|error| {
                format!(
                    "The controller cannot taint Nodes, so hosts that are lent to Kubernetes cannot return \
                     to Slurm: {error}. Set lending for this pool in the chart, or give the controller the \
                     right to patch nodes."
                )
            });
        }
        let untainted = members.iter().filter(|member| {
            member.kubernetes_node().is_some_and(|node| {
                effect.is_some() && self.current.get(node).and_then(Option::as_deref) != effect
            })
        });
        untainted.for_each(|member| _ = standby.return_to_service.remove(&member.name_any()));
    }

    async fn apply(
        &mut self,
        context: &Context,
        pool: &str,
        effect: Option<&str>,
        members: &[&NodeSetMember],
        standby: &StandbyChanges,
        reread: bool,
    ) -> Result<(), KubeError> {
        let nodes = &Api::<Node>::all(context.client.clone());
        if reread {
            self.read_at = Some(Instant::now());
            let labelled =
                call(nodes.list(&ListParams::default().labels(&format!("{SERVES}={pool}")))).await?;
            let own = |node: &Node| Some(taints(node).find(|taint| taint.key == SERVES)?.effect.clone());
            self.current = labelled.iter().map(|node| (node.name_any(), own(node))).collect();
        }
        let mut wanted: BTreeMap<&str, Option<&str>> =
            self.current.keys().map(|node| (node.as_str(), None)).collect();
        for (member, node) in members.iter().filter_map(|member| Some((member, member.kubernetes_node()?))) {
            let serves = !member.stands_by() || standby.return_to_service.contains(&member.name_any());
            match member.phase() {
                Phase::Standby if !serves && member.current(Ready).is_some() => {}
                // A lent Node is not taken back for a silent agent, or a reboot.
                Phase::Standby | Phase::Unknown | Phase::Down | Phase::Joining
                    if !serves && !self.current.contains_key(node) => {}
                _ => drop(wanted.insert(node, effect)),
            }
        }
        let changes = wanted
            .into_iter()
            .filter(|(node, effect)| self.current.get(*node).map(Option::as_deref) != effect.map(Some));
        let changes: Vec<_> = changes.map(|(node, effect)| (node.to_owned(), effect)).collect();
        let done: Vec<_> =
            futures::stream::iter(changes)
                .map(|(node, effect)| async move {
                    set(nodes, &node, pool, effect).await.map(|()| (node, effect))
                })
                .buffer_unordered(PARALLEL_WRITES)
                .collect()
                .await;
        for (node, effect) in done.iter().flatten() {
            match effect {
                Some(effect) => self.current.insert(node.clone(), Some((*effect).to_owned())),
                None => self.current.remove(node),
            };
        }
        done.into_iter().try_for_each(|done| done.map(drop))
    }
}

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

async fn set(nodes: &Api<Node>, name: &str, pool: &str, effect: Option<&str>) -> Result<(), KubeError> {
    let Some(node) = call_opt(nodes.get(name)).await? else { return Ok(()) };
    // The host may have moved to another pool that lends.
    if effect.is_none() && node.labels().get(SERVES).is_some_and(|owner| owner != pool) {
        return Ok(());
    }
    let own =
        effect.map(|effect| Taint { key: SERVES.to_owned(), effect: effect.to_owned(), ..Taint::default() });
    let all: Vec<Taint> = taints(&node).filter(|taint| taint.key != SERVES).cloned().chain(own).collect();
    // A merge replaces the whole list, so it holds only for the version that was read.
    let metadata =
        json!({"resourceVersion": node.resource_version(), "labels": {SERVES: effect.map(|_| pool)}});
    let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"taints": all}}));
    call_opt(nodes.patch(name, &PatchParams::default(), &patch)).await.map(drop)
}
