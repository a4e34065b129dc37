//! Keeps a node closed for a `spec.drain` or a power cycle that its agent has not acted on.
//!
//! A host that is off does not hear of the drain, and may boot while Kubernetes is away. So the hold is
//! put where the host will look in any case: in Slurm.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::names::NodeName;
use sna_plan::node::{ReservedBy, drain_for_absent_agent};
use sna_plan::repair::PowerCause;
use sna_plan::{Hold, HoldSource, NodeLookup};
use sna_slurm::{MAX_CLOCK_SKEW, NodeUpdate, Rest, Slurm, SlurmError, StateChange};

use crate::shared::context::Context;

/// A live agent closes its node well within this, and so costs Slurm no second reservation.
const GRACE: Duration = Duration::from_secs(1);
/// Agents that close their nodes at once wait for each other, and our requests would only add to their queue.
const GRACE_FOR_EACH_OTHER: Duration = Duration::from_millis(100);
const MAX_GRACE: Duration = Duration::from_secs(60);
/// Slurm shows a reservation in the node's state up to 5 s late.
const RECHECK: Duration = Duration::from_secs(10);
/// Shorter than any time that another replica can have led for.
const LISTING_LIFE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum HoldReservation {
    /// Slurm's MAINTENANCE flag does not say whose reservation it is. Without this entry, each of the agent's
    /// own reservations would cost Slurm a request from us.
    Absent,
    Requested,
}

/// The names of a cluster's reservations.
type ReservationListing = Shared<BoxFuture<'static, Result<Arc<HashSet<String>>, SlurmError>>>;

#[derive(Default)]
struct HoldState {
    /// An earlier leader may have reserved a node that has no entry.
    known: HashMap<String, HoldReservation>,
    /// By node whose agent has yet to act on a hold: since when, and for how long it may.
    awaited: HashMap<String, (Instant, Duration)>,
    /// By pool, with when it was asked for.
    listings: HashMap<String, (Instant, ReservationListing)>,
}

impl HoldState {
    fn record(&mut self, node: &str, reservation: HoldReservation) {
        self.awaited.remove(node);
        self.known.insert(node.to_owned(), reservation);
    }

    fn grace_left(&mut self, node: &str, now: Instant) -> Duration {
        let others = self.awaited.len() - usize::from(self.awaited.contains_key(node));
        let fair = GRACE + GRACE_FOR_EACH_OTHER.saturating_mul(others.try_into().unwrap_or(u32::MAX));
        let (since, grace) = self.awaited.entry(node.to_owned()).or_insert((now, GRACE));
        *grace = fair.clamp(*grace, MAX_GRACE);
        grace.saturating_sub(now - *since)
    }

    /// A new leader asks about every closed node at once, and one list answers for them all.
    fn listing(&mut self, pool: &str, rest: Rest) -> ReservationListing {
        self.listings.retain(|_, (asked, _)| asked.elapsed() < LISTING_LIFE);
        let list =
            async move { Ok(Arc::new(rest.reservations().await?.into_iter().map(|it| it.name).collect())) };
        self.listings
            .entry(pool.to_owned())
            .or_insert_with(|| (Instant::now(), list.boxed().shared()))
            .1
            .clone()
    }
}

/// What this leader knows of its reservations.
#[derive(Default)]
pub struct HoldReservations(Mutex<HoldState>);

impl HoldReservations {
    fn lock(&self) -> MutexGuard<'_, HoldState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self, node: &str) {
        let mut state = self.lock();
        state.known.remove(node);
        state.awaited.remove(node);
    }
}

/// A hung host may wake just before its power is cut, and must get no job then.
fn holds(member: &NodeSetMember) -> impl Iterator<Item = Hold> {
    let order = member.pending_power_order().filter(|order| order.cause == PowerCause::Hung);
    member.spec.holds().chain(order.map(|_| Hold::new(HoldSource::Agent, "switching the power", "")))
}

