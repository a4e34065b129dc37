//! Records the agent's Events on its member.

use std::time::Duration;

use kube::{Client, Resource};
use sna_api::events::{self, Event};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::state::KubeSync;

/// A node without jobs is drained well within this.
const MERGE_WITHIN: Duration = Duration::from_secs(3);

/// The next one or two Events. The drain of an idle node costs one write, although the journal has both lines.
async fn next_events(queue: &mut mpsc::Receiver<Event>) -> Option<Vec<Event>> {
    let first = queue.recv().await?;
    let second = match first.reason {
        "Draining" => timeout(MERGE_WITHIN, queue.recv()).await.ok().flatten(),
        _ => None,
    };
    Some(match second {
        Some(second) if second.reason == "Drained" => {
            vec![Event::normal(second.reason, format!("{} {}", second.text, first.text))]
        }
        second => [first].into_iter().chain(second).collect(),
    })
}

impl KubeSync {
    pub async fn record_events(&self, client: &Client, queue: &mut mpsc::Receiver<Event>) {
        let mut cluster = self.cluster.subscribe();
        loop {
            let known = cluster.wait_for(|cluster| cluster.member().is_some()).await;
            let Some(member) = known.ok().and_then(|cluster| cluster.member().cloned()) else { return };
            let Some(next) = next_events(queue).await else { return };
            let member = cluster.borrow().member().cloned().unwrap_or(member);
            for event in next {
                events::publish(event, client, "agent", member.object_ref(&())).await;
            }
        }
    }
}
