//! Keeps each pool's bundle and status current.

mod bundle;
mod service;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceAccount};
use kube::ResourceExt;
use kube::api::{ApiResource, ListParams};
use sna_api::bundle::{BUNDLE_KEY, PoolSecrets};
use sna_api::client::{call, call_opt};
use sna_api::conditions::is_true;
use sna_api::names::{Component, POOL_LABEL, bundle_object};
use sna_api::{Bundle, HostPool};
use sna_plan::ConditionType::Ready;
use tokio::time::{Instant, sleep_until};

use self::status::ResolveReport;
use crate::shared::context::{Context, PoolConnection, apply, delete};
use crate::shared::election::{ClusterMap, LeaderScope, Leadership};
use crate::shared::problem::ResolveError;
use crate::shared::slinky::{self, SlinkyObjects};
use crate::shared::{secrets, watching};

const RESYNC: Duration = Duration::from_secs(300);
const RESYNC_WITHOUT_SLURM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(3);
/// Slinky rewrites a busy NodeSet's status often.
const SPACING: Duration = Duration::from_millis(200);

/// There are few pools, so any change reconciles them all.
pub async fn run(context: &Context) {
    let mut changes = select_all(watched().map(|resource| watching::changes(&context.client, &resource)));
    let mut polls = context.polls.subscribe();
    let mut leadership = context.leadership.subscribe();
    loop {
        let mut led = leadership.borrow_and_update().clone();
        let pause = match reconcile_all(context, &mut led).await {
            // The cause may be a token that was minted by a wrong clock.
            Ok(()) if polls.borrow().values().any(Result::is_err) => RESYNC_WITHOUT_SLURM,
            Ok(()) => RESYNC,
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "Cannot reconcile the HostPools.");
                RETRY
            }
        };
        let (spaced, due) = (Instant::now() + SPACING, Instant::now() + pause);
        tokio::select! {
            _ = changes.next() => sleep_until(spaced).await,
            _ = polls.changed() => {}
            _ = leadership.changed() => {}
            () = sleep_until(due) => {}
        }
        while let Some(Some(())) = changes.next().now_or_never() {}
    }
}

fn watched() -> impl Iterator<Item = ApiResource> {
    let own = [
        ApiResource::erase::<HostPool>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
    ];
    own.into_iter().chain(slinky::KINDS.map(slinky::resource))
}

async fn reconcile_all(context: &Context, led: &mut Leadership) -> anyhow::Result<()> {
    let objects = SlinkyObjects::read(&context.client).await?;
    let listed = call_opt(context.api::<HostPool>().list(&ListParams::default())).await?;
    let mut pools = listed.map(|list| list.items).unwrap_or_default();
    let ours = ListParams::default().labels(&Component::Bundle.selector());
    let maps = call(context.api::<ConfigMap>().list(&ours)).await?;
    let published: BTreeMap<&String, Option<Bundle>> = maps
        .iter()
        .filter_map(|map| Some((map.labels().get(POOL_LABEL)?, Bundle::from_config_map(map).ok())))
        .collect();

    led.cluster_map = Some(Arc::new(cluster_map(&objects, &published)));
    context.leadership.send_if_modified(|now| {
        std::mem::replace(&mut now.cluster_map, led.cluster_map.clone()) != led.cluster_map
    });

    let names: BTreeSet<String> =
        pools.iter().map(HostPool::name_any).chain(published.keys().copied().cloned()).collect();
    context.pools.send_if_modified(|all| all.extract_if(.., |name, _| !names.contains(name)).count() > 0);
    let mut outcome = Ok(());
    for controller in &objects.controllers {
        let scope = LeaderScope::Cluster(controller.name_any());
        outcome = led.run(&scope, service::update(context, controller)).await.unwrap_or(Ok(())).and(outcome);
    }
    for name in &names {
        let pool = pools.iter_mut().find(|pool| pool.name_any() == *name);
        let last = published.get(name).and_then(Option::as_ref);
        let done = match led.run_for_pool(name, reconcile(context, &objects, name, pool, last)).await {
            Some(done) => done,
            None => follow(context, name, last).await,
        };
        outcome = done.and(outcome);
    }
    context.host_pools.send_replace(Some(pools));
    outcome
}

/// A pool is in its bundle's cluster, so it moves only when its leader publishes that. Before the first
/// bundle it is in its NodeSet's.
fn cluster_map(objects: &SlinkyObjects, published: &BTreeMap<&String, Option<Bundle>>) -> ClusterMap {
    let by_set = objects.node_sets.iter().map(|set| (set.name_any(), set.spec.controller_ref.name.clone()));
    let by_bundle = published
        .iter()
        .filter_map(|(pool, bundle)| Some(((*pool).clone(), bundle.as_ref()?.controller.clone())));
    ClusterMap::new(objects.controllers.iter().map(ResourceExt::name_any).collect(), by_set.chain(by_bundle))
}

