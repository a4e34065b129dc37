//! The totals in a HostPool's status, and the conditions that say what holds its hosts up.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use sna_api::conditions::{is_false, is_true};
use sna_api::member::PENDING;
use sna_api::names::POOL_LABEL;
use sna_api::pool::FleetStatus;
use sna_api::{Bundle, HostPool, NodeSetMember};
use sna_plan::ConditionType::{
    BmcsUsable, ConfigApplied, ConfigValid, Healthy, HostsAlike, RolloutHealthy, VersionsSupported,
};
use sna_plan::burn_in::{PoolMedian, pool_medians};
use sna_plan::fleet::{Outlier, outliers};
use sna_plan::{Phase, one_line};
use sna_slurm::version::{self, Release};

use super::grants::GrantReview;
use super::hosts;
use super::lending::NodeTaints;
use super::repairs::RepairTurns;
use crate::shared::problem::PoolReason;
use crate::shared::problem::PoolReason::*;

/// As many as fit in a condition's message.
const MAX_OUTLIERS: usize = 5;
const MAX_MAINTENANCES: usize = 20;

pub struct PoolSummary<'a> {
    pub pool: &'a HostPool,
    pub members: &'a [&'a NodeSetMember],
    pub bundle: Option<&'a Bundle>,
    pub review: &'a GrantReview,
    pub repairs: &'a RepairTurns,
    pub taints: &'a NodeTaints,
}

/// The first host with its cause, and how many more there are.
fn first_of(mut hosts: impl Iterator<Item = (String, String)>) -> Option<String> {
    let (name, cause) = hosts.next()?;
    let cause = one_line(cause.trim_end_matches('.'), 400);
    Some(match hosts.count() {
        0 => format!("{name}: {cause}."),
        more => format!("{name} (and {more} more): {cause}."),
    })
}

