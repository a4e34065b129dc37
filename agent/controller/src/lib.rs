//! The controller: what needs the whole fleet or Slinky's objects.
//!
//! | Task | Reads | Writes |
//! |---|---|---|
//! | `pools` | Slinky's objects, HostPools | bundles, pool status |
//! | `mirror` | Slurm | `status.slurm` |
//! | `admission` | JoinRequests | members, identities |
//! | `members` | members, Leases | leave orders, finalizers, `Unknown` |
//! | `cordons` | Nodes | `spec.drain.cordon`, guard pods |
//! | `topology` | what hosts see, Nodes | topology.yaml, `spec.assigned.place`, tier labels, `status.topology` |
//! | `sweep` | accounts | removes or mends what is left over |

mod admission;
mod bundle;
mod context;
mod cordons;
mod guards;
mod heartbeats;
mod identity;
mod members;
mod metrics;
mod mirror;
mod pool_status;
mod pools;
mod presence;
mod release;
mod removal;
mod requesters;
mod secrets;
pub mod slinky;
mod sweep;
pub mod tokens;
mod topology;

use std::sync::Arc;

use anyhow::{Context as _, bail};
use kube::api::ListParams;
use kube::runtime::{Controller, watcher};
use kube::{Api, Client};
use sna_api::NodeSetMember;
use sna_api::client::call_opt;

use crate::context::Context;
pub use crate::identity::revoke;
pub use crate::metrics::reference as metrics_reference;
pub use crate::release::{release_if_terminating, release_members};

/// Runs in the client's namespace until the process ends.
pub async fn run(client: Client, listen: sna_metrics::Listen) -> anyhow::Result<()> {
    let api: Api<NodeSetMember> = Api::default_namespaced(client.clone());
    if call_opt(api.list(&ListParams::default().limit(1))).await.context("cannot list members")?.is_none() {
        bail!(sna_api::manifests::NOT_INSTALLED);
    }
    let members = Controller::new(api, watcher::Config::default());
    let context = Arc::new(Context::new(client, members.store())?);
    let listener = listen.bind().await?;
    tracing::info!(namespace = context.namespace(), "the controller is running");
    tokio::select! {
        () = members::run(members, context.clone()) => {}
        () = heartbeats::run(&context) => {}
        () = pools::run(&context) => {}
        () = mirror::run(&context) => {}
        () = admission::run(context.clone()) => {}
        () = cordons::run(&context) => {}
        () = topology::run(&context) => {}
        () = presence::run(&context) => {}
        () = sweep::run(&context) => {}
        () = sna_metrics::serve(listener, async |route| metrics::answer(&context, route)) => {}
    }
    bail!("a task of the controller ended")
}
