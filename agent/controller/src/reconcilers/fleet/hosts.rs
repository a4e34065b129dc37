//! Members, as the fleet's decisions see them. Slurm's view wins over a host's report.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use sna_api::conditions::is_false;
use sna_api::rollout::SKIP;
use sna_api::{HostPool, NodeSetMember};
use sna_plan::ConditionType::Registered;
use sna_plan::fleet::{FleetHost, Grant, JobsEnd, TurnTiming};
use sna_plan::{HoldSource, Phase, Seconds, SlurmNode, is_own_reason};

/// In name order, without login hosts. A member whose `nodeSet` has only just been edited counts where it holds a grant.
pub fn members_of<'a>(pool: &HostPool, everyone: &'a [Arc<NodeSetMember>]) -> Vec<&'a NodeSetMember> {
    let (name, disruptions) =
        (pool.name_any(), pool.status.as_ref().map_or(&[][..], |status| &status.fleet.disruptions));
    let belongs = |member: &&NodeSetMember| {
        if member.has_joined() && member.is_misplaced() && !member.is_moving() {
            disruptions.iter().any(|disruption| member.metadata.name.as_ref() == Some(&disruption.member))
        } else {
            *member.pool() == name
        }
    };
    let mut members: Vec<_> =
        everyone.iter().map(|member| &**member).filter(|member| !member.is_login()).filter(belongs).collect();
    members.sort_by_key(|member| member.metadata.name.as_ref());
    members
}

fn record(member: &NodeSetMember) -> Option<SlurmNode> {
    member.mirror()?.reading().record().cloned()
}

fn is_leaving(member: &NodeSetMember) -> bool {
    member.is_deleted() || member.phase() == Phase::Leaving
}

/// A Slinky pod, or a host whose agent has not reported yet.
pub fn always_serves(member: &NodeSetMember) -> bool {
    !is_leaving(member) && (member.pod().is_some() || member.agent().is_none())
}

pub fn is_skipped(member: &NodeSetMember) -> bool {
    member.spec.drain.contains_key(SKIP)
}

pub fn has_given_back(member: &NodeSetMember, grant: &Grant) -> bool {
    member.work().is_some_and(|work| work.finished.as_ref() == Some(&grant.id))
}

/// The node is open and answers, or is kept closed by something other than its planned work.
pub fn slurm_shows_it_back(member: &NodeSetMember) -> bool {
    let held = member.status.as_ref().is_some_and(|status| !status.holds.is_empty());
    // Its slurmd failed before the work too, or the host would not have given its grant back.
    let stays_out = member.condition(Registered).is_some_and(is_false)
        || record(member).is_some_and(|record| record.down);
    record(member).is_some_and(|record| match record.closed() {
        true => held || stays_out || !is_own_reason(&record.reason),
        false => !record.not_responding,
    })
}

/// What Slurm says of the time at which hosts will be free.
#[derive(Default)]
pub struct JobOutlook {
    pub jobs_end: BTreeMap<String, JobsEnd>,
    /// The controller can make reservations in this cluster.
    pub can_book: bool,
}

fn timing(member: &NodeSetMember, is_busy: bool, outlook: &JobOutlook, now: Seconds) -> TurnTiming {
    let unread = if is_busy && member.awaits_turn() { JobsEnd::Unread } else { JobsEnd::Unknown };
    let is_urgent = (member.rebooted_for() + 1..=now).contains(&member.spec.urgent_reboot());
    TurnTiming {
        jobs_end: outlook.jobs_end.get(&member.name_any()).copied().unwrap_or(unread),
        may_backfill: outlook.can_book && !is_urgent,
        booked: member.turn_at(),
        awaits_window: member.work().is_some_and(|work| work.awaits_window),
        in_maintenance: member.spec.active_maintenance().is_some(),
    }
}

pub fn host(member: &NodeSetMember, grant: Option<&Grant>, outlook: &JobOutlook, now: Seconds) -> FleetHost {
    let record = record(member);
    let shows = |test: fn(&SlurmNode) -> bool| record.as_ref().is_some_and(test);
    let mut holds = member.status.iter().flat_map(|status| &status.holds);
    let may_ask =
        record.is_some() && !is_skipped(member) && !grant.is_some_and(|grant| has_given_back(member, grant));
    FleetHost {
        name: member.name_any(),
        wants: member.work().filter(|_| may_ask).map(|work| work.wants.clone()).unwrap_or_default(),
        granted: grant.map(|grant| grant.work.clone()),
        // A reservation shows late and lingers, so it counts only with the agent's report.
        open: shows(|record| !record.closed() && !record.not_responding) && member.phase() != Phase::Draining,
        idle: shows(|record| record.idle),
        unfit: member.spec.holds().next().is_some()
            || holds.any(|hold| hold.source != HoldSource::Agent)
            || member.work().is_some_and(|work| work.failure.is_some())
            || shows(|record| record.closed_by_another())
            || !member.is_switched_off()
                && shows(|record| record.down || record.closed() && !is_own_reason(&record.reason)),
        agent_alive: (!member.is_silent() || member.is_switched_off()) && !is_leaving(member),
        standby: (!always_serves(member) && !is_leaving(member)).then(|| member.stands_by()),
        timing: timing(member, shows(|record| record.busy), outlook, now),
    }
}
