//! Empties a host's Kubernetes Node before the host reboots, and uncordons it afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::api::{EvictParams, ListParams, Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call, call_opt};
use sna_plan::fleet::Work;
use sna_plan::one_line;
use tokio::time::Instant;

use crate::shared::context::Context;
use crate::shared::nodes::{self, CORDON_REASON, NodeCordon, REBOOT_CORDON};
use crate::shared::pods::Pod;

const RETRY: Duration = Duration::from_secs(2);
/// The owners of DaemonSet pods, static pods and our drain guards, which all belong on the Node.
const STAYING: [&str; 3] = ["DaemonSet", "Node", "PodTemplate"];

#[derive(Default)]
struct NodeEviction {
    /// The uids of the pods that were there at first. One that tolerates the cordon would come back for ever.
    pods: Option<BTreeSet<String>>,
    tried_at: Option<Instant>,
}

/// By member.
#[derive(Default)]
pub struct Evictions(BTreeMap<String, NodeEviction>);

impl Evictions {
    pub async fn reconcile(
        &mut self,
        context: &Context,
        node: &NodeCordon,
        member: &NodeSetMember,
    ) -> Result<(), KubeError> {
        let work = member.work();
        let assign = async |evicted: bool, pods_left: Option<String>| {
            if (evicted, pods_left.as_ref()) == (member.is_evicted(), member.pods_left()) {
                return Ok(());
            }
            let assigned = json!({"evicted": evicted.then_some(true), "podsLeft": pods_left});
            context.patch(member, json!({"spec": {"assigned": assigned}})).await.map(drop)
        };
        if work.is_some_and(|work| work.awaits_eviction) && !member.is_evicted() {
            let eviction = self.0.entry(member.name_any()).or_default();
            if eviction.tried_at.is_some_and(|at| at.elapsed() < RETRY) {
                return Ok(());
            }
            eviction.tried_at = Some(Instant::now());
            let left = eviction.step(context, node).await.unwrap_or_else(|error| {
                Some(format!("the controller cannot evict them, so upgrade the chart or set rollout.evictPods to false: {error}"))
            });
            return assign(left.is_none(), left.map(|left| one_line(&left, 400))).await;
        }
        self.0.remove(&member.name_any());
        let has_turn =
            member.grant().is_some_and(|grant| grant.work.contains(&Work::Reboot)) || member.may_repair();
        if member.is_evicted() && (has_turn || work.is_some_and(|work| work.away || work.awaits_eviction)) {
            return Ok(());
        }
        // In this order, so that no reboot counts on a cordon that is gone.
        assign(false, None).await?;
        uncordon(context, node).await
    }
}

impl NodeEviction {
    /// Returns which pods are left, and why.
    async fn step(&mut self, context: &Context, node: &NodeCordon) -> Result<Option<String>, KubeError> {
        if !node.spec.unschedulable {
            match set_cordon(context, node, Some(context.namespace()), true).await {
                Err(error) if error.code() == Some(409) => {
                    return Ok(Some("the Node is not cordoned yet".to_owned()));
                }
                outcome => outcome?,
            }
        }
        let running =
            format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", node.name_any());
        let all = Api::<Pod>::all(context.client.clone());
        let mut pods = call(all.list_metadata(&ListParams::default().fields(&running))).await?.items;
        pods.retain(|pod| !pod.owner_references().iter().any(|owner| STAYING.contains(&owner.kind.as_str())));
        let first = self.pods.get_or_insert_with(|| pods.iter().filter_map(ResourceExt::uid).collect());
        let mut left = Vec::new();
        for pod in pods.iter().filter(|pod| pod.uid().is_some_and(|uid| first.contains(&uid))) {
            left.push(format!(
                "{}/{} {}",
                pod.namespace().unwrap_or_default(),
                pod.name_any(),
                evict(context, pod).await?
            ));
        }
        Ok((!left.is_empty()).then(|| left.join(", ")))
    }
}

/// Returns how the pod stands.
async fn evict(context: &Context, pod: &PartialObjectMeta<Pod>) -> Result<&'static str, KubeError> {
    if pod.metadata.deletion_timestamp.is_none() {
        let api = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            context.client.clone(),
            &pod.namespace().unwrap_or_default(),
        );
        match call_opt(api.evict(&pod.name_any(), &EvictParams::default())).await {
            Err(error) if error.code() == Some(429) => return Ok("is kept by its disruption budget"),
            outcome => drop(outcome?),
        }
    }
    Ok("is stopping")
}

/// Lifts only a cordon of ours, and leaves it to anyone who has since given a reason for it.
pub async fn uncordon(context: &Context, node: &NodeCordon) -> Result<(), KubeError> {
    if node.annotations().get(REBOOT_CORDON).is_none_or(|owner| owner != context.namespace()) {
        return Ok(());
    }
    set_cordon(context, node, None, node.spec.unschedulable && node.annotations().contains_key(CORDON_REASON))
        .await
}

/// For the version that was read, so that someone else's cordon is never taken for ours.
async fn set_cordon(
    context: &Context,
    node: &NodeCordon,
    owner: Option<&str>,
    cordoned: bool,
) -> Result<(), KubeError> {
    let metadata = json!({"resourceVersion": node.resource_version(), "annotations": {REBOOT_CORDON: owner}});
    let patch =
        Patch::Merge(json!({"metadata": metadata, "spec": {"unschedulable": cordoned.then_some(true)}}));
    call_opt(nodes::api(context).patch(&node.name_any(), &PatchParams::default(), &patch)).await.map(drop)
}
