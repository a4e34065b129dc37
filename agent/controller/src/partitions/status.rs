//! Says what is in force, and what waits on what.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use sna_api::client::{KubeError, call_opt};
use sna_api::partition::{CONFIG_VALID, INCLUDED, LIVE_UPDATES, PartitionStatus, READY};
use sna_api::{Partition, conditions};
use sna_plan::one_line;
use sna_plan::partition::{Names, Outcome, Plan, Refusal, Wait};
use sna_slurm::hostlist;

use super::reading::{UPDATABLE_SINCE, View};
use crate::context::{Context, apply_params};

const MAX_LISTED_JOBS: usize = 10;

pub struct Report<'a> {
    pub controller: &'a str,
    pub plan: &'a Plan,
    pub view: &'a Result<View, String>,
    pub gaps: &'a [Refusal],
    /// Why Slurm refused the partition's last update.
    pub objection: Option<&'a str>,
}

pub async fn write(context: &Context, partition: &Partition, report: &Report<'_>) -> Result<(), KubeError> {
    let name = partition.name_any();
    let outcome = report.plan.outcomes.get(&name).cloned().unwrap_or_default();
    let entry = report.plan.ledger.entries.get(&name);
    let shown = entry.and_then(|_| report.view.as_ref().ok()?.slurm.partitions.get(&name));
    let deleted = partition.metadata.deletion_timestamp.is_some();
    let valid = match &outcome.refusal {
        Some(Refusal { reason, message }) => {
            let kept = if entry.is_some() { " The last good definition stays in force." } else { "" };
            let holds = (!reason.ends_with("NotChecked")).then_some(false);
            let cause = report.view.as_ref().err().filter(|_| holds.is_none());
            let cause = cause.map(|cause| format!(" Slurm cannot be read: {cause}.")).unwrap_or_default();
            conditions::new(CONFIG_VALID, holds, reason, format!("{message}{kept}{cause}"))
        }
        None => conditions::new(CONFIG_VALID, Some(true), "Valid", ""),
    };
    let included = match report.gaps.first() {
        Some(first) => {
            let steps: Vec<&str> = report.gaps.iter().map(|gap| gap.message.as_str()).collect();
            conditions::new(INCLUDED, Some(false), first.reason, steps.join(" "))
        }
        None => conditions::new(INCLUDED, Some(true), "Included", ""),
    };
    let ready = report.ready(&outcome, &valid, &included, deleted);
    let status = PartitionStatus {
        conditions: vec![ready, valid, included, report.live_updates()],
        controller: entry.map(|_| report.controller.to_owned()),
        published: entry.map(|entry| entry.definition.clone()),
        state: shown.map(|shown| shown.state),
        reached_state: outcome.reached,
        nodes: shown.map(|shown| listed(&shown.nodes, 4096)),
        node_count: shown.map(|shown| u32::try_from(shown.nodes.len()).unwrap_or(u32::MAX)),
    };
    store(context, partition, status).await
}

/// For a cluster in which nothing can be decided.
pub async fn write_stalled(
    context: &Context,
    partition: &Partition,
    refusal: &Refusal,
) -> Result<(), KubeError> {
    let conditions = vec![conditions::new(READY, Some(false), refusal.reason, &refusal.message)];
    let old = partition.status.clone().unwrap_or_default();
    store(
        context,
        partition,
        PartitionStatus { conditions, state: None, nodes: None, node_count: None, ..old },
    )
    .await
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
    let applied = json!({
        "apiVersion": "slurm-node-agent.io/v1alpha1",
        "kind": "Partition",
        "metadata": {"uid": partition.uid()},
        "status": status,
    });

    call_opt(context.api::<Partition>().patch_status(
        &partition.name_any(),
        &apply_params(),
        &Patch::Apply(applied),
    ))
    .await
    .map(drop)
}

