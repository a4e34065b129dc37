//! The controller: what needs the whole fleet or Slinky's objects. [`run`] starts the leader election and
//! every reconciler.

mod reconcilers;
#[cfg(test)]
mod samples;
mod shared;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use kube::api::ListParams;
use kube::runtime::{Controller, WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use sna_api::NodeSetMember;
use sna_api::client::call_opt;

use crate::reconcilers::{accounts, admission, cordons, fleet, members, mirror, partitions, pools, topology};
use crate::shared::context::Context;
pub use crate::shared::exporter::reference as metrics_reference;
pub use crate::shared::identity::revoke;
pub use crate::shared::tokens;
pub use crate::shared::uninstall::{release_if_terminating, release_members};
use crate::shared::{election, exporter, watching};

/// Runs in the client's namespace until `stop`.
pub async fn run(
    client: Client,
    listen: sna_metrics::Listen,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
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
    let changes = watching::events(api, watcher::Config::default()).reflect(writer).applied_objects();
    let members = Controller::for_stream(changes, store).trigger_backoff(watching::backoff());
    let context = Arc::new(Context::new(client, members.store())?);
    let listener = listen.bind().await?;
    let (namespace, replica) = (context.namespace(), &context.replica.name);
    tracing::info!(namespace, replica, "The controller is running.");
    tokio::select! {
        () = election::run(&context, stop) => return Ok(()),
        () = members::run(members, context.clone()) => {}
        () = context.heartbeats.watch() => {}
        () = pools::run(&context) => {}
        () = fleet::run(&context) => {}
        () = partitions::run(&context) => {}
        () = mirror::run(&context) => {}
        () = admission::run(context.clone()) => {}
        () = cordons::run(&context) => {}
        () = topology::run(&context) => {}
        () = accounts::run(&context) => {}
        () = sna_metrics::serve(listener, async |route| exporter::answer(&context, route)) => {}
    }
    bail!("a task of the controller has ended unexpectedly")
}
