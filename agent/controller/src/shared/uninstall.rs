//! With the controller gone, nothing would drop the members' finalizers, and deleting the CRDs or the
//! namespace would wait for good. A later controller takes the members up again.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call_opt};
use sna_api::names::{FINALIZER, RELEASED_ANNOTATION};

use crate::shared::context::PARALLEL_WRITES;
use crate::shared::election::delete_leases;
use crate::shared::{finalizers, identity, partitions};

const PAGE: u32 = 500;
const ATTEMPTS: usize = 5;

/// Takes no host out of Slurm. Returns how many members had our finalizer.
pub async fn release_members(client: &Client) -> Result<usize, KubeError> {
    let count = drop_finalizers(client).await?;
    if let Err(error) = delete_leases(client).await {
        tracing::debug!(%error, "Cannot delete the leader election's Leases. They will expire by themselves.");
    }
    Ok(count)
}

async fn drop_finalizers(client: &Client) -> Result<usize, KubeError> {
    let api = Api::<NodeSetMember>::default_namespaced(client.clone());
    let (mut params, mut count) = (ListParams::default().limit(PAGE), 0);
    while let Some(page) = call_opt(api.list(&params)).await? {
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        let held: Vec<_> = page.items.into_iter().filter(NodeSetMember::has_joined).collect();
        count += held.len();
        futures::stream::iter(held)
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_WRITES, |member| release(client, member))
            .await?;
        if params.continue_token.is_none() {
            break;
        }
    }
    partitions::release(client).await?;
    Ok(count)
}

/// A controller that runs in the namespace is stopped by that namespace's deletion.
pub async fn release_if_terminating(client: &Client) -> Result<(), KubeError> {
    let namespace =
        call_opt(Api::<Namespace>::all(client.clone()).get_metadata(client.default_namespace())).await?;
    if namespace.is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
        let count = drop_finalizers(client).await?;
        tracing::info!(
            count,
            "The namespace is being deleted, and the members with it. Their hosts stay in Slurm."
        );
    }
    Ok(())
}

async fn release(client: &Client, mut member: NodeSetMember) -> Result<(), KubeError> {
    let (api, name) = (Api::default_namespaced(client.clone()), member.name_any());
    // Without the finalizer, nothing can copy its drains when the CRD goes. The controller's copy may be behind.
    if let Err(error) = identity::back_up(client, &member).await {
        tracing::warn!(node = name, %error, "Cannot copy the member's spec to its host's account.");
    }
    let mut attempt = 1;
    loop {
        let released = json!({RELEASED_ANNOTATION: member.uid()});
        match finalizers::set(client, &member, FINALIZER, false, released).await {
            Err(error) if error.code() == Some(409) && attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome.map(drop),
        }
        let Some(newer) = call_opt(api.get(&name)).await? else { return Ok(()) };
        member = newer;
    }
}
