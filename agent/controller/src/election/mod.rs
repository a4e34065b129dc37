//! Which replica acts for what. Each Slurm cluster has a Lease, and so has the rest of the namespace.
//!
//! A task writes inside [`Leadership::run`] or [`Leadership::run_for_pool`], and looks at everything
//! again when `Context::leadership` changes.

mod assignment;
mod candidate;
mod leadership;
mod leases;
mod replica;
mod seat;
mod sightings;
mod term;

use std::time::Duration;

use tokio::time::{sleep, timeout};

use self::candidate::Candidate;
pub use self::leadership::{ClusterMap, Leadership, Scope};
use self::leases::Leases;
pub use self::leases::{CLUSTER_LEASE_PREFIX, NAMESPACE_LEASE, delete_leases};
pub use self::replica::Replica;
pub use self::term::Term;
use crate::context::ControllerContext;
use crate::release::release_if_terminating;

/// A round with nothing due reads only memory.
const TICK: Duration = Duration::from_millis(250);
const TICK_WHILE_STOPPING: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(1);
const TIME_TO_STOP: Duration = term::GRACE.saturating_add(Duration::from_secs(1));

/// Returns after `stop`, once the Leases are given up.
pub async fn run(context: &ControllerContext, stop: impl Future<Output = ()>) {
    let leases = Leases::new(&context.client);
    let mut candidate = Candidate::new(context, &leases);
    let take_part = async {
        // A write that is cut off here makes the next one conflict, and so be repeated.
        tokio::select! { () = campaign(context, &leases, &mut candidate) => {}, () = stop => {} }
        let resign = async {
            while candidate.round(true).await.is_ok() && !candidate.holds_nothing() {
                sleep(TICK_WHILE_STOPPING).await;
            }
        };
        let _ = timeout(TIME_TO_STOP, resign).await;
    };
    tokio::select! { () = take_part => {}, () = leases.watch() => {}, () = watch_terms(context) => {} }
}

async fn campaign(context: &ControllerContext, leases: &Leases, candidate: &mut Candidate<'_>) {
    let (mut seen, mut leadership) = (leases.seen.subscribe(), context.leadership.subscribe());
    let _ = context.members.wait_until_ready().await;
    let _ = seen.wait_for(|seen| seen.complete).await;
    if seen.borrow().unelected_runs(tokio::time::Instant::now()) {
        tracing::info!(
            "waiting until the controller of an older release, which elects no leader, has stopped"
        );
    }
    let mut last_error = None;
    loop {
        let error = candidate.round(false).await.err();
        let text = error.as_ref().map(ToString::to_string);
        if let Some(error) = error {
            if text != last_error {
                tracing::warn!(%error, "a Lease of the election was not written");
            }
            // A namespace that is being deleted takes no new Lease, and would wait for our finalizers.
            if error.code() == Some(403)
                && let Err(error) = release_if_terminating(&context.client).await
            {
                tracing::debug!(%error, "the namespace was not looked at");
            }
            sleep(RETRY).await;
        } else {
            tokio::select! { _ = seen.changed() => {}, _ = leadership.changed() => {}, () = sleep(TICK) => {} }
        }
        last_error = text;
    }
}

/// Apart from the rounds, which may be waiting for the API server.
async fn watch_terms(context: &ControllerContext) {
    loop {
        sleep(TICK).await;
        context.leadership.send_if_modified(Leadership::drop_ended_terms);
    }
}
