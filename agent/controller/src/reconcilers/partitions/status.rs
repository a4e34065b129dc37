//! Says what is in force, and what waits on what.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::json;
use sna_api::client::KubeError;
use sna_api::partition::PartitionStatus;
use sna_api::{Partition, conditions};
use sna_plan::ConditionType::{ConfigValid, Included, LiveUpdates, Ready};
use sna_plan::one_line;
use sna_plan::partition::PartitionReason::*;
use sna_plan::partition::{
    NameSet, PartitionOutcome, PartitionPlan, PartitionProblem, PartitionReason, Wait,
};
use sna_slurm::hostlist;

use super::reading::{SlurmSnapshot, UPDATABLE_SINCE};
use crate::shared::context::{Context, apply_params};

const MAX_LISTED_JOBS: usize = 10;

pub struct PartitionReport<'a> {
    pub controller: &'a str,
    pub plan: &'a PartitionPlan,
    pub snapshot: &'a Result<SlurmSnapshot, String>,
    pub missing_steps: &'a [PartitionProblem],
    /// Why Slurm refused the partition's last update.
    pub rejection: Option<&'a str>,
}

fn condition(
    kind: sna_plan::ConditionType,
    holds: Option<bool>,
    reason: PartitionReason,
    message: impl AsRef<str>,
) -> Condition {
    conditions::new(kind, holds, &format!("{reason:?}"), message)
}

pub async fn write(
    context: &Context,
    partition: &Partition,
    report: &PartitionReport<'_>,
) -> Result<(), KubeError> {
    let name = partition.name_any();
    let outcome = report.plan.outcomes.get(&name).cloned().unwrap_or_default();
    let entry = report.plan.table.entries.get(&name);
    let observed = entry.and_then(|_| report.snapshot.as_ref().ok()?.slurm.partitions.get(&name));
    let deleted = partition.is_deleted();
    let valid = match &outcome.problem {
        Some(PartitionProblem { reason, message }) => {
            let kept = if entry.is_some() { " The last good definition stays in force." } else { "" };
            let unchecked = matches!(reason, NotChecked | QosNotChecked);
            let holds = (!unchecked).then_some(false);
            let cause = report.snapshot.as_ref().err().filter(|_| holds.is_none());
            let cause = cause.map(|cause| format!(" Slurm cannot be read: {cause}.")).unwrap_or_default();
            condition(ConfigValid, holds, *reason, format!("{message}{kept}{cause}"))
        }
        None => condition(ConfigValid, Some(true), Valid, ""),
    };
    let included = match report.missing_steps.first() {
        Some(first) => {
            let steps: Vec<&str> = report.missing_steps.iter().map(|step| step.message.as_str()).collect();
            condition(Included, Some(false), first.reason, steps.join(" "))
        }
        None => condition(Included, Some(true), PartitionReason::Included, ""),
    };
    let ready = report.ready(&outcome, &valid, &included, deleted);
    let status = PartitionStatus {
        conditions: vec![ready, valid, included, report.live_updates()],
        controller: entry.map(|_| report.controller.to_owned()),
        published: entry.map(|entry| entry.definition.clone()),
        state: observed.map(|observed| observed.state),
        reached_state: outcome.reached,
        nodes: observed.map(|observed| listed(&observed.nodes, 4096)),
        node_count: observed.map(|observed| u32::try_from(observed.nodes.len()).unwrap_or(u32::MAX)),
    };
    store(context, partition, status).await
}

/// For a cluster in which nothing can be decided.
pub async fn write_stalled(
    context: &Context,
    partition: &Partition,
    problem: &PartitionProblem,
) -> Result<(), KubeError> {
    let conditions = vec![condition(Ready, Some(false), problem.reason, &problem.message)];
    let old = partition.status.clone().unwrap_or_default();
    let status = PartitionStatus { conditions, state: None, nodes: None, node_count: None, ..old };
    store(context, partition, status).await
}

async fn store(
    context: &Context,
    partition: &Partition,
    mut status: PartitionStatus,
) -> Result<(), KubeError> {
    let old = partition.status.clone().unwrap_or_default();
    conditions::carry_over(&mut status.conditions, &old.conditions, partition.metadata.generation);
    if status == old {
        return Ok(());
    }
    let applied = json!({"metadata": {"uid": partition.uid()}, "status": status});
    context.apply_status(partition, &apply_params(), applied).await.map(drop)
}

