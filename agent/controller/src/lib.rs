//! The controller: what needs the whole fleet or Slinky's objects. [`run`] starts the leader election and
//! every reconciler.

mod reconcilers;
#[cfg(test)]
mod samples;
mod shared;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use kube::Api;
use kube::api::ListParams;
use kube::runtime::{Controller, WatchStreamExt, reflector, watcher};
use sna_api::NodeSetMember;
use sna_api::client::call_opt;

use crate::reconcilers::{
    accounts, admission, cordons, fleet, histories, host_group, key_change, maintenance, members, mirror,
    mounts, partitions, pools, power, topology,
};
use crate::shared::context::Context;
pub use crate::shared::exporter::reference as metrics_reference;
pub use crate::shared::identity::revoke;
pub use crate::shared::uninstall::{release_if_terminating, release_members};
use crate::shared::{election, exporter, watching};
pub use crate::shared::{key_request, removed_nodes, setup, tokens};

fn trim(member: &mut NodeSetMember) {
    let mut owners = member.metadata.managed_fields.take().into_iter().flatten();
    member.metadata.managed_fields = owners.find(members::field_owners::is_unsafe).map(|it| vec![it]);
    // Only a host that has lost its disk reads these.
    if let Some(agent) = member.status.as_mut().and_then(|status| status.agent.as_mut()) {
        (agent.health, agent.resources) = (None, None);
    }
}

/// Runs in the configuration's namespace until `stop`.
pub async fn run(
    config: kube::Config,
    listen: sna_metrics::Listen,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let in_cluster = kube::Config::incluster().is_ok_and(|own| own.cluster_url == config.cluster_url);
    let client = sna_api::client::connect(config)?;
    let api: Api<NodeSetMember> = Api::default_namespaced(client.clone());
    let (mut stop, one) = (pin!(stop), ListParams::default().limit(1));
    let listed = tokio::select! {
        listed = call_opt(api.list(&one)) => listed,
        () = &mut stop => return Ok(()),
    };
    if listed.context("cannot list members")?.is_none() {
        bail!(sna_api::manifests::NOT_INSTALLED);
    }
    let (store, writer) = reflector::store();
    let events = watching::whole_events(api, watcher::Config::default()).modify(trim);
    let changes = watching::reflect_in_place(events, writer).applied_objects();
    let members = Controller::for_stream(changes, store).trigger_backoff(watching::backoff());
    let (history_store, history_writer) = reflector::store();
    let context = Arc::new(Context::new(client, in_cluster, members.store(), history_store)?);
    let listener = listen.bind().await?;
    let (namespace, replica) = (context.namespace(), &context.replica.name);
    tracing::info!(namespace, replica, "The controller is running.");
    tokio::select! {
        () = election::run(&context, stop) => return Ok(()),
        () = members::run(members, context.clone()) => {}
        () = context.heartbeats.watch() => {}
        () = pools::run(&context) => {}
        () = fleet::run(&context) => {}
        () = histories::run(&context, history_writer) => {}
        () = maintenance::run(&context) => {}
        () = power::run(&context) => {}
        () = partitions::run(&context) => {}
        () = mounts::run(&context) => {}
        () = mirror::run(&context) => {}
        () = admission::run(context.clone()) => {}
        () = cordons::run(&context) => {}
        () = topology::run(&context) => {}
        () = key_change::run(&context) => {}
        () = host_group::run(&context) => {}
        () = accounts::run(&context) => {}
        () = sna_metrics::serve(listener, async |route| exporter::answer(&context, route)) => {}
    }
    bail!("a task of the controller has ended unexpectedly")
}
