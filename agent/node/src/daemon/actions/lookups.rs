//! What takes a name service or Kubernetes to find out.

use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::FutureExt;
use kube::Client;
use sna_api::Bundle;

use crate::daemon::Daemon;
use crate::daemon::execute::{Output, Work};
use crate::desired::Sources;
use crate::host::machine;
use crate::host::network::Names;
use crate::host::user::UserChange;
use crate::link::fetch_supply;
use crate::state::PoolConfig;

#[derive(Default)]
pub struct Lookups {
    /// `None` leaves the last ones in place.
    pub names: Option<Names>,
    /// The `slurm` user is not as the cluster needs it.
    pub wrong_user: Option<UserChange>,
    pub error: Option<String>,
    /// The pool that `spec.nodeSet` names, read before anything is drained for it.
    pub destination: Option<(String, Result<Arc<PoolConfig>, String>)>,
}

impl Daemon<'_> {
    pub(in crate::daemon) fn look_up(&self) -> Work {
        let (pool, host, from) = (self.pool_config.clone(), self.state.host.clone(), self.state.pool.clone());
        let (client, wrong_user) = (self.sources.cluster.client.clone(), self.answers.lookups.wrong_user);
        let to = Some(host.spec.node_set.clone()).filter(|to| *to != from && !to.is_empty());
        let inventory = self.sources.checks.inventory().filter(|_| to.is_some()).cloned();
        async move {
            let Some(pool) = pool else {
                let error = Some("the host has no bundle yet, and Kubernetes has not sent one".to_owned());
                return Ok(Output::Lookups(Box::new(Lookups { error, ..Lookups::default() })));
            };
            let bundle = &pool.bundle;
            let here = inventory.as_ref().map(|inventory| Sources {
                bundle,
                settings: &host.settings,
                spec: &host.spec,
                inventory,
            });
            let destination = async {
                let config = read_destination(client, to.as_ref()?, here).await;
                Some((to.clone()?, config.map_err(|error| format!("the host stays in {from}: {error:#}"))))
            };
            let (user, names, destination) = tokio::join!(
                UserChange::needed(bundle.slurm_uid),
                find_names(bundle, host.names.as_ref()),
                destination
            );
            Ok(Output::Lookups(Box::new(Lookups {
                error: names.as_ref().err().or(user.as_ref().err()).map(|error| format!("{error:#}")),
                names: names.ok(),
                wrong_user: user.unwrap_or(wrong_user),
                destination,
            })))
        }
        .boxed_local()
    }
}

async fn find_names(bundle: &Bundle, known: Option<&Names>) -> anyhow::Result<Names> {
    let names = Names::work_out(bundle, known).await?;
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
    here: Option<Sources<'_>>,
) -> anyhow::Result<Arc<PoolConfig>> {
    let client = client.context("Kubernetes cannot be reached")?;
    let absent =
        || format!("spec.nodeSet must name a ready HostPool of the same Slurm cluster, which {pool} is not");
    let config = fetch_supply(&client, pool).await.ok().with_context(absent)?;
    let here = here.context("the first checks are running")?;
    ensure!(config.bundle.controller == here.bundle.controller, absent());
    Sources { bundle: &config.bundle, ..here }
        .resources(machine::physical_memory_mib())
        .map_err(anyhow::Error::msg)?;
    Ok(Arc::new(config))
}