/// Returns when to look again, if the member does not change before.
pub async fn reconcile(
    context: &Context,
    member: &NodeSetMember,
    reservations: &HoldReservations,
) -> anyhow::Result<Option<Duration>> {
    let (name, mirror) =
        (member.name_any(), member.mirror().map(|mirror| mirror.reading()).unwrap_or_default());
    // A new record is created drained, and its agent opens it only once it has heard from Kubernetes.
    let is_held = holds(member).next().is_some() && mirror != NodeLookup::Missing;
    let needs_hold = is_held && !member.is_closed_by_agent();
    let (Some(rest), Ok(node)) = (context.rest(member.pool()), name.parse::<NodeName>()) else {
        return Ok(needs_hold.then_some(GRACE));
    };
    let (slurm, known) = (Slurm::Rest(rest.clone()), reservations.lock().known.get(&name).copied());
    let record = |reservation| reservations.lock().record(&name, reservation);
    let in_maintenance = mirror.record().is_some_and(|record| record.maintenance);

    if !needs_hold {
        let is_reserved = match known {
            None if in_maintenance => {
                let listing = reservations.lock().listing(member.pool(), rest);
                listing.await?.contains(&ReservedBy::Controller.name(&name))
            }
            known => known == Some(HoldReservation::Requested),
        };
        if is_reserved {
            // Anyone's resume lifts a DRAIN, so only the agent's reservation replaces ours.
            if is_held && !slurm.is_reserved(&node, ReservedBy::Agent).await? {
                record(HoldReservation::Requested);
                return Ok(Some(RECHECK));
            }
            slurm.unreserve(&node, ReservedBy::Controller).await?;
        }
        if known.is_some() || mirror != NodeLookup::Unknown {
            record(HoldReservation::Absent);
        }
        return Ok(None);
    }
    match known {
        Some(HoldReservation::Absent) if !member.is_silent() => {
            let left = reservations.lock().grace_left(&name, Instant::now());
            if !left.is_zero() {
                return Ok(Some(left));
            }
        }
        Some(HoldReservation::Requested) if in_maintenance => return Ok(None),
        _ => {}
    }
    record(HoldReservation::Requested);
    match slurm.reserve(&node, ReservedBy::Controller, sna_api::now().saturating_sub(MAX_CLOCK_SKEW)).await {
        // The mirror tells of a resume, which brings the next reconcile.
        Err(SlurmError::Unsupported(_)) => drain(&slurm, &node, member).await.map(|()| None),
        reserved => Ok(reserved.map(|()| Some(RECHECK))?),
    }
}

async fn drain(slurm: &Slurm, node: &NodeName, member: &NodeSetMember) -> anyhow::Result<()> {
    let holds: Vec<_> = holds(member).collect();
    if let Some(reason) =
        slurm.node(node).await?.and_then(|found| drain_for_absent_agent(&found.record(), &holds))
    {
        slurm.update(node, &NodeUpdate::state(StateChange::Drain, Some(&reason))).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_has_a_second_and_longer_only_while_others_close_their_nodes_too() {
        let (mut state, start) = (HoldState::default(), Instant::now());
        let mut left = |node: &str, seconds| state.grace_left(node, start + Duration::from_secs(seconds));
        assert_eq!([left("alone", 0), left("alone", 1)], [GRACE, Duration::ZERO]);
        let graces: Vec<_> = (1..=1000).map(|number| left(&format!("n{number}"), 1)).collect();
        assert_eq!([graces[9], graces[999]], [2 * GRACE, MAX_GRACE]);
        assert_eq!(left("n10", 3), MAX_GRACE - 2 * GRACE);

        (1..1000).for_each(|number| state.record(&format!("n{number}"), HoldReservation::Absent));
        state.record("alone", HoldReservation::Requested);
        assert_eq!(state.grace_left("n1000", start + MAX_GRACE), GRACE);
        state.record("n1000", HoldReservation::Requested);
        assert_eq!(state.grace_left("n1", start + MAX_GRACE), GRACE);
    }
}
