//! What this replica leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sna_api::lease::{CLUSTER_LEASE_PREFIX, NAMESPACE_LEASE};

use super::term::Term;

const MAX_NAME_BYTES: usize = 253;

/// What one Lease gives the right to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum LeaderScope {
    /// Whatever belongs to no Slurm cluster.
    #[strum(to_string = "the namespace")]
    Namespace,
    /// By the name of its Slinky Controller.
    #[strum(to_string = "the Slurm cluster {0}")]
    Cluster(String),
}

impl LeaderScope {
    pub(super) fn lease_name(&self) -> String {
        match self {
            Self::Namespace => NAMESPACE_LEASE.to_owned(),
            Self::Cluster(name) if CLUSTER_LEASE_PREFIX.len() + name.len() > MAX_NAME_BYTES => {
                format!("{CLUSTER_LEASE_PREFIX}{}", sna_api::seal::fingerprint(&[name.as_bytes()]))
            }
            Self::Cluster(name) => format!("{CLUSTER_LEASE_PREFIX}{name}"),
        }
    }
}

/// The Slurm clusters, and which pool is whose.
#[derive(Default, PartialEq)]
pub struct ClusterMap {
    pub clusters: BTreeSet<String>,
    pools: BTreeMap<String, String>,
}

impl ClusterMap {
    /// `claims` are pairs of pool and cluster. Of a pool's claims, the last on a cluster that exists counts.
    pub fn new(clusters: BTreeSet<String>, claims: impl Iterator<Item = (String, String)>) -> Self {
        let mut pools = BTreeMap::new();
        pools.extend(claims.filter(|(_, cluster)| clusters.contains(cluster)));
        Self { clusters, pools }
    }
}

/// A clone loses what the replica loses, and gains nothing. So clone it before reading, and write
/// through that clone: what was read is then no older than the last leader's last write.
#[derive(Clone, Default)]
pub struct Leadership {
    pub(super) terms: BTreeMap<LeaderScope, Arc<Term>>,
    /// `None` until Slinky's objects have been read.
    pub cluster_map: Option<Arc<ClusterMap>>,
}

impl Leadership {
    pub fn term(&self, scope: &LeaderScope) -> Option<&Term> {
        self.terms.get(scope).map(|term| &**term).filter(|term| term.is_open())
    }

    pub fn term_of_pool(&self, pool: &str) -> Option<&Term> {
        let cluster = self.cluster_map.as_ref()?.pools.get(pool);
        self.term(&cluster.cloned().map_or(LeaderScope::Namespace, LeaderScope::Cluster))
    }

    /// Returns whether there were any.
    pub(super) fn drop_ended_terms(&mut self) -> bool {
        let ended = self.terms.extract_if(.., |_, term| !term.is_open());
        ended.inspect(|(scope, _)| tracing::info!("This replica no longer leads {scope}.")).count() > 0
    }

    /// Runs `step` while the scope is led. `None` if it is not, or the step was cut short.
    pub async fn run<T>(&self, scope: &LeaderScope, step: impl Future<Output = T>) -> Option<T> {
        self.term(scope)?.run(step).await
    }

    /// Like [`Self::run`], for the scope that the pool is in.
    pub async fn run_for_pool<T>(&self, pool: &str, step: impl Future<Output = T>) -> Option<T> {
        self.term_of_pool(pool)?.run(step).await
    }
}

#[cfg(test)]
mod tests {
    use super::super::term::RenewalTime;
    use super::*;

    #[test]
    fn every_pool_is_in_exactly_one_scope() {
        let claims =
            [("cpu", "a"), ("moved", "b"), ("moved", "a"), ("gpu", "b"), ("gpu", "gone"), ("lost", "gone")];
        let claims = claims.into_iter().map(|(pool, cluster)| (pool.to_owned(), cluster.to_owned()));
        let cluster_map = Arc::new(ClusterMap::new(["a".to_owned(), "b".to_owned()].into(), claims));
        let led = |scope, cluster_map| {
            let leadership =
                Leadership { terms: [(scope, Arc::new(Term::new(RenewalTime::now())))].into(), cluster_map };
            let pools = ["cpu", "moved", "gpu", "lost", "unknown"].into_iter();
            pools.filter(|pool| leadership.term_of_pool(pool).is_some()).collect::<Vec<_>>().join(" ")
        };
        let scopes =
            [LeaderScope::Cluster("a".into()), LeaderScope::Cluster("b".into()), LeaderScope::Namespace];
        let by_scope = scopes.map(|scope| led(scope, Some(cluster_map.clone())));
        assert_eq!(by_scope, ["cpu moved", "gpu", "lost unknown"]);
        assert_eq!(led(LeaderScope::Namespace, None), "");
    }
}
