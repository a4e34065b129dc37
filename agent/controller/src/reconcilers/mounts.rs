//! Has the kubelet bring a changed configuration file to slurmctld's pod now.
//!
//! By itself the kubelet refreshes a pod's files about once a minute, but it does so at once when the pod
//! changes. So each of slurmctld's pods gets an annotation with a fingerprint of the ConfigMaps that it mounts.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ApiResource, ListParams};
use serde_json::json;
use sna_api::client::{KubeError, call};
use tokio::time::sleep;

use crate::shared::context::Context;
use crate::shared::election::LeaderScope;
use crate::shared::pods::PodMounts;
use crate::shared::slinky::files;
use crate::shared::watching;

const ANNOTATION: &str = "slurm-node-agent.io/files";
const SELECTOR: &str = "app.kubernetes.io/name=slurmctld";
const CONTROLLER_LABEL: &str = "app.kubernetes.io/instance";
/// The files must be the same for this long. One upgrade changes several ConfigMaps, which belong
/// together, and the kubelet's own watch must have seen them.
const SETTLING: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

/// By pod.
type Fingerprints = BTreeMap<String, String>;

pub async fn run(context: &Context) {
    let maps = watching::changes(&context.client, &ApiResource::erase::<ConfigMap>(&()));
    let mut changes = futures::stream::select(maps, context.leadership_changes().boxed());
    let mut pending = Fingerprints::new();
    loop {
        while let Some(Some(())) = changes.next().now_or_never() {}
        match annotate(context, &std::mem::take(&mut pending)).await {
            Ok(unsettled) if unsettled.is_empty() => drop(changes.next().await),
            Ok(unsettled) => {
                pending = unsettled;
                sleep(SETTLING).await;
            }
            Err(error) => {
                tracing::warn!(%error, "Cannot annotate slurmctld's pod, so a changed file may take over a minute to reach it.");
                sleep(RETRY).await;
            }
        }
    }
}

/// Annotates the pods whose files are still as in `earlier`, and returns the others that are behind.
async fn annotate(context: &Context, earlier: &Fingerprints) -> Result<Fingerprints, KubeError> {
    let (led, mut unsettled) = (context.led(), Fingerprints::new());
    for pod in call(context.api::<PodMounts>().list(&ListParams::default().labels(SELECTOR))).await? {
        let scope = LeaderScope::Cluster(pod.labels().get(CONTROLLER_LABEL).cloned().unwrap_or_default());
        if led.term(&scope).is_none() || pod.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let mut texts = Vec::new();
        for map in pod.config_maps() {
            texts.push(files::read(context, map).await?);
        }
        let fingerprint = sna_api::seal::fingerprint(&[json!(texts).to_string().as_bytes()]);
        if pod.annotations().get(ANNOTATION) == Some(&fingerprint) {
            continue;
        }
        if earlier.get(&pod.name_any()) == Some(&fingerprint) {
            let patch = json!({"metadata": {"annotations": {ANNOTATION: fingerprint}}});
            led.run(&scope, context.patch(&pod, patch)).await.transpose()?;
        } else {
            unsettled.insert(pod.name_any(), fingerprint);
        }
    }
    Ok(unsettled)
}
