//! Lists the Partitions, and sets the finalizer that makes a deletion wait for the partition's jobs.

use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::Partition;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::partition::FINALIZER;

const ATTEMPTS: usize = 5;

/// The oldest first. The kind is optional, so its CRD and the right to it may be missing.
pub async fn list(client: &Client) -> Result<Vec<Partition>, KubeError> {
    let api = Api::<Partition>::default_namespaced(client.clone());
    let mut partitions = match call(api.list(&ListParams::default())).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Vec::new(),
        listed => listed?.items,
    };
    partitions
        .sort_by_key(|partition| (partition.creation_timestamp().map(|time| time.0), partition.name_any()));
    Ok(partitions)
}

pub async fn set_finalizer(
    client: &Client,
    partition: &mut Partition,
    present: bool,
) -> Result<(), KubeError> {
    if partition.finalizers().iter().any(|finalizer| finalizer == FINALIZER) == present {
        return Ok(());
    }
    let others =
        partition.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<&str> = others.chain(present.then_some(FINALIZER)).collect();
    let patch =
        json!({"metadata": {"resourceVersion": partition.resource_version(), "finalizers": finalizers}});
    let api = Api::<Partition>::default_namespaced(client.clone());
    if let Some(newer) =
        call_opt(api.patch(&partition.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await?
    {
        *partition = newer;
    }
    Ok(())
}

/// For when the controller goes. Every partition stays in the file and in Slurm.
pub async fn release(client: &Client) -> Result<(), KubeError> {
    let mut outcome = Ok(());
    for _ in 0..ATTEMPTS {
        outcome = Ok(());
        for mut partition in list(client).await? {
            outcome = set_finalizer(client, &mut partition, false).await.and(outcome);
        }
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
