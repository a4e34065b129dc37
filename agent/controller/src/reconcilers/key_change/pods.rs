//! Stops every pod that has the old key, with none starting meanwhile.
//!
//! A kubelet caches an immutable Secret for as long as any of its pods mounts it, even after the Secret has
//! been replaced. A pod that started beside an old one would therefore get the old key.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};

use crate::shared::context::{Context, PARALLEL_WRITES, delete};
use crate::shared::pods::{Pod, PodMounts};

/// For pods that lose nothing by stopping. Their hooks would only wait for the slurmctld that is gone.
const SHORT_GRACE_SECONDS: u32 = 5;
/// A pod that outlasts its grace period by this long is on a Node that is down.
const OVERDUE_SECONDS: i64 = 60;

async fn with_secret(context: &Context, secret: &str) -> Result<Vec<PodMounts>, KubeError> {
    let mut pods = call(context.api::<PodMounts>().list(&ListParams::default())).await?.items;
    pods.retain(|pod| pod.has_secret(secret));
    Ok(pods)
}

pub async fn without_owner(context: &Context, secret: &str) -> Result<Option<String>, KubeError> {
    let pods = with_secret(context, secret).await?;
    Ok(pods.iter().find(|pod| pod.owner_references().is_empty()).map(ResourceExt::name_any))
}

/// A quota of no pods is the one thing that holds back every workload and that Slinky's operator does not undo.
pub async fn block_new(context: &Context, name: &str) -> anyhow::Result<()> {
    if context.get::<ResourceQuota>(name).await?.is_some() {
        return Ok(());
    }
    // It goes with our own pod, whose successor it would keep from starting.
    let own = match context.in_cluster {
        true => context.get::<Pod>(&context.replica.host).await?,
        false => None,
    };
    let owners = own
        .iter()
        .map(|pod| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": pod.uid()}));
    let quota = json!({
        "metadata": {"name": name, "ownerReferences": owners.collect::<Vec<_>>()},
        "spec": {"hard": {"pods": "0"}},
    });
    call(context.api::<ResourceQuota>().create(&PostParams::default(), &serde_json::from_value(quota)?))
        .await?;
    Ok(())
}

pub async fn allow_new(context: &Context, name: &str) -> Result<(), KubeError> {
    delete::<ResourceQuota>(&context.client, name).await
}

/// Returns the pods that it waits for. slurmctld goes first: a worker that stops sets its node DOWN if it can,
/// which would erase an administrator's reason and outlast the restart.
pub async fn stop(context: &Context, secret: &str) -> Result<Vec<String>, KubeError> {
    let mut pods = with_secret(context, secret).await?;
    let overdue = sna_api::now().cast_signed() - OVERDUE_SECONDS;
    pods.retain(|pod| pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| end.0.as_second() > overdue));
    let runs =
        |pod: &PodMounts, app: &str| pod.labels().get("app.kubernetes.io/name").is_some_and(|it| it == app);
    if pods.iter().any(|pod| runs(pod, "slurmctld")) {
        pods.retain(|pod| runs(pod, "slurmctld"));
    }
    let api = context.api::<PodMounts>();
    let stop = async |pod: &PodMounts| {
        let is_stateless = ["slurmd", "slurmrestd", "login"].iter().any(|app| runs(pod, app));
        let params = DeleteParams {
            grace_period_seconds: is_stateless.then_some(SHORT_GRACE_SECONDS),
            preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
            ..DeleteParams::default()
        };
        call_opt(api.delete(&pod.name_any(), &params)).await.map(drop)
    };
    let running = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    futures::stream::iter(running).map(Ok).try_for_each_concurrent(PARALLEL_WRITES, stop).await?;
    Ok(pods.iter().map(ResourceExt::name_any).collect())
}
