//! Writes `status.slurm`, for as long as this replica leads.

use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::member::SlurmMirror;

use crate::shared::context::{Context, PARALLEL_WRITES};
use crate::shared::election::Leadership;

pub async fn changed(
    context: &Context,
    led: &Leadership,
    members: &[Arc<NodeSetMember>],
    mirror: impl Fn(&str) -> SlurmMirror,
) {
    let changed: Vec<_> = members
        .iter()
        .filter_map(|member| {
            let fresh = mirror(&member.name_any());
            (member.mirror() != Some(&fresh)).then(|| (member.clone(), fresh))
        })
        .collect();
    let write = |(member, fresh): (Arc<NodeSetMember>, _)| async move {
        one(context, led, &member, fresh).await;
    };
    futures::stream::iter(changed).for_each_concurrent(PARALLEL_WRITES, write).await;
}

pub async fn one(context: &Context, led: &Leadership, member: &NodeSetMember, mirror: SlurmMirror) {
    let patch = context.patch_status(member, json!({"status": {"slurm": mirror}}));
    if let Some(Err(error)) = led.run_for_pool(member.pool(), patch).await {
        tracing::warn!(node = member.name_any(), %error, "Cannot write the member's status.slurm.");
    }
}
