//! A HostPool's conditions about its cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt};
use serde_json::json;
use sna_api::conditions::{self, is_false, is_true};
use sna_api::events::Event;
use sna_api::{Bundle, HostPool};
use sna_plan::ConditionType::{AddressRoutable, ConfigValid, Ready, RestApiReachable, RoomForNodes};

use crate::shared::context::{Context, PollResult, PoolConnection, apply_params};
use crate::shared::problem::PoolReason::*;
use crate::shared::problem::{PoolProblem, no_room};

#[derive(Default)]
pub struct ResolveReport {
    /// What kept a new bundle from being published.
    pub problem: Option<PoolProblem>,
    /// Why hosts may be unable to reach the address.
    pub address_warning: Option<PoolProblem>,
    pub ignored_keys: Vec<String>,
}

pub async fn write(context: &Context, pool: &mut HostPool, report: &ResolveReport) -> anyhow::Result<()> {
    let connection = context.pool(&pool.name_any());
    let poll =
        connection.as_ref().and_then(|connection| context.polls.borrow().get(&connection.cluster()).cloned());
    let bundle = connection.as_ref().map(|connection| &connection.bundle);
    let parts = [
        config(report),
        address(report, bundle),
        rest_api(connection.as_deref(), poll.as_ref()),
        room(bundle, poll.as_ref()),
    ];
    let ready = ready(&parts);
    let old = pool.status.clone().unwrap_or_default();
    if let Some(PoolProblem { message, source: Some(source), .. }) = &report.problem
        && pool.condition(ConfigValid).is_none_or(|old| old.message != parts[0].message)
    {
        context.publish_event_on((**source).clone(), Event::warning("InvalidForHosts", message)).await;
    }
    if is_false(&ready)
        && conditions::find(&old.conditions, Ready).is_none_or(|old| old.reason != ready.reason)
    {
        tracing::warn!(pool = pool.name_any(), "{}", ready.message);
        context.publish_event_on(pool.object_ref(&()), Event::warning("NotReady", &ready.message)).await;
    }
    let mut fresh: Vec<Condition> = [ready].into_iter().chain(parts).collect();
    conditions::carry_over(&mut fresh, &old.conditions, pool.metadata.generation);
    let slurm_name = bundle.map(|bundle| bundle.set_name.clone()).unwrap_or_default();
    if slurm_name == old.slurm_name && fresh.iter().all(|condition| old.conditions.contains(condition)) {
        return Ok(());
    }
    // Applied, so that the fleet's conditions and totals stay.
    let fields = json!({"status": {"conditions": fresh, "slurmName": slurm_name}});
    if let Some(written) = context.apply_status(pool, &apply_params(), fields).await? {
        *pool = written;
    }
    Ok(())
}

fn config(report: &ResolveReport) -> Condition {
    if let Some(problem) = &report.problem {
        return problem.reason.condition(ConfigValid, &problem.message);
    }
    let mut message = "The pool's settings are valid and published to its hosts.".to_owned();
    if !report.ignored_keys.is_empty() {
        message += &format!(" These extraConf keys apply only to pods: {}.", report.ignored_keys.join(", "));
    }
    Published.condition(ConfigValid, message)
}

fn unchecked(kind: sna_plan::ConditionType) -> Condition {
    NotChecked.condition(kind, "This has not been checked yet.")
}

fn address(report: &ResolveReport, bundle: Option<&Bundle>) -> Condition {
    match (&report.problem, &report.address_warning, bundle) {
        (Some(problem), ..) if problem.reason == NoAddress => {
            problem.reason.condition(AddressRoutable, &problem.message)
        }
        (None, Some(warning), _) => warning.reason.condition(AddressRoutable, &warning.message),
        (None, None, Some(bundle)) => {
            Found.condition(AddressRoutable, format!("Hosts reach slurmctld at {}.", bundle.slurmctld))
        }
        _ => unchecked(AddressRoutable),
    }
}

fn rest_api(connection: Option<&PoolConnection>, poll: Option<&PollResult>) -> Condition {
    let Some(connection) = connection else { return unchecked(RestApiReachable) };
    if connection.bundle.rest.is_none() {
        let message = format!(
            "No RestApi refers to the Controller {}. Restore the one that Slinky's chart makes, or set this \
             pool's spec.restApi.url.",
            connection.bundle.controller
        );
        return NoRestApi.condition(RestApiReachable, message);
    }
    match (&connection.rest, poll) {
        (Err(error), _) | (_, Some(Err(error))) => {
            let message = format!(
                "Slurm cannot be read: {error}. Check that slurmctld is running, that restapi.replicas in \
                 Slinky's values is at least 1, and that this pool's spec.restApi is correct."
            );
            SlurmUnreachable.condition(RestApiReachable, message)
        }
        (_, Some(Ok(summary))) => Answered
            .condition(RestApiReachable, format!("Slurm {} answers through slurmrestd.", summary.release)),
        (_, None) => unchecked(RestApiReachable),
    }
}

fn room(bundle: Option<&Bundle>, poll: Option<&PollResult>) -> Condition {
    match (bundle.and_then(|bundle| bundle.max_node_count), poll) {
        (Some(limit), Some(Ok(summary))) if summary.nodes >= limit as usize => {
            MaxNodeCountReached.condition(RoomForNodes, no_room(limit))
        }
        (Some(limit), Some(Ok(_))) => BelowMaxNodeCount
            .condition(RoomForNodes, format!("Slurm has fewer nodes than its MaxNodeCount of {limit}.")),
        _ => unchecked(RoomForNodes),
    }
}

/// A doubtful address and a full cluster still let some hosts join, so each join checks those.
fn ready([config, _, rest_api, _]: &[Condition; 4]) -> Condition {
    match [config, rest_api].into_iter().find(|condition| !is_true(condition)) {
        Some(cause) => Condition { type_: Ready.to_string(), ..cause.clone() },
        None => Open.condition(Ready, "Hosts can join."),
    }
}