impl PoolSummary<'_> {
    fn joined(&self) -> impl Iterator<Item = &NodeSetMember> {
        self.members.iter().copied().filter(|member| member.has_joined())
    }

    fn is_updated(&self, member: &NodeSetMember) -> bool {
        let revision = member.agent().map(|agent| &agent.revision);
        revision == self.bundle.map(|bundle| &bundle.revision)
            && member.current(ConfigApplied).is_some_and(is_true)
            && !member.work().is_some_and(|work| work.pending)
    }

    pub fn status(&self) -> FleetStatus {
        let count = |hosts: usize| u32::try_from(hosts).unwrap_or(u32::MAX);
        let version = self.bundle.and_then(|bundle| bundle.slurm_version.clone());
        let mut status = FleetStatus {
            hosts: count(self.members.len()),
            replicas: count(self.joined().filter(|member| !member.stands_by()).count()),
            selector: format!("{POOL_LABEL}={}", self.pool.name_any()),
            max_unavailable: count(self.review.limit),
            disruptions: self.review.disruptions.values().cloned().collect(),
            repairs: self.repairs.recorded.clone(),
            maintenance: self.maintenance(),
            test_medians: self.medians(),
            slurmctld_version: version.unwrap_or_default(),
            taints_nodes: self.taints.may_exist(self.pool),
            ..FleetStatus::default()
        };
        for member in self.members {
            let (phase, hardware) = (member.phase(), member.hardware());
            let [cpus, gpus] = hardware.map_or([0, 0], |found| [found.cpus, found.gpus]).map(u64::from);
            let ready = phase == Phase::Ready;
            status.ready_hosts += u32::from(ready);
            status.updated_hosts += u32::from(self.is_updated(member));
            status.drained_hosts += u32::from(matches!(phase, Phase::Draining | Phase::Drained));
            status.unhealthy_hosts += u32::from(member.condition(Healthy).is_some_and(is_false));
            status.quarantined_hosts += u32::from(member.work().is_some_and(|work| work.quarantined));
            status.standby_hosts += u32::from(phase == Phase::Standby);
            status.cpus += cpus;
            status.gpus += gpus;
            status.ready_cpus += cpus * u64::from(ready);
            status.ready_gpus += gpus * u64::from(ready);
        }
        status
    }

    pub fn conditions(&self) -> Vec<Condition> {
        vec![
            self.config_applied(),
            self.rollout_healthy(),
            self.versions(),
            self.hosts_alike(),
            self.bmcs_usable(),
        ]
    }

    fn maintenance(&self) -> Vec<String> {
        let orders = self.joined().filter_map(|member| member.spec.maintenance());
        let by_start: BTreeMap<_, _> = orders.map(|order| ((order.start.0, &order.name), order)).collect();
        by_start.into_values().take(MAX_MAINTENANCES).map(ToString::to_string).collect()
    }

    fn medians(&self) -> Vec<PoolMedian> {
        let tested = self.joined().filter_map(|member| Some((member.tests()?, member.hardware()?.kind())));
        let scores = tested.flat_map(|(tests, hardware)| {
            tests.results.iter().filter_map(move |result| {
                Some(PoolMedian {
                    test: result.name.clone(),
                    hardware: hardware.clone(),
                    score: result.score?,
                })
            })
        });
        pool_medians(scores, self.pool.status.as_ref().map_or(&[], |status| &status.fleet.test_medians))
    }

    fn bmcs_usable(&self) -> Condition {
        if self.pool.spec.bmc.is_none() {
            return NoBmcs.condition(BmcsUsable, "The pool has no spec.bmc, so no host's power is switched.");
        }
        let unusable = first_of(self.joined().filter_map(|member| {
            Some((member.name_any(), member.bmc().filter(|bmc| !bmc.usable)?.message.clone()))
        }));
        match unusable {
            Some(cause) => BmcUnusable.condition(BmcsUsable, cause),
            None if self.joined().any(|member| member.pod().is_none() && member.bmc().is_none()) => {
                NotChecked.condition(BmcsUsable, "Not every host's BMC has been asked yet.")
            }
            None => Confirmed.condition(BmcsUsable, "Each host's BMC answers, and is that machine's."),
        }
    }

    fn config_applied(&self) -> Condition {
        let not = |reason: PoolReason, message: String| reason.condition(ConfigApplied, message);
        if let Some(invalid) = self.pool.condition(ConfigValid).filter(|valid| is_false(valid)) {
            let message = format!("The hosts keep the last valid settings. {}", invalid.message);
            return not(InvalidConfig, message);
        }
        if let Some(problem) = &self.taints.problem {
            return not(NodesNotTainted, problem.clone());
        }
        let behind: Vec<_> =
            self.joined().filter(|member| !self.is_updated(member) && !hosts::is_skipped(member)).collect();
        if behind.is_empty() {
            return Applied.condition(ConfigApplied, "Every host has applied the settings.");
        }
        let total = self.joined().count();
        let updated = self.joined().filter(|member| self.is_updated(member)).count();
        let among = |cause: &dyn Fn(&NodeSetMember) -> Option<String>| {
            first_of(behind.iter().filter_map(|member| Some((member.name_any(), cause(member)?))))
        };
        let refused = among(&|member| {
            let applied = member.condition(ConfigApplied)?;
            (is_false(applied) && applied.reason != PENDING).then(|| applied.message.clone())
        });
        let doing = |granted: bool| {
            among(&|member| {
                let message =
                    member.work().map(|work| work.message.clone()).filter(|message| !message.is_empty());
                message.filter(|_| self.review.disruptions.contains_key(&member.name_any()) == granted)
            })
        };
        let booked = among(&|member| {
            let at = sna_api::format_time(*self.review.booked.get(&member.name_any())?);
            Some(format!("waiting for jobs to end by {at}, and takes only jobs that end before then"))
                .filter(|_| !member.work().is_some_and(|work| work.awaits_window))
        });
        let paused = self.pool.spec.rollout.as_ref().is_some_and(|rollout| rollout.paused);
        let silent = |member: &NodeSetMember| {
            member.is_silent().then(|| "its agent is not renewing its Lease".to_owned())
        };
        let halted = first_of(self.review.halted_by.iter().cloned());
        let (reason, cause) = match (halted, refused, doing(true).or(booked), doing(false)) {
            (Some(cause), ..) => (Halted, cause),
            (_, Some(cause), ..) => (RefusedByHosts, cause),
            (.., Some(_)) if paused => (Paused, "To continue, unset spec.rollout.paused.".to_owned()),
            (_, _, Some(cause), _) => (RollingOut, cause),
            (.., Some(cause)) => (Waiting, format!("{cause} {}", self.budget())),
            _ => among(&silent).map_or((RollingOut, String::new()), |cause| (HostsSilent, cause)),
        };
        not(reason, format!("{updated} of {total} hosts are updated. {cause}"))
    }

    fn budget(&self) -> String {
        let names: Vec<&str> =
            self.review.disruptions.keys().chain(self.review.booked.keys()).map(String::as_str).collect();
        if names.is_empty() {
            return String::new();
        }
        let (limit, names) = (self.review.limit, one_line(&names.join(", "), 100));
        format!("maxUnavailable is {limit}, and these hosts are being updated: {names}.")
    }

    fn rollout_healthy(&self) -> Condition {
        let Some(cause) = first_of(self.review.halted_by.iter().cloned()) else {
            return NoFailure.condition(RolloutHealthy, "No change has left a host broken.");
        };
        let message = format!(
            "The rollout has stopped, because a change left a host broken. {cause} Fix the host, \
             revert the change, or skip the host with `slurm-node-agent drain NAME --requester skip \
             --reason TEXT`."
        );
        Halted.condition(RolloutHealthy, message)
    }

    fn hosts_alike(&self) -> Condition {
        let is_changing = |member: &NodeSetMember| {
            !self.is_updated(member) && !hosts::is_skipped(member) && !member.is_silent()
        };
        if !self.review.disruptions.is_empty() || self.joined().any(is_changing) {
            return NotCompared
                .condition(HostsAlike, "The hosts are not compared while a change is rolling out.");
        }
        let found = outliers(self.joined().filter_map(|member| {
            let hardware = member.status.as_ref()?.hardware.as_ref()?;
            Some((
                member.metadata.name.as_deref()?,
                &hardware.traits,
                (&hardware.cpu_model, &hardware.gpu_models),
            ))
        }));
        if found.is_empty() {
            return Alike.condition(HostsAlike, "No host differs from the majority of its model.");
        }
        let listed = found.iter().take(MAX_OUTLIERS).map(|Outlier { host, what, has, usual }| {
            format!("{host} has {what} {has}, where most hosts of its model have {usual}")
        });
        let more = found.len().saturating_sub(MAX_OUTLIERS);
        let more = if more == 0 { String::new() } else { format!("; and {more} more") };
        let message = format!(
            "{}{more}. Bring them into line at the next maintenance.",
            listed.collect::<Vec<_>>().join("; ")
        );
        HostsDiffer.condition(HostsAlike, message)
    }

    fn versions(&self) -> Condition {
        let Some(slurmctld) = self.bundle.and_then(|bundle| Release::find(bundle.slurm_version.as_deref()?))
        else {
            return NotChecked.condition(VersionsSupported, "The version of slurmctld is not known yet.");
        };
        let running = |member: &NodeSetMember| Release::find(&member.mirror()?.version);
        let installed = |member: &NodeSetMember| Release::find(&member.agent()?.installed_slurmd);
        let releases = |member| [running(member), installed(member)].into_iter().flatten();
        let unsupported = first_of(self.joined().filter_map(|member| {
            let cause =
                releases(member).find_map(|release| version::check(release, Some(slurmctld)).err())?;
            Some((member.name_any(), cause))
        }));
        let oldest = first_of(self.joined().filter_map(|member| {
            let release = releases(member).find(|release| release.is_oldest_for(slurmctld))?;
            let cause = format!(
                "slurmd {release} is the oldest release that slurmctld {slurmctld} supports. Upgrade and \
                 restart slurmd before you upgrade slurmctld to its next major release"
            );
            Some((member.name_any(), cause))
        }));
        match (unsupported, oldest) {
            (Some(cause), _) => OutsideWindow.condition(VersionsSupported, cause),
            (_, Some(cause)) => AtWindowEdge.condition(VersionsSupported, cause),
            _ => {
                let message =
                    format!("Every slurmd works with slurmctld {slurmctld} and with its next major release.");
                InWindow.condition(VersionsSupported, message)
            }
        }
    }
}
