//! A HostPool's conditions about its cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::Patch;
use kube::{Resource, ResourceExt};
use serde_json::json;
use sna_api::client::call_opt;
use sna_api::conditions::{self, is_false, is_true};
use sna_api::events::{self, Event};
use sna_api::pool::{ADDRESS_ROUTABLE, CONFIG_VALID, READY, REST_API_REACHABLE, ROOM_FOR_NODES};
use sna_api::{Bundle, HostPool};

use crate::bundle::Problem;
use crate::context::{Context, PoolLink, Survey, apply_params};

#[derive(Default)]
pub struct Findings {
    /// What kept a new bundle from being published.
    pub problem: Option<Problem>,
    pub address_doubt: Option<Problem>,
    pub ignored_keys: Vec<String>,
}

pub async fn write(context: &Context, pool: &mut HostPool, findings: &Findings) -> anyhow::Result<()> {
    let link = context.pool(&pool.name_any());
    let survey = link.as_ref().and_then(|link| context.surveys.borrow().get(&link.cluster()).cloned());
    let bundle = link.as_ref().map(|link| &link.bundle);
    let parts = [
        config(findings),
        address(findings, bundle),
        rest_api(link.as_deref(), survey.as_ref()),
        room(bundle, survey.as_ref()),
    ];
    let ready = ready(&parts);
    let old = pool.status.clone().unwrap_or_default();
    if let Some(Problem { message, source: Some(source), .. }) = &findings.problem
        && pool.condition(CONFIG_VALID).is_none_or(|old| old.message != parts[0].message)
    {
        events::publish(
            Event::warning("InvalidForHosts", message),
            &context.client,
            "controller",
            (**source).clone(),
        )
        .await;
    }
    if is_false(&ready)
        && conditions::find(&old.conditions, READY).is_none_or(|old| old.reason != ready.reason)
    {
        tracing::warn!(pool = pool.name_any(), "{}", ready.message);
        events::publish(
            Event::warning("NotReady", &ready.message),
            &context.client,
            "controller",
            pool.object_ref(&()),
        )
        .await;
    }
    let mut fresh: Vec<Condition> = [ready].into_iter().chain(parts).collect();
    conditions::carry_over(&mut fresh, &old.conditions, pool.metadata.generation);
    let slurm_name = bundle.map(|bundle| bundle.set_name.clone()).unwrap_or_default();
    if slurm_name == old.slurm_name && fresh.iter().all(|condition| old.conditions.contains(condition)) {
        return Ok(());
    }
    // Applied, so that the fleet's conditions and sums stay.
    let patch = Patch::Apply(json!({
        "apiVersion": HostPool::api_version(&()),
        "kind": HostPool::kind(&()),
        "status": {"conditions": fresh, "slurmName": slurm_name},
    }));
    if let Some(written) =
        call_opt(context.api::<HostPool>().patch_status(&pool.name_any(), &apply_params(), &patch)).await?
    {
        *pool = written;
    }
    Ok(())
}

fn config(findings: &Findings) -> Condition {
    match (&findings.problem, findings.ignored_keys.as_slice()) {
        (Some(problem), _) => conditions::new(CONFIG_VALID, Some(false), problem.reason, &problem.message),
        (None, []) => conditions::new(CONFIG_VALID, Some(true), "Published", "The bundle is published."),
        (None, keys) => {
            let message = format!(
                "The bundle is published. These extraConf keys apply to pods only: {}.",
                keys.join(", ")
            );
            conditions::new(CONFIG_VALID, Some(true), "Published", message)
        }
    }
}

fn unchecked(kind: &str) -> Condition {
    conditions::new(kind, None, "NotChecked", "This has not been checked yet.")
}

fn address(findings: &Findings, bundle: Option<&Bundle>) -> Condition {
    match (&findings.problem, &findings.address_doubt, bundle) {
        (Some(problem), ..) if problem.reason == "NoAddress" => {
            conditions::new(ADDRESS_ROUTABLE, Some(false), problem.reason, &problem.message)
        }
        (None, Some(doubt), _) => {
            conditions::new(ADDRESS_ROUTABLE, Some(false), doubt.reason, &doubt.message)
        }
        (None, None, Some(bundle)) => {
            conditions::new(ADDRESS_ROUTABLE, Some(true), "Found", format!("Hosts use {}.", bundle.slurmctld))
        }
        _ => unchecked(ADDRESS_ROUTABLE),
    }
}

fn rest_api(link: Option<&PoolLink>, survey: Option<&Survey>) -> Condition {
    let Some(link) = link else { return unchecked(REST_API_REACHABLE) };
    if link.bundle.rest.is_none() {
        let message = format!(
            "No RestApi refers to the Controller {}. Restore the one that Slinky's chart makes, or set this pool's \
             spec.restApi.url.",
            link.bundle.controller
        );
        return conditions::new(REST_API_REACHABLE, Some(false), "NoRestApi", message);
    }
    match (&link.rest, survey) {
        (Err(error), _) | (_, Some(Err(error))) => {
            let message = format!(
                "{error}. Check that slurmctld runs, that restapi.replicas in Slinky's values is at least 1, and this pool's spec.restApi."
            );
            conditions::new(REST_API_REACHABLE, Some(false), "SlurmUnreachable", message)
        }
        (_, Some(Ok(census))) => conditions::new(
            REST_API_REACHABLE,
            Some(true),
            "Answered",
            format!("Slurm {} answers.", census.release),
        ),
        (_, None) => unchecked(REST_API_REACHABLE),
    }
}

pub fn no_room(limit: u32) -> String {
    format!(
        "Slurm's MaxNodeCount={limit} is used up. Raise MaxNodeCount in Slinky's values (controller.extraConfMap, or controller.extraConf if you set that)."
    )
}

fn room(bundle: Option<&Bundle>, survey: Option<&Survey>) -> Condition {
    match (bundle.and_then(|bundle| bundle.max_node_count), survey) {
        (Some(limit), Some(Ok(census))) if census.nodes >= limit as usize => {
            conditions::new(ROOM_FOR_NODES, Some(false), "MaxNodeCountReached", no_room(limit))
        }
        (Some(limit), Some(Ok(_))) => conditions::new(
            ROOM_FOR_NODES,
            Some(true),
            "BelowMaxNodeCount",
            format!("MaxNodeCount is {limit}."),
        ),
        _ => unchecked(ROOM_FOR_NODES),
    }
}

/// A doubtful address and a full cluster still let some hosts join, so each join checks those.
fn ready([config, _, rest_api, _]: &[Condition; 4]) -> Condition {
    match [config, rest_api].into_iter().find(|condition| !is_true(condition)) {
        Some(cause) => Condition { type_: READY.to_owned(), ..cause.clone() },
        None => conditions::new(READY, Some(true), "Open", "Hosts can join."),
    }
}
