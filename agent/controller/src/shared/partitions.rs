//! Lists the Partitions and the NodeSets that carry them, and sets the finalizers of both.

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::Partition;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{MANAGER_LABEL, PRODUCT};
use sna_api::partition::FINALIZER;
use sna_plan::partition::{MANAGED, MARKERS, NameSet};
use sna_slurm::conf::Conf;

use crate::shared::{finalizers, slinky};

/// Slinky keeps a NodeSet in slurm.conf until the object is gone, so with this a `kubectl delete` costs no job.
pub const NODE_SET_FINALIZER: &str = "slurm-node-agent.io/partition";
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

/// The partitions of slurm.conf that are ours.
pub fn managed_in(conf: &Conf) -> NameSet {
    let lines = conf.options("partitionname", "nodes");
    lines
        .filter(|(_, nodes)| nodes.split(',').any(|set| set == MANAGED))
        .map(|(name, _)| name.to_owned())
        .collect()
}

/// The NodeSets of slurm.conf, less those that are there only for our partitions.
pub fn site_node_sets(conf: &Conf) -> impl Iterator<Item = &str> {
    let managed = managed_in(conf);
    conf.all("nodeset").filter(move |set| !managed.contains(*set) && !MARKERS.contains(set))
}

pub fn node_set_api(client: &Client) -> Api<DynamicObject> {
    Api::default_namespaced_with(client.clone(), &slinky::resource(slinky::NODE_SET))
}

/// The NodeSets that we have made, for any Controller.
pub async fn own_node_sets(client: &Client) -> Result<Vec<DynamicObject>, KubeError> {
    let ours = ListParams::default().labels(&format!("{MANAGER_LABEL}={PRODUCT}"));
    Ok(call_opt(node_set_api(client).list(&ours)).await?.map(|list| list.items).unwrap_or_default())
}

/// Drops our finalizer. Fails if the NodeSet has changed since it was read.
pub async fn release_node_set(client: &Client, set: &DynamicObject) -> Result<(), KubeError> {
    let others: Vec<_> = set.finalizers().iter().filter(|other| *other != NODE_SET_FINALIZER).collect();
    if others.len() < set.finalizers().len() {
        let patch = json!({"metadata": {"resourceVersion": set.resource_version(), "finalizers": others}});
        call_opt(node_set_api(client).patch(&set.name_any(), &PatchParams::default(), &Patch::Merge(patch)))
            .await?;
    }
    Ok(())
}

/// For when the controller goes. Every partition stays in slurm.conf and in Slurm.
pub async fn release(client: &Client) -> Result<(), KubeError> {
    // The uninstall hook may not read the namespace, and cannot run in one that is being deleted.
    let namespace =
        call(Api::<Namespace>::all(client.clone()).get_metadata(client.default_namespace())).await;
    let all_goes = namespace.is_ok_and(|namespace| namespace.metadata.deletion_timestamp.is_some());
    let mut outcome = Ok(());
    for _ in 0..ATTEMPTS {
        outcome = Ok(());
        for mut partition in list(client).await? {
            outcome = set_finalizer(client, &mut partition, false).await.and(outcome);
        }
        // One that someone has deleted would take its partition with it.
        for set in own_node_sets(client).await? {
            if all_goes || set.metadata.deletion_timestamp.is_none() {
                outcome = release_node_set(client, &set).await.and(outcome);
            }
        }
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
