//! What the daemon and its tasks for Kubernetes tell each other.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::history::HistorySpec;
use sna_api::lease::HEARTBEAT_SECONDS;
use sna_api::member::MemberStatus;
use sna_api::names::NodeName;
use sna_host::pool_config::PoolConfig;
use sna_host::state::StateStore;
use tokio::sync::watch;

/// What the task that follows Kubernetes has learnt.
#[derive(Clone, Default)]
pub struct KubeCache {
    pub client: Option<Client>,
    /// Counts clients, which cannot be compared.
    pub session: u64,
    pub contact: Connection,
    /// `Some(None)` once the member is known to be absent.
    pub member: Option<Option<Arc<NodeSetMember>>>,
    /// `member` is from a watch that still runs.
    pub member_is_watched: bool,
    /// The Lease is live, while this machine only reads it.
    pub has_other_agent: bool,
    pub pool_config: Option<Arc<PoolConfig>>,
    /// The pool that `pool_config` is from.
    pub config_pool: String,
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

impl KubeCache {
    pub fn member(&self) -> Option<&Arc<NodeSetMember>> {
        self.member.as_ref()?.as_ref()
    }

    /// A large fleet's slower heartbeat. It is not for a host that Slurm misses, which must soon show that it lives.
    pub fn fleet_heartbeat(&self) -> Option<Duration> {
        let seconds = self.pool_config.as_ref()?.bundle.heartbeat_seconds?.clamp(HEARTBEAT_SECONDS, 600);
        let is_missed = self.member().is_some_and(|member| member.is_missed_by_slurm());
        (!is_missed).then(|| Duration::from_secs(seconds.into()))
    }

    /// A drain or a removal that has been ordered would be known.
    pub fn is_current(&self) -> bool {
        self.contact == Connection::Connected
            && self.member_is_watched
            && self.member().is_some_and(|member| member.has_host())
    }
}

#[derive(Clone, Debug, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Connection {
    #[default]
    Connecting,
    Connected,
    #[strum(
        to_string = "the host's credential is expired or revoked: run `join` with a new token, or `leave`"
    )]
    Refused,
    #[strum(to_string = "{0}")]
    Lost(String),
}

impl Connection {
    pub fn after(error: &KubeError) -> Self {
        if matches!(error.code(), Some(401 | 403)) { Self::Refused } else { Self::Lost(error.to_string()) }
    }
}

pub struct KubeSync {
    pub node: NodeName,
    pub pool: watch::Receiver<String>,
    pub store: StateStore,
    pub cluster: watch::Sender<KubeCache>,
    pub outgoing: watch::Receiver<Option<StatusUpdate>>,
    /// `None` while there is nothing to write.
    pub history: watch::Receiver<Option<HistorySpec>>,
    /// What the host's settings say, if anything.
    pub heartbeat: watch::Receiver<Option<Duration>>,
    /// False on a machine that the member may belong to no longer, which then only reads.
    pub may_write: watch::Receiver<bool>,
}

/// The agent's part of the status, and the spec that it answers.
#[derive(Clone, PartialEq)]
pub struct StatusUpdate {
    pub status: MemberStatus,
    pub generation: Option<i64>,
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
            KubeCache { contact, member, member_is_watched, ..KubeCache::default() }.is_current()
        };
        assert!(is_current(Connection::Connected, Some(&joined), true));
        assert!(!is_current(Connection::Connected, Some(&joined), false));
        assert!(!is_current(Connection::Connected, Some(&declared), true));
        assert!(!is_current(Connection::Connected, None, true));
        assert!(!is_current(Connection::Refused, Some(&joined), true));
    }
}
