//! Keeps a node closed for a `spec.drain` or a power cycle that its agent has not acted on.
//!
//! A host that is off does not hear of the drain, and may boot while Kubernetes is away. So the hold is
//! put where the host will look in any case: in Slurm.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::names::NodeName;
use sna_plan::node::{ReservedBy, drain_for_absent_agent};
use sna_plan::repair::PowerCause;
use sna_plan::{Hold, HoldSource, NodeLookup};
use sna_slurm::{MAX_CLOCK_SKEW, NodeUpdate, Slurm, SlurmError, StateChange};

use crate::shared::context::Context;

/// A live agent closes its node well within this, and so costs Slurm no second reservation.
const GRACE: Duration = Duration::from_secs(1);
/// Slurm shows a reservation in the node's state up to 5 s late.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum HoldReservation {
    /// Slurm's MAINTENANCE flag does not say whose reservation it is. Without this entry, each of the agent's
    /// own reservations would cost Slurm a request from us.
    Absent,
    DueAt(Instant),
    Requested,
}

/// What this leader knows of its reservations. An earlier leader may have reserved a node that has no entry.
#[derive(Default)]
pub struct HoldReservations(Mutex<HashMap<String, HoldReservation>>);

impl HoldReservations {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, HoldReservation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self, node: &str) {
        self.lock().remove(node);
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
    let rest = context.rest(member.pool());
    let (Some(slurm), Ok(node)) = (rest.map(Slurm::Rest), name.parse::<NodeName>()) else {
        return Ok(needs_hold.then_some(GRACE));
    };
    let known = reservations.lock().get(&name).copied();
    let record = |state| reservations.lock().insert(name.clone(), state);
    let in_maintenance = mirror.record().is_some_and(|record| record.maintenance);

    if !needs_hold {
        if known.map_or(in_maintenance, |known| known == HoldReservation::Requested) {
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
    let now = Instant::now();
    match known {
        Some(HoldReservation::Absent) if !member.is_silent() => {
            record(HoldReservation::DueAt(now + GRACE));
            return Ok(Some(GRACE));
        }
        Some(HoldReservation::DueAt(due)) if due > now => return Ok(Some(due - now)),
        Some(HoldReservation::Requested) if in_maintenance => return Ok(None),
        _ => record(HoldReservation::Requested),
    };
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
