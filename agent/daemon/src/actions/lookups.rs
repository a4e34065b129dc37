//! What takes a name service or Kubernetes to find out.

use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::FutureExt;
use kube::Client;
use sna_api::Bundle;
use sna_host::desired::RecordSources;
use sna_host::machine;
use sna_host::network::ClusterAddresses;
use sna_host::pool_config::{PoolConfig, fetch_pool_config};
use sna_host::user::UserChange;

use crate::answers::{ActionFuture, ActionOutput, Lookups};
use crate::daemon::Daemon;

impl Daemon<'_> {
    pub fn look_up(&self) -> ActionFuture {
        let (pool, host, from) = (self.pool_config.clone(), self.state.host.clone(), self.state.pool.clone());
        let (client, wrong_user) = (self.sources.kube.client.clone(), self.answers.lookups.wrong_user);
        let node = self.state.node.clone();
        let to = Some(host.spec.node_set.clone()).filter(|to| *to != from && !to.is_empty());
        let inventory = self.sources.checks.inventory().filter(|_| to.is_some()).cloned();
        async move {
            let Some(pool) = pool else {
                let cause =
                    "the host has not yet received its pool's configuration (the bundle) from Kubernetes";
                let error = Some(cause.to_owned());
                return Ok(ActionOutput::Lookups(Box::new(Lookups { error, ..Lookups::default() })));
            };
            let bundle = &pool.bundle;
            let here = inventory.as_ref().map(|inventory| RecordSources {
                node: node.as_str(),
                bundle,
                settings: &host.settings,
                spec: &host.spec,
                inventory,
            });
            let destination = async {
                let config = read_destination(client, to.as_ref()?, here).await;
                Some((to.clone()?, config.map_err(|error| format!("the host stays in {from}: {error:#}"))))
            };
            let names = find_names(bundle, host.names.as_ref());
            let (user, names, destination) =
                tokio::join!(UserChange::needed(bundle.slurm_uid), names, destination);
            Ok(ActionOutput::Lookups(Box::new(Lookups {
                error: names.as_ref().err().or(user.as_ref().err()).map(|error| format!("{error:#}")),
                names: names.ok(),
                wrong_user: user.unwrap_or(wrong_user),
                destination,
            })))
        }
        .boxed_local()
    }
}

async fn find_names(bundle: &Bundle, known: Option<&ClusterAddresses>) -> anyhow::Result<ClusterAddresses> {
    let names = ClusterAddresses::work_out(bundle, known).await?;
    // A slurmd that is restarted toward a dead address never returns, and its jobs would be lost.
    if let Some(known) =
        known.filter(|known| (&known.slurmctld, known.address) != (&names.slurmctld, names.address))
    {
        names.check().await.with_context(|| format!("slurmd stays with slurmctld at {}", known.slurmctld))?;
    }
    Ok(names)
}

async fn read_destination(
    client: Option<Client>,
    pool: &str,
    here: Option<RecordSources<'_>>,
) -> anyhow::Result<Arc<PoolConfig>> {
    let client = client.context("Kubernetes cannot be reached")?;
    let absent =
        || format!("spec.nodeSet must name a ready HostPool of the same Slurm cluster, which {pool} is not");
    let config = fetch_pool_config(&client, pool).await.ok().with_context(absent)?;
    let here = here.context("the first checks are running")?;
    ensure!(config.bundle.controller == here.bundle.controller, absent());
    RecordSources { bundle: &config.bundle, ..here }
        .resources(machine::physical_memory_mib())
        .map_err(anyhow::Error::msg)?;
    Ok(Arc::new(config))
}
