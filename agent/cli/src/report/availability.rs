//! How much of each day the hosts were free of faults.

use std::collections::HashMap;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_plan::Seconds;

use crate::faults::history::HostIncident;

pub const DAYS: u64 = 30;
const DAY: Seconds = 86_400;

/// The start of each of the last days in UTC, with the percentage. It has none before the first host had joined.
pub fn by_day(
    members: &[NodeSetMember],
    incidents: &[HostIncident],
    now: Seconds,
) -> Vec<(Seconds, Option<f64>)> {
    let created = |member: &NodeSetMember| {
        member.creation_timestamp().map_or(0, |at| at.0.as_second().max(0).cast_unsigned())
    };
    let mut joined: HashMap<String, Seconds> =
        members.iter().map(|it| (it.name_any(), created(it))).collect();
    // A host that has joined again is younger than its history.
    for HostIncident { host, incident, .. } in incidents {
        joined.entry(host.clone()).and_modify(|at| *at = incident.began.0.min(*at));
    }
    let share = |start: Seconds| {
        let within =
            |from: Seconds, to: Seconds| to.min(start + DAY).min(now).saturating_sub(from.max(start));
        let whole: Seconds = joined.values().map(|at| within(*at, now)).sum();
        let out =
            |it: &HostIncident| within(it.incident.began.0, it.incident.returned.map_or(it.until, |at| at.0));
        let lost: Seconds = incidents.iter().map(out).sum();
        (whole > 0).then(|| 100.0 * whole.saturating_sub(lost) as f64 / whole as f64)
    };
    (0..DAYS)
        .rev()
        .map(|ago| (now / DAY).saturating_sub(ago) * DAY)
        .map(|start| (start, share(start)))
        .collect()
}
