//! The host's link to Kubernetes: two watches, a Lease, its status and its Events.
//!
//! It runs beside the daemon's loop, so that a slow API server never delays a drain.

mod heartbeat;
mod status;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use kube::Client;
use sna_api::NodeSetMember;
use sna_api::client::{Credentials, KubeError};
use sna_api::events::Event;
use sna_api::names::NodeName;
use tokio::sync::{mpsc, watch};

use self::heartbeat::{HeartbeatSchedule, Outlook};
pub use self::status::Outgoing;
pub use self::watches::{fetch_secrets, fetch_supply};
use crate::state::{PoolConfig, Store};

/// What the link has learnt.
#[derive(Clone, Default)]
pub struct Cluster {
    pub client: Option<Client>,
    /// Counts clients, which cannot be compared.
    pub session: u64,
    pub contact: Connection,
    /// `Some(None)` once the member is known to be absent.
    pub member: Option<Option<Arc<NodeSetMember>>>,
    /// `member` is from a watch that still runs.
    pub member_is_watched: bool,
    pub supply: Option<Arc<PoolConfig>>,
    /// The pool that `supply` is from.
    pub supply_pool: String,
    /// The bundle's watch has answered.
    pub bundle_seen: bool,
    /// Why the newest bundle is not in use.
    pub bundle_problem: Option<String>,
    /// Seconds that our clock is ahead of the API server's.
    pub clock_skew: Option<i64>,
    /// The newest drain of another party that the member has shown, numbered in their order. A burst of
    /// changes after a gap in the network must not hide it.
    pub foreign_drain: Option<(u64, String)>,
}

impl Cluster {
    pub fn member(&self) -> Option<&Arc<NodeSetMember>> {
        self.member.as_ref()?.as_ref()
    }

    /// A drain or a removal that has been ordered would be known.
    pub fn is_current(&self) -> bool {
        self.contact == Connection::Connected
            && self.member_is_watched
            && self.member().is_some_and(|member| member.has_host())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Connection {
    #[default]
    Connecting,
    Connected,
    /// The credential is expired or revoked.
    Refused,
    Lost(String),
}

impl Connection {
    fn after(error: &KubeError) -> Self {
        if matches!(error.code(), Some(401 | 403)) { Self::Refused } else { Self::Lost(error.to_string()) }
    }
}

impl std::fmt::Display for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Connecting => "connecting",
            Self::Connected => "connected",
            Self::Refused => {
                "the host's credential is expired or revoked: run `join` with a new token, or `leave`"
            }
            Self::Lost(cause) => cause,
        })
    }
}

pub struct KubeSync {
    pub node: NodeName,
    pub pool: watch::Receiver<String>,
    pub store: Store,
    pub cluster: watch::Sender<Cluster>,
    pub outgoing: watch::Receiver<Option<Outgoing>>,
    pub heartbeat: watch::Receiver<Duration>,
    /// False on a machine that the member may belong to no longer, which then only reads.
    pub speaks: watch::Receiver<bool>,
}

/// Capped and jittered, so that a fleet does not return all at once.
pub fn retry_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    let builder =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(longest);
    builder.with_jitter().without_max_times().build()
}

fn backoff() -> impl Iterator<Item = Duration> {
    retry_pauses(Duration::from_secs(15))
}

impl KubeSync {
    /// Every session begins with a beat. Beats are spread evenly over a fleet, so its return from an
    /// outage is too.
    pub async fn run(self, mut notes: mpsc::Receiver<Event>) {
        let mut rhythm = HeartbeatSchedule::new(self.heartbeat.clone());
        while !notes.is_closed() {
            rhythm.wait().await;
            let (login, client) = match self.connect().await {
                Ok(connected) => connected,
                Err(error) => {
                    self.set_contact(Connection::Lost(format!("{error:#}")));
                    rhythm.fail();
                    continue;
                }
            };
            if self.keep_alive(&client, &login, &mut rhythm).await != Outlook::Open {
                continue;
            }
            let beats = async {
                rhythm.wait().await;
                while self.keep_alive(&client, &login, &mut rhythm).await != Outlook::Over {
                    rhythm.wait().await;
                }
            };
            tokio::select! {
                () = beats => {}
                () = self.follow_member(&client) => {}
                () = self.follow_bundle(&client) => {}
                () = self.keep_status(&client) => {}
                () = self.record_events(&client, &mut notes) => {}
            }
            self.cluster.send_modify(|cluster| cluster.member_is_watched = false);
        }
    }

    /// A new client, so that no dead connection is used again.
    async fn connect(&self) -> anyhow::Result<(Credentials, Client)> {
        let login = self.store.login()?;
        let client = login.connect().await?;
        self.cluster.send_modify(|cluster| {
            cluster.client = Some(client.clone());
            cluster.session += 1;
        });
        Ok((login, client))
    }

    fn set_contact(&self, contact: Connection) {
        self.cluster.send_if_modified(|cluster| {
            let news = std::mem::discriminant(&cluster.contact) != std::mem::discriminant(&contact);
            if news && contact != Connection::Connected {
                tracing::warn!(node = %self.node, "Kubernetes: {contact}. Slurm goes on without it.");
            } else if news {
                tracing::info!(node = %self.node, "connected to Kubernetes");
            }
            std::mem::replace(&mut cluster.contact, contact.clone()) != contact
        });
    }
}

#[cfg(test)]
mod tests {
    use sna_api::names::FINALIZER;

    use super::*;

    #[test]
    fn only_a_watched_member_that_has_its_host_is_current() {
        let declared = NodeSetMember::new("n1", Default::default());
        let mut joined = declared.clone();
        joined.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        let is_current = |contact, member: Option<&NodeSetMember>, member_is_watched| {
            let member = Some(member.cloned().map(Arc::new));
            Cluster { contact, member, member_is_watched, ..Cluster::default() }.is_current()
        };
        assert!(is_current(Connection::Connected, Some(&joined), true));
        assert!(!is_current(Connection::Connected, Some(&joined), false));
        assert!(!is_current(Connection::Connected, Some(&declared), true));
        assert!(!is_current(Connection::Connected, None, true));
        assert!(!is_current(Connection::Refused, Some(&joined), true));
    }
}