impl PartitionReport<'_> {
    fn ready(
        &self,
        outcome: &PartitionOutcome,
        valid: &Condition,
        included: &Condition,
        deleted: bool,
    ) -> Condition {
        let refused = outcome.problem.as_ref().map(|problem| (problem.reason, valid.message.clone()));
        let missing_steps = self.missing_steps.first().map(|step| (step.reason, included.message.clone()));
        let waits = outcome.waits.iter().map(|wait| self.describe(wait));
        let faults: Vec<_> = refused.into_iter().chain(missing_steps).chain(waits).collect();
        let Some((reason, _)) = faults.first() else {
            return condition(Ready, Some(true), InForce, "The partition in Slurm matches the spec.");
        };
        let opening = deleted.then_some("The partition is being deleted.");
        let message: Vec<&str> =
            opening.into_iter().chain(faults.iter().map(|(_, text)| text.as_str())).collect();
        condition(Ready, (*reason != SlurmUnknown).then_some(false), *reason, message.join(" "))
    }

    fn describe(&self, wait: &Wait) -> (PartitionReason, String) {
        const RELOAD: &str = "for Slinky to write slurm.conf and for slurmctld to load it";
        match wait {
            Wait::SlurmUnknown => match self.snapshot {
                Err(cause) => (SlurmUnknown, format!("Slurm cannot be read: {cause}.")),
                Ok(_) => (SlurmUnknown, "The controller is waiting for Slurm's list of jobs.".to_owned()),
            },
            Wait::Load => (AwaitingReconfigure, format!("The controller is waiting {RELOAD}.")),
            Wait::Changes(options) => {
                let cause = match (self.snapshot, self.rejection) {
                    (Ok(snapshot), _) if !snapshot.slurm.updatable => {
                        format!(" Slurm {} is too old to change them at run time.", snapshot.release)
                    }
                    (_, Some(cause)) => format!(" Slurm refused to change them at run time: {cause}."),
                    _ => String::new(),
                };
                let options = options.join(", ");
                (AwaitingReconfigure, format!("Changes to {options} are waiting {RELOAD}.{cause}"))
            }
            Wait::ClosedByHand(state) => {
                let until = "It stays so until they change it back, or until the next reconfigure.";
                (ClosedByHand, format!("Someone set the state {} in Slurm. {until}", state.word()))
            }
            Wait::Agents(hosts) => {
                let (hosts, fix) = (listed(hosts, 200), "Check that they are running.");
                (AwaitingAgents, format!("The agents of {hosts} have not updated their features yet. {fix}"))
            }
            Wait::Departure { nodes, jobs } => {
                let (nodes, jobs) = (listed(nodes, 200), job_list(jobs));
                (
                    AwaitingJobs,
                    format!("The partition keeps {nodes}, which the spec no longer selects, for {jobs}."),
                )
            }
            Wait::Jobs(jobs) => (AwaitingJobs, format!("The deletion waits for {} to end.", job_list(jobs))),
        }
    }

    fn live_updates(&self) -> Condition {
        match self.snapshot {
            Ok(snapshot) if snapshot.slurm.updatable => condition(LiveUpdates, Some(true), Supported, ""),
            Ok(snapshot) => {
                let message = format!(
                    "Slurm {} cannot change partitions through slurmrestd; that needs {UPDATABLE_SINCE} or \
                     later. Every change waits for a reconfigure.",
                    snapshot.release
                );
                condition(LiveUpdates, Some(false), SlurmTooOld, message)
            }
            Err(cause) => {
                condition(LiveUpdates, None, SlurmUnknown, format!("Slurm cannot be read: {cause}."))
            }
        }
    }
}

fn listed(nodes: &NameSet, limit: usize) -> String {
    one_line(&hostlist::compress(nodes.iter().map(String::as_str)), limit)
}

fn job_list(jobs: &[u32]) -> String {
    let mut listed: Vec<String> = jobs.iter().take(MAX_LISTED_JOBS).map(|id| format!("job {id}")).collect();
    if jobs.len() > MAX_LISTED_JOBS {
        listed.push(format!("{} more", jobs.len() - MAX_LISTED_JOBS));
    }
    listed.join(", ")
}
