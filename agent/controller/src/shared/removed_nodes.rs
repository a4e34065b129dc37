//! The Kubernetes Nodes whose hosts were removed, so that the DaemonSet's next pod does not join them again.
//!
//! One ConfigMap maps each member's name to its Node's uid. A Node that is made anew is another machine.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{MANAGER_LABEL, PRODUCT};

use crate::shared::context::{Context, merge};
use crate::shared::nodes::{self, NodeCordon};

const CONFIG_MAP: &str = "sna-removed-nodes";

pub(crate) async fn add(context: &Context, member: &NodeSetMember) -> Result<(), KubeError> {
    let Some(name) = member.kubernetes_node() else { return Ok(()) };
    let node = match call_opt(nodes::api(context).get(name)).await {
        // The right goes with the last DaemonSet.
        Err(error) if error.code() == Some(403) => None,
        node => node?,
    };
    let Some(uid) = node.and_then(|node| node.uid()) else { return Ok(()) };
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": CONFIG_MAP, "labels": {MANAGER_LABEL: PRODUCT}},
    });
    let (api, params) = (context.api::<ConfigMap>(), PatchParams::apply(PRODUCT));
    call(api.patch(CONFIG_MAP, &params, &Patch::Apply(map))).await?;
    merge::<ConfigMap>(&context.client, CONFIG_MAP, json!({"data": {member.name_any(): uid}})).await.map(drop)
}

async fn removed_uid(client: &Client, member: &str) -> Result<Option<String>, KubeError> {
    let map = call_opt(Api::<ConfigMap>::default_namespaced(client.clone()).get(CONFIG_MAP)).await?;
    Ok(map.and_then(|map| map.data?.remove(member)))
}

/// A member that exists again, because someone joined or declared it, is no longer removed.
pub(crate) async fn contains(context: &Context, member: &str, node: &NodeCordon) -> Result<bool, KubeError> {
    let is_listed = removed_uid(&context.client, member).await?.is_some_and(|uid| node.uid() == Some(uid));
    Ok(is_listed && context.get::<NodeSetMember>(member).await?.is_none())
}

/// Returns whether the name was listed and has no member.
pub async fn forget(client: &Client, member: &str) -> Result<bool, KubeError> {
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    if call_opt(members.get_metadata(member)).await?.is_some() || removed_uid(client, member).await?.is_none()
    {
        return Ok(false);
    }
    merge::<ConfigMap>(client, CONFIG_MAP, json!({"data": {member: null}})).await.map(|_| true)
}
