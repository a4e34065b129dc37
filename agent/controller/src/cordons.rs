//! Copies the cordon of a host's Kubernetes Node into its member's `spec.drain`.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, NotUsed, Object, Patch, PatchParams};
use kube::runtime::reflector::{ObjectRef, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::call_opt;
use sna_api::member::DrainRequest;
use sna_plan::CORDON;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::context::{ControllerContext, PARALLEL_WRITES};
use crate::guards::DrainGuards;
use crate::watching;

pub const HOSTNAME_OVERRIDE: &str = "nodeset.slinky.slurm.net/hostname-override";
const CORDON_REASON: &str = "nodeset.slinky.slurm.net/node-cordon-reason";
pub const NO_RIGHTS: &str = "The controller may not read Nodes. Enable a DaemonSet in its chart, or let it get, list and watch nodes.";
/// A pass that finds nothing amiss reads only memory.
const INTERVAL: Duration = Duration::from_secs(1);

/// Without the status, which is most of a Node.
pub type NodeCordon = Object<CordonSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CordonSpec {
    unschedulable: bool,
}

fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Node>(&())
}

pub fn nodes(context: &ControllerContext) -> Api<NodeCordon> {
    Api::all_with(context.client.clone(), &resource())
}

pub fn drain_request(node: &NodeCordon) -> Option<DrainRequest> {
    let given = node.annotations().get(CORDON_REASON).map(|reason| sna_plan::one_line(reason, 256));
    let reason =
        given.filter(|reason| !reason.is_empty()).unwrap_or_else(|| "the Node is cordoned".to_owned());
    node.spec.unschedulable.then_some(DrainRequest { reason })
}

fn members_on_nodes(context: &ControllerContext) -> Vec<Arc<NodeSetMember>> {
    let mut members = context.members.state();
    members.retain(|member| member.has_joined() && member.kubernetes_node().is_some());
    members
}

pub async fn run(context: &ControllerContext) {
    let _ = context.members.wait_until_ready().await;
    let mut leadership = context.leadership.subscribe();
    leadership.mark_changed();
    // A cluster without DaemonSet hosts need not let us see its Nodes.
    while members_on_nodes(context).is_empty() {
        if timeout(INTERVAL, leadership.changed()).await.is_ok() && members_on_nodes(context).is_empty() {
            // The last such host may have left its guard behind.
            DrainGuards::default().reconcile(context, &context.led(), [].into_iter()).await;
        }
    }
    let writer = Writer::new(resource());
    let (known, changed) = (writer.as_reader(), Notify::new());
    let trim = |node: &mut NodeCordon| {
        node.labels_mut().clear();
        node.annotations_mut().retain(|key, _| key == CORDON_REASON);
    };
    let events = watching::events(nodes(context), watcher::Config::default()).modify(trim).reflect(writer);
    let watch = events.for_each(async |event| match event {
        Ok(_) => changed.notify_one(),
        Err(error) => tracing::warn!(%error, "Nodes cannot be watched, so cordons are not followed"),
    });
    let passes = async {
        let _ = known.wait_until_ready().await;
        let mut guards = DrainGuards::default();
        loop {
            if leadership.has_changed().unwrap_or(false) {
                // Another replica may have changed them.
                guards = DrainGuards::default();
            }
            let led = leadership.borrow_and_update().clone();
            // A Node that is gone says nothing, so its last cordon stands.
            let node_of = |member: &NodeSetMember| {
                known.get(&ObjectRef::new_with(member.kubernetes_node()?, resource()))
            };
            let pairs: Vec<_> = members_on_nodes(context)
                .into_iter()
                .filter(|member| led.term_of_pool(member.pool()).is_some())
                .filter_map(|member| Some((node_of(&member)?, member)))
                .collect();
            futures::stream::iter(&pairs)
                .for_each_concurrent(PARALLEL_WRITES, |(node, member)| {
                    led.run_for_pool(member.pool(), copy_cordon(context, node, member)).map(drop)
                })
                .await;
            guards.reconcile(context, &led, pairs.iter().map(|(_, member)| &**member)).await;
            sleep(INTERVAL / 10).await;
            let _ = timeout(INTERVAL, changed.notified()).await;
        }
    };
    tokio::select! { () = watch => {}, () = passes => {} }
}

async fn copy_cordon(context: &ControllerContext, node: &NodeCordon, member: &NodeSetMember) {
    let wanted = drain_request(node);
    if member.spec.drain.get(CORDON) == wanted.as_ref() {
        return;
    }
    let patch = Patch::Merge(json!({"metadata": {"uid": member.uid()}, "spec": {"drain": {CORDON: wanted}}}));
    let name = member.name_any();
    if let Err(error) =
        call_opt(context.api::<NodeSetMember>().patch(&name, &PatchParams::default(), &patch)).await
    {
        tracing::warn!(node = name, %error, "a cordon was not copied");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_annotation_becomes_a_valid_reason() {
        let reason = |cordoned: bool, text: &str| {
            let node = json!({"metadata": {"annotations": {CORDON_REASON: text}}, "spec": {"unschedulable": cordoned}});
            drain_request(&serde_json::from_value(node).unwrap()).map(|request| request.reason)
        };
        assert_eq!(reason(false, "left over"), None);
        assert_eq!(reason(true, " \n").unwrap(), "the Node is cordoned");
        assert_eq!(reason(true, "kernel\r\n\"6.12\" 5%").unwrap(), "kernel \"6.12\" 5%");
        assert!(sna_api::names::check_reason(&reason(true, &"é\x7f".repeat(900)).unwrap()).is_ok());
    }
}
