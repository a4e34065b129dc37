//! This replica's part in the election, one round at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sna_api::client::KubeError;
use tokio::time::Instant;

use super::assignment::assign;
use super::leases::{self, Leases, REPLICA_PREFIX};
use super::seat::{Heir, Holder, Move, Seat};
use super::sightings::Sightings;
use super::term::Moment;
use super::{Leadership, Scope, Term};
use crate::context::ControllerContext;

const RENEW_EVERY: Duration = Duration::from_secs(2);
const RESPONSIVE_WITHIN: Duration = Duration::from_secs(3);

pub struct Candidate<'a> {
    context: &'a ControllerContext,
    leases: &'a Leases,
    posts: BTreeMap<Scope, Post>,
}

#[derive(Default)]
struct Post {
    seat: Seat,
    term: Option<Arc<Term>>,
}

/// What one round goes by.
struct Round<'a> {
    context: &'a ControllerContext,
    leases: &'a Leases,
    seen: Sightings,
    now: Instant,
}

impl<'a> Candidate<'a> {
    pub fn new(context: &'a ControllerContext, leases: &'a Leases) -> Self {
        Self { context, leases, posts: BTreeMap::new() }
    }

    pub fn holds_nothing(&self) -> bool {
        self.posts.is_empty()
    }

    pub async fn round(&mut self, stopping: bool) -> Result<(), KubeError> {
        let seen = self.leases.seen.borrow().clone();
        let round = Round { context: self.context, leases: self.leases, seen, now: Instant::now() };
        let cluster_map = self.context.leadership.borrow().cluster_map.clone();
        let heirs = match &cluster_map {
            _ if stopping || round.seen.unelected_runs(round.now) => BTreeMap::new(),
            Some(cluster_map) => round.heirs(&cluster_map.clusters),
            None => round.heirs(&BTreeSet::new()),
        };
        for scope in heirs.keys() {
            self.posts.entry(scope.clone()).or_default();
        }
        let in_use = self.posts.keys().map(leases::name_of).chain([round.own_lease()]).collect();
        let litter = round.seen.litter(&in_use, round.now);

        let posts = self.posts.iter_mut();
        let posts =
            posts.map(|(scope, post)| round.tend(scope, post, *heirs.get(scope).unwrap_or(&Heir::NotUs)));
        let litter = litter.iter().map(|(name, version)| self.leases.delete(name, Some(version.clone())));
        let (posts, litter, shown) =
            tokio::join!(join_all(posts), join_all(litter), round.show(cluster_map.is_some() && !stopping));

        let seen = self.leases.seen.borrow();
        self.posts.retain(|scope, post| {
            let holder = seen.holder(&leases::name_of(scope), round.now);
            heirs.contains_key(scope) || post.term.is_some() || holder == Some(&self.context.replica.name)
        });
        posts.into_iter().chain(litter).chain([shown]).collect()
    }
}

impl Round<'_> {
    fn own_lease(&self) -> String {
        format!("{REPLICA_PREFIX}{}", self.context.replica.id)
    }

    fn heirs(&self, clusters: &BTreeSet<String>) -> BTreeMap<Scope, Heir> {
        let (us, heard) = (&self.context.replica.name, self.seen.replicas(self.now));
        let replicas = heard.keys().chain([us]).cloned().collect();
        let heir = |replica: &str| match heard.get(replica) {
            Some(at) if replica != us => Heir::Other { responsive: self.now < *at + RESPONSIVE_WITHIN },
            _ => Heir::Us,
        };
        let assigned = assign(clusters, &replicas).into_iter();
        // The namespace is little work, so it stays with whoever took it.
        assigned
            .map(|(cluster, replica)| (Scope::Cluster(cluster.to_owned()), heir(replica)))
            .chain([(Scope::Namespace, Heir::Us)])
            .collect()
    }

    /// Tells the others whether this replica can take clusters.
    async fn show(&self, available: bool) -> Result<(), KubeError> {
        let name = self.own_lease();
        match self.seen.leases.get(&name) {
            None if !available => Ok(()),
            Some(_) if !available => self.leases.delete(&name, None).await,
            Some(seen) if self.now < seen.changed + RENEW_EVERY => Ok(()),
            seen => {
                let version = seen.and_then(|seen| seen.version.as_deref());
                self.leases.swap(&name, version, Some(&self.context.replica.name)).await.map(drop)
            }
        }
    }

    async fn tend(&self, scope: &Scope, post: &mut Post, heir: Heir) -> Result<(), KubeError> {
        let (name, us) = (leases::name_of(scope), self.context.replica.name.as_str());
        let version = self.seen.leases.get(&name).and_then(|seen| seen.version.as_deref());
        let holder = match self.seen.holder(&name, self.now) {
            Some(holder) if holder == us => Holder::Us,
            Some(_) => Holder::Other,
            None => Holder::Nobody,
        };
        if holder != Holder::Us {
            post.term.take().inspect(|term| term.end());
        }
        let giving_up = post.term.as_ref().is_some_and(|term| term.is_closed());
        match post.seat.decide(holder, if giving_up { Heir::NotUs } else { heir }, self.now) {
            Move::Wait => {}
            Move::GiveUp => {
                let is_idle = post.term.as_ref().is_none_or(|term| term.close());
                self.context.leadership.send_if_modified(Leadership::drop_ended_terms);
                if is_idle {
                    post.term.take().inspect(|term| term.end());
                    self.leases.swap(&name, version, None).await?;
                }
            }
            Move::Hold => {
                let is_fresh = |term: &Arc<Term>| term.is_open() && term.since_renewal() < RENEW_EVERY;
                if version.is_some() && post.term.as_ref().is_some_and(is_fresh) {
                    return Ok(());
                }
                let sent = Moment::now();
                if self.leases.swap(&name, version, Some(us)).await?
                    && !post.term.as_ref().is_some_and(|term| term.extend(sent))
                {
                    let term = post.term.insert(Arc::new(Term::new(sent))).clone();
                    self.context
                        .leadership
                        .send_modify(|leadership| drop(leadership.terms.insert(scope.clone(), term)));
                    tracing::info!("leading {scope}");
                }
            }
        }
        Ok(())
    }
}
