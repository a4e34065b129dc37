//! Records the agent's Events on its member.

use kube::{Client, Resource};
use sna_api::events::{self, Event};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::state::KubeSync;

impl KubeSync {
    pub async fn record_events(&self, client: &Client, queue: &mut mpsc::Receiver<Event>) {
        let (mut cluster, mut next) = (self.cluster.subscribe(), None);
        loop {
            let known = cluster.wait_for(|cluster| cluster.member().is_some()).await;
            let Some(member) = known.ok().and_then(|cluster| cluster.member().cloned()) else { return };
            let Some(event) = take_when_due(queue, &mut next).await else { return };
            let member = cluster.borrow().member().cloned().unwrap_or(member);
            events::publish(event, client, "agent", member.object_ref(&())).await;
        }
    }
}

/// An Event's delay ends when another comes, which is then left in `next`.
async fn take_when_due(queue: &mut mpsc::Receiver<Event>, next: &mut Option<Event>) -> Option<Event> {
    let mut event = match next.take() {
        Some(event) => event,
        None => queue.recv().await?,
    };
    if !event.delay.is_zero() {
        let began = Instant::now();
        *next = timeout(event.delay, queue.recv()).await.ok().flatten();
        event.delay = began.elapsed();
    }
    Some(event)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_delayed_event_keeps_its_place_and_holds_up_no_other() {
        let ((sender, mut queue), mut next) = (mpsc::channel(3), None);
        for (reason, seconds) in [("first", 30), ("second", 0), ("third", 30)] {
            sender
                .try_send(Event { delay: Duration::from_secs(seconds), ..Event::normal(reason, "") })
                .unwrap();
        }
        for expected in [("first", 0), ("second", 0), ("third", 30)] {
            let event = take_when_due(&mut queue, &mut next).await.unwrap();
            assert_eq!((event.reason, event.delay.as_secs()), expected);
        }
    }
}
