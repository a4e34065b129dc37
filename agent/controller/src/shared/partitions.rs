//! Lists the Partitions, and sets the finalizer that makes a deletion wait for the partition's jobs.

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::Partition;
use sna_api::client::{KubeError, call};
use sna_api::partition::FINALIZER;

use crate::shared::finalizers;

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
    if let Some(newer) = finalizers::set(client, partition, FINALIZER, present, json!({})).await? {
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
