//! Copies the cordon of a host's Kubernetes Node into its member's `spec.drain`, and cordons the Node for a reboot.

mod evictions;
mod guards;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_plan::CORDON;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::evictions::Evictions;
use self::guards::DrainGuards;
use crate::shared::context::{Context, PARALLEL_WRITES};
use crate::shared::election::LeaderScope;
use crate::shared::nodes::{self, CORDON_REASON, NodeCordon, REBOOT_CORDON, drain_request, resource};
use crate::shared::watching;

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_secs(1);

fn members_on_nodes(context: &Context) -> Vec<Arc<NodeSetMember>> {
    let mut members = context.members.state();
    members.retain(|member| member.has_joined() && member.kubernetes_node().is_some());
    members
}

pub async fn run(context: &Context) {
    let _ = context.members.wait_until_ready().await;
    let mut leadership = context.leadership.subscribe();
    leadership.mark_changed();
    // A cluster without DaemonSet hosts need not let us see its Nodes.
    while members_on_nodes(context).is_empty() {
        if timeout(INTERVAL, leadership.changed()).await.is_ok() && members_on_nodes(context).is_empty() {
            // The last such host may have left its guard behind.
            DrainGuards::default().reconcile(context, &context.led(), Vec::new()).await;
        }
    }
    let writer = Writer::new(resource());
    let (known, changed) = (writer.as_reader(), Notify::new());
    let trim = |node: &mut NodeCordon| {
        node.labels_mut().clear();
        node.annotations_mut().retain(|key, _| key == CORDON_REASON || key == REBOOT_CORDON);
    };
    let events =
        watching::events(nodes::api(context), watcher::Config::default()).modify(trim).reflect(writer);
    let watch = events.for_each(async |event| match event {
        Ok(_) => changed.notify_one(),
        Err(error) => tracing::warn!(%error, "Cannot watch Nodes, so cordons do not reach Slurm."),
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
            guards.reconcile(context, &led, pairs.iter().map(|(_, member)| &**member).collect()).await;
            sleep(INTERVAL / 10).await;
            let _ = timeout(INTERVAL, changed.notified()).await;
        }
    };
    // On its own, since a pod that is slow to evict must not hold up a cordon.
    let reboots = async {
        let _ = known.wait_until_ready().await;
        let mut evictions = Evictions::default();
        loop {
            let (led, members) = (context.led(), members_on_nodes(context));
            let by_node: HashMap<_, _> =
                members.iter().filter_map(|it| Some((it.kubernetes_node()?.to_owned(), it))).collect();
            for node in known.state() {
                let outcome = match by_node.get(&node.name_any()) {
                    Some(member) => {
                        led.run_for_pool(member.pool(), evictions.reconcile(context, &node, member)).await
                    }
                    None => led.run(&LeaderScope::Namespace, evictions::uncordon(context, &node)).await,
                };
                if let Some(error) = outcome.and_then(Result::err).filter(|error| error.code() != Some(409)) {
                    tracing::warn!(node = node.name_any(), %error, "Cannot prepare the Node for a reboot, or uncordon it.");
                }
            }
            sleep(INTERVAL).await;
        }
    };
    tokio::select! { () = watch => {}, () = passes => {}, () = reboots => {} }
}

async fn copy_cordon(context: &Context, node: &NodeCordon, member: &NodeSetMember) {
    let wanted = drain_request(node);
    if member.spec.drain.get(CORDON) == wanted.as_ref() {
        return;
    }
    let patch = json!({"metadata": {"uid": member.uid()}, "spec": {"drain": {CORDON: wanted}}});
    if let Err(error) = context.patch(member, patch).await {
        tracing::warn!(node = member.name_any(), %error, "Cannot copy the Node's cordon to its member.");
    }
}
