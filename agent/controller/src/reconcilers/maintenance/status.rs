//! A HostMaintenance's status.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;
use sna_api::maintenance::{MaintenancePhase, MaintenanceStatus, OverlappingJob};
use sna_api::member::Mode;
use sna_api::{NodeSetMember, format_time};
use sna_plan::{Seconds, one_line};
use sna_slurm::hostlist;

use super::bookings::{BookingKey, BookingState, ClusterBookings};
use crate::shared::context::Context;
use crate::shared::election::Leadership;
use crate::shared::maintenance::ExpandedMaintenance;

const MAX_LISTED_JOBS: usize = 50;

/// `None` without names.
fn sentence<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names = hostlist::compress(names.map(String::as_str));
    (!names.is_empty()).then(|| format!("{what}: {}.", one_line(&names, 300)))
}

fn status(
    window: &ExpandedMaintenance,
    members: &[&NodeSetMember],
    states: &[&BookingState],
    now: Seconds,
) -> MaintenanceStatus {
    let among = |what: &str, test: &dyn Fn(&NodeSetMember) -> bool| {
        sentence(
            what,
            members.iter().filter(|member| test(member)).filter_map(|it| it.metadata.name.as_ref()),
        )
    };
    let owes_reboot = |member: &NodeSetMember| {
        let can_reboot = member.agent().is_some_and(|agent| agent.mode == Mode::Systemd);
        window.object.spec.reboot && can_reboot && member.rebooted_for() < window.start
    };
    let is_out = |member: &NodeSetMember| window.begun_on(member).is_some();
    let has_failed = |member: &NodeSetMember| member.work().is_some_and(|work| work.failure.is_some());
    let (phase, mut said) = match () {
        () if now < window.start => {
            (MaintenancePhase::Scheduled, vec![Some(format!("It begins at {}.", format_time(window.start)))])
        }
        () if now < window.end => (
            MaintenancePhase::Active,
            vec![
                Some(format!("It ends at {}.", format_time(window.end))),
                among("Still to reboot", &owes_reboot),
            ],
        ),
        () if members.iter().any(|member| is_out(member)) => {
            (MaintenancePhase::Overrunning, vec![among("Not back yet", &is_out)])
        }
        () => (
            MaintenancePhase::Finished,
            vec![
                Some(format!("It ended at {}.", format_time(window.end))),
                among("Did not reboot", &owes_reboot),
            ],
        ),
    };
    if phase != MaintenancePhase::Scheduled {
        said.push(among("Failed, as `slurm-node-agent status NAME` explains", &has_failed));
    }
    let known: BTreeSet<String> = members.iter().map(|member| member.name_any()).collect();
    said.insert(0, sentence("Not members that Slurm runs jobs on", window.hosts.difference(&known)));
    said.insert(0, window.problem.as_ref().map(|problem| format!("Correct spec.hosts: {problem}.")));
    said.extend(states.iter().map(|state| state.problem.clone()));
    let mut overlaps: Vec<_> = states.iter().flat_map(|state| &state.overlaps).collect();
    overlaps.sort_by_key(|(job, _)| (Reverse(job.ends_by().unwrap_or(u64::MAX)), job.job_id));
    let listed = overlaps.iter().take(MAX_LISTED_JOBS).map(|(job, hosts)| OverlappingJob {
        job: job.summary(),
        hosts: one_line(&hostlist::compress(hosts.iter().map(String::as_str)), 200),
    });
    MaintenanceStatus {
        observed_generation: window.object.metadata.generation.unwrap_or_default(),
        phase,
        hosts: members.len().try_into().unwrap_or(u32::MAX),
        reserved: !states.is_empty() && states.iter().all(|state| state.problem.is_none()),
        message: one_line(&said.into_iter().flatten().collect::<Vec<_>>().join(" "), 4000),
        overlap_count: overlaps.len().try_into().unwrap_or(u32::MAX),
        overlapping_jobs: listed.collect(),
    }
}

/// The leader of its first host's pool writes it.
pub async fn write(
    context: &Context,
    led: &Leadership,
    window: &ExpandedMaintenance,
    everyone: &[Arc<NodeSetMember>],
    clusters: &BTreeMap<String, ClusterBookings>,
) {
    let members: Vec<&NodeSetMember> = everyone.iter().map(|it| &**it).filter(|it| window.has(it)).collect();
    let key = BookingKey::Maintenance(window.name.clone());
    let states: Vec<_> = clusters.values().filter_map(|cluster| cluster.states.get(&key)).collect();
    let fresh = status(window, &members, &states, sna_api::now());
    if window.object.status.as_ref() == Some(&fresh) {
        return;
    }
    let pool = members.iter().min_by_key(|member| &member.metadata.name).map_or("", |member| member.pool());
    let patch = json!({"metadata": {"uid": window.object.uid()}, "status": fresh});
    if let Some(Err(error)) = led.run_for_pool(pool, context.patch_status(&*window.object, patch)).await {
        tracing::warn!(maintenance = window.name, %error, "Cannot write the status of a HostMaintenance.");
    }
}