impl Report<'_> {
    fn ready(&self, outcome: &Outcome, valid: &Condition, included: &Condition, deleted: bool) -> Condition {
        let fault = |condition: &Condition| (condition.reason.clone(), condition.message.clone());
        let refused = outcome.refusal.as_ref().map(|_| fault(valid));
        let waits = outcome
            .waits
            .iter()
            .map(|wait| self.describe(wait))
            .map(|(reason, text)| (reason.to_owned(), text));
        let gaps = conditions::is_false(included).then(|| fault(included));
        let faults: Vec<_> = refused.into_iter().chain(gaps).chain(waits).collect();
        let Some((reason, _)) = faults.first() else {
            return conditions::new(
                READY,
                Some(true),
                "InForce",
                "Slurm has the partition as the spec gives it.",
            );
        };
        let opening = deleted.then_some("The partition is being deleted.");
        let message: Vec<&str> =
            opening.into_iter().chain(faults.iter().map(|(_, text)| text.as_str())).collect();
        conditions::new(READY, (reason != "SlurmUnknown").then_some(false), reason, message.join(" "))
    }

    fn describe(&self, wait: &Wait) -> (&'static str, String) {
        const RELOAD: &str = "for the file to reach slurmctld and for Slinky to reconfigure it";
        match wait {
            Wait::Slurm => match self.view {
                Err(cause) => ("SlurmUnknown", format!("Slurm cannot be read: {cause}.")),
                Ok(_) => ("SlurmUnknown", "Waiting for Slurm's list of jobs.".to_owned()),
            },
            Wait::Load => ("AwaitingReconfigure", format!("Waiting {RELOAD}.")),
            Wait::Changes(options) => {
                let cause = match (self.view, self.objection) {
                    (Ok(view), _) if !view.slurm.updatable => {
                        format!(" Slurm {} is too old to change them sooner.", view.release)
                    }
                    (_, Some(objection)) => format!(" They were not taken at run time: {objection}."),
                    _ => String::new(),
                };
                ("AwaitingReconfigure", format!("Changes to {} wait {RELOAD}.{cause}", options.join(", ")))
            }
            Wait::ClosedByHand(state) => (
                "ClosedByHand",
                format!(
                    "Someone set the state {} in Slurm. It stays until they undo it, or the next reconfigure.",
                    state.word()
                ),
            ),
            Wait::Agents(hosts) => (
                "AwaitingAgents",
                format!(
                    "Waiting for the agents of {} to change their features; check that they run and are up to date.",
                    listed(hosts, 200)
                ),
            ),
            Wait::Departure { nodes, jobs } => (
                "AwaitingJobs",
                format!("No longer selected, but kept for {}: {}.", job_list(jobs), listed(nodes, 200)),
            ),
            Wait::Jobs(jobs) => ("AwaitingJobs", format!("Waiting for {} to end.", job_list(jobs))),
        }
    }

    fn live_updates(&self) -> Condition {
        match self.view {
            Ok(view) if view.slurm.updatable => conditions::new(LIVE_UPDATES, Some(true), "Supported", ""),
            Ok(view) => {
                let message = format!(
                    "Slurm {} changes no partition over REST, which needs {UPDATABLE_SINCE}. Every change waits for a reconfigure.",
                    view.release
                );
                conditions::new(LIVE_UPDATES, Some(false), "SlurmTooOld", message)
            }
            Err(cause) => conditions::new(LIVE_UPDATES, None, "SlurmUnknown", cause),
        }
    }
}

fn listed(nodes: &Names, limit: usize) -> String {
    one_line(&hostlist::compress(nodes.iter().map(String::as_str)), limit)
}

fn job_list(jobs: &[u32]) -> String {
    let mut listed: Vec<String> = jobs.iter().take(MAX_LISTED_JOBS).map(|id| format!("job {id}")).collect();
    listed.extend(
        jobs.len().checked_sub(MAX_LISTED_JOBS).filter(|more| *more > 0).map(|more| format!("{more} more")),
    );
    listed.join(", ")
}
