//! Keeps Slurm's partitions as the Partitions say. `sna_plan::partition` makes the decisions.

mod basis;
mod cluster;
mod desired;
mod ledger;
mod node_sets;
mod reading;
mod site;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ApiResource;
use sna_api::Partition;
use sna_api::client::KubeError;
use sna_api::partition::config_map;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use self::basis::Basis;
use crate::shared::context::Context;
use crate::shared::partitions::{list, own_node_sets};
use crate::shared::slinky::{self, Controller};
use crate::shared::watching::changes;

const RESYNC: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(3);
const SPACING: Duration = Duration::from_millis(200);

/// Keeps one task for each cluster that uses Partitions, so that a dead one delays no other.
pub async fn run(context: &Arc<Context>) {
    let [node_sets, controllers, rest_apis] =
        [slinky::NODE_SET, slinky::CONTROLLER, slinky::REST_API].map(slinky::resource);
    let own = [ApiResource::erase::<Partition>(&()), ApiResource::erase::<ConfigMap>(&()), controllers];
    let mut always = select_all(own.iter().map(|resource| changes(&context.client, resource)));
    let mut in_use =
        select_all([node_sets, rest_apis].iter().map(|resource| changes(&context.client, resource)));
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<String, (watch::Sender<Arc<Basis>>, AbortHandle)> = BTreeMap::new();
    loop {
        let spaced = Instant::now() + SPACING;
        let pause = match clusters_in_use(context).await {
            Ok((basis, clusters)) => {
                running
                    .extract_if(.., |name, _| !clusters.contains(name))
                    .for_each(|(_, (_, task))| task.abort());
                for name in clusters {
                    let start = || {
                        let (sender, receiver) = watch::channel(basis.clone());
                        (sender, tasks.spawn(cluster::follow(context.clone(), name.clone(), receiver)))
                    };
                    running.entry(name.clone()).or_insert_with(start).0.send_replace(basis.clone());
                }
                RESYNC
            }
            Err(error) => {
                tracing::warn!(%error, "Cannot read the Partitions.");
                RETRY
            }
        };
        while tasks.try_join_next().is_some() {}
        tokio::select! {
            _ = always.next() => {}
            _ = in_use.next(), if !running.is_empty() => {}
            () = sleep(pause) => {}
        }
        sleep_until(spaced).await;
        while let Some(Some(())) = always.next().now_or_never() {}
        while !running.is_empty() && in_use.next().now_or_never().flatten().is_some() {}
    }
}

/// Slinky's objects, and the Controllers that a Partition or one of our NodeSets is for, or that mount our file.
async fn clusters_in_use(context: &Context) -> Result<(Arc<Basis>, BTreeSet<String>), KubeError> {
    let (partitions, sets) = tokio::try_join!(list(&context.client), own_node_sets(&context.client))?;
    let basis = Basis::read(&context.client, &partitions).await?;
    let mounts_ours = |controller: &&Controller| controller.spec.mounts(&config_map(&controller.name_any()));
    let mounting = basis.objects.controllers.iter().filter(mounts_ours);
    let named = partitions.iter().map(|partition| desired::controller_of(partition, &basis.objects));
    let clusters = mounting
        .map(ResourceExt::name_any)
        .chain(named)
        .chain(sets.iter().map(|set| node_sets::controller_of(set).to_owned()))
        .collect();
    Ok((Arc::new(basis), clusters))
}