/// Keeps up with what the pool's leader has published, to be ready to take over.
async fn follow(context: &Context, pool: &str, published: Option<&Bundle>) -> anyhow::Result<()> {
    if let Some(bundle) = published.filter(|bundle| !is_connected(context, pool, bundle))
        && let Some(secrets) = secrets::published(context, pool).await?
    {
        connect(context, pool, bundle.clone(), &secrets);
    }
    Ok(())
}

/// Whatever is missing or invalid, the last good bundle stays, and its token is kept fresh.
async fn reconcile(
    context: &Context,
    objects: &SlinkyObjects,
    name: &str,
    pool: Option<&mut HostPool>,
    last: Option<&Bundle>,
) -> anyhow::Result<()> {
    let mut report = ResolveReport::default();
    let mut bundle = last.cloned();
    match &pool {
        Some(pool) => match bundle::resolve(context, objects, name, &pool.spec).await {
            Ok((resolved, found)) => (bundle, report) = (Some(resolved), found),
            Err(ResolveError::PoolProblem(problem)) => report.problem = Some(problem),
            Err(ResolveError::Kube(error)) => return Err(error.into()),
        },
        None if !has_hosts(context, name).await? => return withdraw(context, name).await,
        // No budget is handed out any more, so hosts must not wait for one.
        None => bundle.iter_mut().for_each(|bundle| bundle.rollout = None),
    }
    if let Some(mut bundle) = bundle {
        if let Some(status) = pool.as_ref().and_then(|pool| pool.status.as_ref()) {
            bundle.test_medians.clone_from(&status.fleet.test_medians);
        }
        let mut secrets = None;
        if let Some(controller) = objects.controller(&bundle.controller) {
            match secrets::publish(context, name, controller).await {
                Ok(fresh) => secrets = Some(fresh),
                Err(ResolveError::Kube(error)) => return Err(error.into()),
                Err(ResolveError::PoolProblem(problem)) => _ = report.problem.get_or_insert(problem),
            }
        }
        if secrets.is_none() {
            secrets = secrets::published(context, name).await?;
        }
        if let Some(secrets) = secrets {
            publish(context, name, bundle, last, &secrets).await?;
        }
    }
    match pool {
        Some(pool) if report.problem.is_some() || !awaits_poll(context, pool) => {
            status::write(context, pool, &report).await
        }
        _ => Ok(()),
    }
}

/// A new leader lets a ready pool's status stand until it has asked Slurm itself.
fn awaits_poll(context: &Context, pool: &HostPool) -> bool {
    let ready = pool.condition(Ready);
    ready.is_some_and(|ready| is_true(ready) && ready.observed_generation == pool.metadata.generation)
        && context
            .pool(&pool.name_any())
            .is_some_and(|connection| !context.polls.borrow().contains_key(&connection.cluster()))
}

async fn publish(
    context: &Context,
    pool: &str,
    mut bundle: Bundle,
    last: Option<&Bundle>,
    secrets: &PoolSecrets,
) -> anyhow::Result<()> {
    let summary = context.summary(&bundle);
    bundle.slurm_version = summary.map(|summary| summary.release).or_else(|| last?.slurm_version.clone());
    bundle.secrets_fingerprint = secrets.fingerprint();
    let present = last.and_then(|last| last.heartbeat_seconds);
    bundle.heartbeat_seconds = match context.members.wait_until_ready().now_or_never() {
        Some(Ok(())) => sna_api::lease::fleet_heartbeat(context.members.len(), present),
        _ => present,
    };
    if last != Some(&bundle) {
        let map = ConfigMap {
            metadata: Component::Bundle.meta(&bundle_object(pool), pool),
            data: Some([(BUNDLE_KEY.to_owned(), serde_json::to_string_pretty(&bundle)?)].into()),
            ..ConfigMap::default()
        };
        apply(&context.client, map).await?;
        tracing::info!(pool, "Published the pool's bundle.");
    }
    if !is_connected(context, pool, &bundle) {
        connect(context, pool, bundle, secrets);
    }
    Ok(())
}

fn is_connected(context: &Context, pool: &str, bundle: &Bundle) -> bool {
    context.pool(pool).is_some_and(|connection| connection.bundle == *bundle)
}

fn connect(context: &Context, pool: &str, bundle: Bundle, secrets: &PoolSecrets) {
    let rest = match &bundle.rest {
        Some(route) => context.connect_to_slurm(route, &secrets.token),
        None => Err("the Slurm cluster has no RestApi".to_owned()),
    };
    let connection = Arc::new(PoolConnection { bundle, rest });
    context.pools.send_modify(|connections| drop(connections.insert(pool.to_owned(), connection)));
}

/// Goes by accounts, which outlive the members' CRD.
async fn has_hosts(context: &Context, pool: &str) -> anyhow::Result<bool> {
    let hosts =
        ListParams::default().labels(&format!("{},{POOL_LABEL}={pool}", Component::Host.selector())).limit(1);
    Ok(!call(context.api::<ServiceAccount>().list_metadata(&hosts)).await?.items.is_empty())
}

async fn withdraw(context: &Context, pool: &str) -> anyhow::Result<()> {
    delete::<Secret>(&context.client, &bundle_object(pool)).await?;
    Ok(delete::<ConfigMap>(&context.client, &bundle_object(pool)).await?)
}
