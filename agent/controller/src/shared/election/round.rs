//! This replica's part in the election, one round at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sna_api::client::KubeError;
use tokio::time::Instant;

use super::assignment::assign;
use super::handover::{LeaseAction, LeaseHolder, LeaseState, PreferredLeader};
use super::leases::LeaseClient;
use super::observed::{ElectionLeases, REPLICA_PREFIX};
use super::term::RenewalTime;
use super::{LeaderScope, Leadership, Term};
use crate::shared::context::Context;

const RENEW_EVERY: Duration = Duration::from_secs(2);
const RESPONSIVE_WITHIN: Duration = Duration::from_secs(3);

/// For each scope that this replica may lead, or has yet to give up.
pub type Candidacies = BTreeMap<LeaderScope, Candidacy>;

#[derive(Default)]
pub struct Candidacy {
    lease: LeaseState,
    term: Option<Arc<Term>>,
}

pub struct ElectionRound<'a> {
    context: &'a Context,
    leases: &'a LeaseClient,
    observed: ElectionLeases,
    now: Instant,
}

impl<'a> ElectionRound<'a> {
    pub fn new(context: &'a Context, leases: &'a LeaseClient) -> Self {
        Self { context, leases, observed: leases.observed.borrow().clone(), now: Instant::now() }
    }

    pub async fn run(self, candidacies: &mut Candidacies, stopping: bool) -> Result<(), KubeError> {
        let cluster_map = self.context.leadership.borrow().cluster_map.clone();
        let preferred = match &cluster_map {
            _ if stopping => BTreeMap::new(),
            Some(map) => self.preferred(&map.clusters),
            None => self.preferred(&BTreeSet::new()),
        };
        preferred.keys().for_each(|scope| _ = candidacies.entry(scope.clone()).or_default());
        let in_use = candidacies.keys().map(LeaderScope::lease_name).chain([self.own_lease()]).collect();
        let abandoned = self.observed.abandoned(&in_use, self.now);

        let writes = candidacies.iter_mut().map(|(scope, candidacy)| {
            self.reconcile(scope, candidacy, *preferred.get(scope).unwrap_or(&PreferredLeader::NotUs))
        });
        let deletions = abandoned.iter().map(|(name, version)| self.leases.delete(name, Some(version)));
        let renewal = self.renew_own_lease(cluster_map.is_some() && !stopping);
        let (written, deleted, renewed) = tokio::join!(join_all(writes), join_all(deletions), renewal);

        let observed = self.leases.observed.borrow();
        candidacies.retain(|scope, candidacy| {
            let is_held = observed.holder(&scope.lease_name(), self.now) == Some(&self.context.replica.name);
            is_held || candidacy.term.is_some() || preferred.contains_key(scope)
        });
        written.into_iter().chain(deleted).chain([renewed]).collect()
    }

    fn own_lease(&self) -> String {
        format!("{REPLICA_PREFIX}{}", self.context.replica.id)
    }

    fn preferred(&self, clusters: &BTreeSet<String>) -> BTreeMap<LeaderScope, PreferredLeader> {
        let (us, alive) = (&self.context.replica.name, self.observed.replicas(self.now));
        let replicas = alive.keys().chain([us]).cloned().collect();
        let preferred = |replica: &str| match alive.get(replica) {
            Some(at) if replica != us => {
                PreferredLeader::Other { responsive: self.now < *at + RESPONSIVE_WITHIN }
            }
            _ => PreferredLeader::Us,
        };
        let assigned = assign(clusters, &replicas).into_iter();
        // The namespace is little work, so it stays with whoever took it.
        assigned
            .map(|(cluster, replica)| (LeaderScope::Cluster(cluster.to_owned()), preferred(replica)))
            .chain([(LeaderScope::Namespace, PreferredLeader::Us)])
            .collect()
    }

    /// Tells the others whether this replica can take clusters.
    async fn renew_own_lease(&self, available: bool) -> Result<(), KubeError> {
        let name = self.own_lease();
        match self.observed.get(&name) {
            None if !available => Ok(()),
            Some(_) if !available => self.leases.delete(&name, None).await,
            Some(observed) if self.now < observed.changed + RENEW_EVERY => Ok(()),
            observed => {
                let version = observed.and_then(|observed| observed.version.as_deref());
                self.leases.compare_and_swap(&name, version, Some(&self.context.replica.name)).await.map(drop)
            }
        }
    }

    async fn reconcile(
        &self,
        scope: &LeaderScope,
        candidacy: &mut Candidacy,
        preferred: PreferredLeader,
    ) -> Result<(), KubeError> {
        let (name, us) = (scope.lease_name(), self.context.replica.name.as_str());
        let version = self.observed.get(&name).and_then(|observed| observed.version.as_deref());
        let holder = match self.observed.holder(&name, self.now) {
            Some(holder) if holder == us => LeaseHolder::Us,
            Some(_) => LeaseHolder::Other,
            None => LeaseHolder::Nobody,
        };
        if holder != LeaseHolder::Us {
            candidacy.term.take().inspect(|term| term.end());
        }
        let giving_up = candidacy.term.as_ref().is_some_and(|term| term.is_closed());
        let preferred = if giving_up { PreferredLeader::NotUs } else { preferred };
        match candidacy.lease.decide(holder, preferred, self.now) {
            LeaseAction::Wait => {}
            LeaseAction::GiveUp => {
                let is_idle = candidacy.term.as_ref().is_none_or(|term| term.close());
                self.context.leadership.send_if_modified(Leadership::drop_ended_terms);
                if is_idle {
                    candidacy.term.take().inspect(|term| term.end());
                    self.leases.compare_and_swap(&name, version, None).await?;
                }
            }
            LeaseAction::Hold => {
                let is_fresh = |term: &Arc<Term>| term.is_open() && term.since_renewal() < RENEW_EVERY;
                if version.is_some() && candidacy.term.as_ref().is_some_and(is_fresh) {
                    return Ok(());
                }
                let sent = RenewalTime::now();
                if self.leases.compare_and_swap(&name, version, Some(us)).await?
                    && !candidacy.term.as_ref().is_some_and(|term| term.extend(sent))
                {
                    let term = candidacy.term.insert(Arc::new(Term::new(sent))).clone();
                    self.context.leadership.send_modify(|led| _ = led.terms.insert(scope.clone(), term));
                    tracing::info!("This replica now leads {scope}.");
                }
            }
        }
        Ok(())
    }
}
