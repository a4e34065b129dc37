//! Records the agent's Events on its member.

use std::time::Duration;

use kube::{Client, Resource};
use sna_api::events::{self, Event};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::state::KubeSync;

/// A node without jobs is drained well within this.
const AT_ONCE: Duration = Duration::from_secs(3);

impl KubeSync {
    pub async fn record_events(&self, client: &Client, queue: &mut mpsc::Receiver<Event>) {
        let (mut cluster, mut draining_since) = (self.cluster.subscribe(), None::<Instant>);
        loop {
            let known = cluster.wait_for(|cluster| cluster.member().is_some()).await;
            let Some(member) = known.ok().and_then(|cluster| cluster.member().cloned()) else { return };
            let Some(event) = queue.recv().await else { return };
            // The drain of an idle node costs one write. The journal has both lines.
            if event.reason == "Drained" && draining_since.take().is_some_and(|at| at.elapsed() < AT_ONCE) {
                continue;
            }
            let (member, is_draining) =
                (cluster.borrow().member().cloned().unwrap_or(member), event.reason == "Draining");
            events::publish(event, client, "agent", member.object_ref(&())).await;
            draining_since = is_draining.then(Instant::now).or(draining_since);
        }
    }
}
