//! Keeps the host in step with Kubernetes: two watches, a Lease, its status, its history and its Events.
//!
//! It runs beside the daemon's loop, so that a slow API server never delays a drain.

mod credential;
mod events;
mod heartbeat;
mod history;
mod mailbox;
mod schedule;
mod state;
mod status;
mod watches;

use kube::Client;
use sna_api::client::Credentials;
use sna_api::events::Event;
use sna_api::token::TokenClaims;
use tokio::sync::mpsc;

use self::schedule::{HeartbeatSchedule, SessionHealth};
pub use self::state::{Connection, KubeCache, KubeSync, StatusUpdate};

impl KubeSync {
    /// Every session begins with a beat. Beats are spread evenly over a fleet, so its return from an
    /// outage is too.
    pub async fn run(self, mut events: mpsc::Receiver<Event>) {
        let mut schedule = HeartbeatSchedule::new(self.heartbeat.clone(), self.cluster.subscribe());
        let mut stored_history = None;
        while !events.is_closed() {
            schedule.wait().await;
            let (credentials, client) = match self.connect().await {
                Ok(connected) => connected,
                Err(error) => {
                    self.set_contact(Connection::Lost(format!("{error:#}")));
                    schedule.fail();
                    continue;
                }
            };
            let is_back = schedule.is_failing();
            let mut health = self.keep_alive(&client, &credentials, &mut schedule).await;
            // A new client would cost a busy server a handshake, and forget its Retry-After.
            while health == SessionHealth::Busy {
                schedule.wait().await;
                health = self.keep_alive(&client, &credentials, &mut schedule).await;
            }
            if health == SessionHealth::Over {
                continue;
            }
            let claims = TokenClaims::of(&credentials.token);
            let beats = async {
                schedule.wait().await;
                while self.keep_alive(&client, &credentials, &mut schedule).await != SessionHealth::Over {
                    schedule.wait().await;
                }
            };
            tokio::select! {
                () = beats => {}
                () = self.follow_member(&client) => {}
                () = self.follow_bundle(&client) => {}
                () = self.keep_status(&client, claims.account_uid(), is_back) => {}
                () = self.keep_history(&client, &mut stored_history) => {}
                () = self.answer_requests() => {}
                () = self.record_events(&client, &mut events) => {}
            }
            self.cluster.send_modify(|cluster| cluster.member_is_watched = false);
        }
    }

    /// A new client, so that no dead connection is used again.
    async fn connect(&self) -> anyhow::Result<(Credentials, Client)> {
        let credentials = self.store.credentials()?;
        let client = credentials.connect().await?;
        self.cluster.send_modify(|cluster| {
            cluster.client = Some(client.clone());
            cluster.session += 1;
        });
        Ok((credentials, client))
    }

    fn set_contact(&self, contact: Connection) {
        self.cluster.send_if_modified(|cluster| {
            let changed = std::mem::discriminant(&cluster.contact) != std::mem::discriminant(&contact);
            if changed && contact != Connection::Connected {
                tracing::warn!(node = %self.node, "Kubernetes: {contact}. Slurm and its jobs keep running.");
            } else if changed {
                tracing::info!(node = %self.node, "connected to Kubernetes");
            }
            std::mem::replace(&mut cluster.contact, contact.clone()) != contact
        });
    }
}
