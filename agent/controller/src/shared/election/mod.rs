//! Which replica acts for what. Each Slurm cluster has a Lease, and so has the rest of the namespace.
//!
//! A reconciler writes inside [`Leadership::run`] or [`Leadership::run_for_pool`], and looks at everything
//! again when `Context::leadership` changes.
//!
//! No crate can take this over:
//! - kube-lease-manager 0.13.1 compares the holder's `renewTime` with the local wall clock, and its writes
//!   carry no resourceVersion. A replica whose clock is ahead would take a Lease that is still in use.
//! - kube-leader-election 0.44 needs kube 4, kube-coordinate 2.0.0-rc.0 kube 2, and kubert 0.25 kube 1.1.
//! - kube-runtime 5.3 has no leader election.

mod assignment;
mod handover;
mod leadership;
mod leases;
mod observed;
mod replica;
mod round;
mod term;

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::json;
use sna_api::client::call;
use sna_api::lease::{Lease, LeaseSpec};
use sna_api::names::{CONTROLLER_LEASE, MANAGER_LABEL, PRODUCT};
use tokio::time::{sleep, timeout};

pub use self::leadership::{ClusterMap, LeaderScope, Leadership};
use self::leases::LeaseClient;
pub use self::leases::delete_leases;
pub use self::replica::Replica;
use self::round::{Candidacies, ElectionRound};
pub use self::term::Term;
use crate::shared::context::Context;
use crate::shared::uninstall::release_if_terminating;

/// A round with nothing due reads only memory.
const TICK: Duration = Duration::from_millis(250);
const TICK_WHILE_STOPPING: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(1);
const CONTROLLER_LEASE_SECONDS: u64 = 30;
const TIME_TO_STOP: Duration = term::GRACE.saturating_add(Duration::from_secs(1));

/// Returns after `stop`, once the Leases are given up.
pub async fn run(context: &Context, stop: impl Future<Output = ()>) {
    let leases = LeaseClient::new(&context.client);
    let mut candidacies = Candidacies::new();
    let take_part = async {
        // A write that is cut off here makes the next one conflict, and so be repeated.
        tokio::select! { () = campaign(context, &leases, &mut candidacies) => {}, () = stop => {} }
        let resign = async {
            let round = || ElectionRound::new(context, &leases);
            while round().run(&mut candidacies, true).await.is_ok() && !candidacies.is_empty() {
                sleep(TICK_WHILE_STOPPING).await;
            }
        };
        let _ = timeout(TIME_TO_STOP, resign).await;
    };
    tokio::select! {
        () = take_part => {}
        () = leases.watch() => {}
        () = watch_terms(context) => {}
        () = renew_controller_lease(context) => {}
    }
}

async fn campaign(context: &Context, leases: &LeaseClient, candidacies: &mut Candidacies) {
    let (mut observed, mut leadership) = (leases.observed.subscribe(), context.leadership.subscribe());
    let _ = context.members.wait_until_ready().await;
    let _ = observed.wait_for(|observed| observed.complete).await;
    let mut last_error = None;
    loop {
        let error = ElectionRound::new(context, leases).run(candidacies, false).await.err();
        let text = error.as_ref().map(ToString::to_string);
        if let Some(error) = error {
            if text != last_error {
                tracing::warn!(%error, "Cannot write a Lease of the leader election.");
            }
            // A namespace that is being deleted takes no new Lease, and would wait for our finalizers.
            if error.code() == Some(403)
                && let Err(error) = release_if_terminating(&context.client).await
            {
                tracing::debug!(%error, "Cannot check whether the namespace is being deleted.");
            }
            sleep(RETRY).await;
        } else {
            tokio::select! { _ = observed.changed() => {}, _ = leadership.changed() => {}, () = sleep(TICK) => {} }
        }
        last_error = text;
    }
}

/// Apart from the rounds, which may be waiting for the API server.
async fn watch_terms(context: &Context) {
    loop {
        sleep(TICK).await;
        context.leadership.send_if_modified(Leadership::drop_ended_terms);
    }
}

/// The namespace's leader renews this Lease, by which `doctor` tells that a controller is running.
async fn renew_controller_lease(context: &Context) {
    let mut leadership = context.leadership.subscribe();
    let (api, params) = (context.api::<Lease>(), PatchParams::apply(PRODUCT).force());
    loop {
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": CONTROLLER_LEASE, "labels": {MANAGER_LABEL: PRODUCT}},
            "spec": LeaseSpec::renewed_now(Some(&context.replica.name), CONTROLLER_LEASE_SECONDS),
        }));
        let renew = call(api.patch(CONTROLLER_LEASE, &params, &lease));
        if let Some(Err(error)) = context.led().run(&LeaderScope::Namespace, renew).await {
            tracing::warn!(%error, "Cannot renew the Lease {CONTROLLER_LEASE}.");
        }
        let _ = timeout(Duration::from_secs(CONTROLLER_LEASE_SECONDS / 3), leadership.changed()).await;
    }
}
