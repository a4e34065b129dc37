//! A member whose `nodeSet` was changed. Its host may read both pools' bundles until it has moved.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::names::POOL_LABEL;

use crate::shared::context::Context;
use crate::shared::identity::{self, HostAccess};

/// Call it once the host's Role is in step.
pub async fn follow(
    context: &Context,
    member: &NodeSetMember,
    account: &ServiceAccount,
    home: &str,
) -> Result<(), KubeError> {
    let node = member.name_any();
    let arrived = member.agent().is_some_and(|agent| agent.node_set == member.spec.node_set)
        && member.grant().is_none();
    if let Some((pool, connection)) = identity::move_destination(context, member, home)
        .filter(|_| arrived)
        .and_then(|pool| Some((pool, context.pool(pool)?)))
    {
        identity::ensure_rights(context, &node, &HostAccess::to(pool, &connection.bundle)).await?;
        return context.patch(account, json!({"metadata": {"labels": {POOL_LABEL: pool}}})).await.map(drop);
    }
    let moving_from = (member.spec.node_set != home || member.is_misplaced()).then_some(home);
    if moving_from != member.is_moving().then(|| member.pool().as_str()) {
        let spec = json!({"assigned": {"movingFrom": moving_from}});
        context.patch(member, json!({"metadata": {"uid": member.uid()}, "spec": spec})).await?;
    }
    Ok(())
}
