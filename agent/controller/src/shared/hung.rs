//! Tells a host that is hung from one that is away for a reason.

use sna_api::NodeSetMember;
use sna_plan::ConditionType::Ready;
use sna_plan::node::Power;
use sna_plan::repair::RepairSettings;
use sna_plan::{HoldSource, Seconds, SlurmNode};

/// `None` while its agent is heard from.
pub fn silent_for(member: &NodeSetMember, now: Seconds) -> Option<Seconds> {
    let ready = member.condition(Ready).filter(|_| member.is_silent())?;
    Some(now.saturating_sub(u64::try_from(ready.last_transition_time.0.as_second()).ok()?))
}

/// Slurm has given up the node's jobs, and neither it nor a person has taken the host down.
pub fn slurm_has_lost(record: &SlurmNode) -> bool {
    record.down
        && record.not_responding
        && record.idle
        && record.power == Power::On
        && !record.closed_by_another()
}

/// By the member alone, and so perhaps out of date.
pub fn is_hung(member: &NodeSetMember, settings: &RepairSettings, now: Seconds) -> bool {
    if !settings.power_cycle
        || silent_for(member, now).is_none_or(|silence| silence < settings.hung_seconds())
    {
        return false;
    }
    let (Some(mirror), Some(agent)) = (member.mirror(), member.agent()) else { return false };
    let work = agent.work.clone().unwrap_or_default();
    let mut holds = member.status.iter().flat_map(|status| &status.holds);
    // Whoever drains a host or shuts it down may be in its firmware's menu, or installing it.
    let is_theirs = !member.spec.drain.is_empty()
        || holds.any(|hold| hold.source == HoldSource::Host)
        || mirror.reason.contains("shutting down") && !work.away;
    let is_out = member.is_deleted() || member.pod().is_some() || work.quarantined || agent.boot.is_empty();
    !is_theirs && !is_out && mirror.reading().record().is_some_and(slurm_has_lost)
}
