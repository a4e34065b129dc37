//! The controller: what needs the whole fleet or Slinky's objects.
//!
//! | Task | Reads | Writes |
//! |---|---|---|
//! | `election` | Leases | Leases; the others write only for what this replica leads |
//! | `pools` | Slinky's objects, HostPools | bundles, pool status |
//! | `fleet` | HostPools, members | grants, standby, taints, the sums in pool status |
//! | `mirror` | Slurm | `status.slurm` |
//! | `admission` | JoinRequests | members, identities |
//! | `members` | members, Leases | leave orders, finalizers, `Unknown`, reservations for drains that no agent has heard of |
//! | `cordons` | Nodes | `spec.drain.cordon`, guard pods |
//! | `sweep` | accounts | removes or mends what is left over; follows moves |
//! | `partitions` | Partitions, slurm.conf, Slurm | the included file, partitions in Slurm, members' features |
//! | `topology` | what hosts see, Nodes | topology.yaml, `spec.assigned.place`, tier labels, `status.topology` |

mod admission;
mod bundle;
mod context;
mod cordons;
mod election;
mod fleet;
mod guards;
mod heartbeats;
mod holds;
mod identity;
mod members;
mod metrics;
mod mirror;
mod moves;
mod partitions;
mod pods;
mod pool_status;
mod pools;
mod presence;
mod problem;
mod release;
mod removal;
mod requesters;
#[cfg(test)]
mod samples;
mod secrets;
pub mod slinky;
mod sweep;
mod throttle;
pub mod tokens;
mod topology;
mod watching;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use kube::api::ListParams;
use kube::runtime::{Controller, WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use sna_api::NodeSetMember;
use sna_api::client::call_opt;

use crate::context::ControllerContext;
pub use crate::election::{CLUSTER_LEASE_PREFIX, NAMESPACE_LEASE};
pub use crate::identity::revoke;
pub use crate::metrics::reference as metrics_reference;
pub use crate::release::{release_if_terminating, release_members};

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
    let context = Arc::new(ControllerContext::new(client, members.store())?);
    let listener = listen.bind().await?;
    tracing::info!(
        namespace = context.namespace(),
        replica = context.replica.name,
        "the controller is running"
    );
    tokio::select! {
        () = election::run(&context, stop) => return Ok(()),
        () = members::run(members, context.clone()) => {}
        () = heartbeats::run(&context) => {}
        () = pools::run(&context) => {}
        () = fleet::run(&context) => {}
        () = partitions::run(&context) => {}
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
