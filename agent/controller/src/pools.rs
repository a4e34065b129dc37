//! Keeps each pool's bundle and status current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, select_all};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceAccount};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch};
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use sna_api::bundle::{BUNDLE_KEY, PoolSecrets};
use sna_api::client::{call, call_opt};
use sna_api::names::{Component, POOL_LABEL, bundle_object};
use sna_api::{Bundle, HostPool};
use sna_slurm::Rest;
use tokio::time::{Instant, sleep, sleep_until};

use crate::bundle::{self, Unresolved};
use crate::context::{Context, PoolLink, apply_params, cluster_key};
use crate::pool_status::{self, Findings};
use crate::secrets;
use crate::slinky::{self, Release};

const RESYNC: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(3);
/// Slinky rewrites a busy NodeSet's status often.
const SPACING: Duration = Duration::from_millis(200);

/// There are few pools, so any change reconciles them all.
pub async fn run(context: &Context) {
    let mut changes = select_all(watched().map(|resource| changes(context, &resource)));
    let mut surveys = context.surveys.subscribe();
    let mut pools = Vec::new();
    loop {
        let pause = match reconcile_all(context, &mut pools).await {
            Ok(()) => RESYNC,
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "pools were not reconciled");
                RETRY
            }
        };
        let (spaced, due) = (Instant::now() + SPACING, Instant::now() + pause);
        loop {
            tokio::select! {
                _ = changes.next() => break sleep_until(spaced).await,
                _ = surveys.changed() => break,
                () = sleep_until(due) => break,
                () = sleep(Duration::from_secs(1)) => pool_status::recount(context, &mut pools).await,
            }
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

/// Metadata only, so that no unrelated Secret is ever read.
pub fn changes(context: &Context, resource: &ApiResource) -> BoxStream<'static, ()> {
    let api =
        Api::<PartialObjectMeta<DynamicObject>>::default_namespaced_with(context.client.clone(), resource);
    let events = watcher(api, watcher::Config::default()).default_backoff();
    events.filter_map(|event| std::future::ready(event.ok().map(drop))).boxed()
}

async fn reconcile_all(context: &Context, pools: &mut Vec<HostPool>) -> anyhow::Result<()> {
    let release = Release::read(&context.client).await?;
    let listed = call_opt(context.api::<HostPool>().list(&ListParams::default())).await?;
    *pools = listed.map(|list| list.items).unwrap_or_default();
    let ours = ListParams::default().labels(&Component::Bundle.selector());
    let maps = call(context.api::<ConfigMap>().list(&ours)).await?;
    let published: BTreeMap<&String, Option<Bundle>> = maps
        .iter()
        .filter_map(|map| Some((map.labels().get(POOL_LABEL)?, Bundle::from_config_map(map).ok())))
        .collect();

    let names: BTreeSet<String> =
        pools.iter().map(HostPool::name_any).chain(published.keys().copied().cloned()).collect();
    context.pools.send_if_modified(|links| links.extract_if(.., |name, _| !names.contains(name)).count() > 0);
    let mut outcome = Ok(());
    for name in &names {
        let pool = pools.iter_mut().find(|pool| pool.name_any() == *name);
        let last = published.get(name).and_then(Option::as_ref);
        outcome = reconcile(context, &release, name, pool, last).await.and(outcome);
    }
    context.host_pools.send_replace(Some(pools.clone()));
    outcome
}

/// Whatever is missing or invalid, the last good bundle stays, and its token is kept fresh.
async fn reconcile(
    context: &Context,
    release: &Release,
    name: &str,
    pool: Option<&mut HostPool>,
    last: Option<&Bundle>,
) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    let mut bundle = last.cloned();
    match &pool {
        Some(pool) => match bundle::resolve(context, release, name, &pool.spec).await {
            Ok(resolved) => {
                bundle = Some(resolved.bundle);
                findings.address_doubt = resolved.address_doubt;
                findings.ignored_keys = resolved.ignored_keys;
            }
            Err(Unresolved::Problem(problem)) => findings.problem = Some(problem),
            Err(Unresolved::Kube(error)) => return Err(error.into()),
        },
        None if !has_hosts(context, name).await? => return withdraw(context, name).await,
        None => {}
    }
    if let Some(bundle) = bundle {
        let controller =
            release.controllers.iter().find(|controller| controller.name_any() == bundle.controller);
        let fresh = match controller {
            Some(controller) => Some(secrets::publish(context, name, controller).await),
            None => None,
        };
        let secrets = match fresh {
            Some(Ok(secrets)) => Some(secrets),
            Some(Err(Unresolved::Kube(error))) => return Err(error.into()),
            Some(Err(Unresolved::Problem(problem))) => {
                findings.problem.get_or_insert(problem);
                secrets::published(context, name).await?
            }
            None => secrets::published(context, name).await?,
        };
        if let Some(secrets) = secrets {
            publish(context, name, bundle, last, &secrets).await?;
        }
    }
    match pool {
        Some(pool) => pool_status::write(context, pool, &findings).await,
        None => Ok(()),
    }
}

async fn publish(
    context: &Context,
    pool: &str,
    mut bundle: Bundle,
    last: Option<&Bundle>,
    secrets: &PoolSecrets,
) -> anyhow::Result<()> {
    let census = context.surveys.borrow().get(&cluster_key(&bundle)).cloned().and_then(Result::ok);
    bundle.slurm_version = census.map(|census| census.release).or_else(|| last?.slurm_version.clone());
    bundle.secrets_fingerprint = secrets.fingerprint();
    if last != Some(&bundle) {
        let name = bundle_object(pool);
        let map = ConfigMap {
            metadata: Component::Bundle.meta(&name, pool),
            data: Some([(BUNDLE_KEY.to_owned(), serde_json::to_string_pretty(&bundle)?)].into()),
            ..ConfigMap::default()
        };
        call(context.api::<ConfigMap>().patch(&name, &apply_params(), &Patch::Apply(map))).await?;
        tracing::info!(pool, "published the bundle");
    }
    if context.pool(pool).is_none_or(|link| link.bundle != bundle) {
        let rest = match &bundle.rest {
            Some(route) => {
                Rest::new(route, &context.client, &secrets.token).map_err(|error| error.to_string())
            }
            None => Err("the Slurm cluster has no RestApi".to_owned()),
        };
        context
            .pools
            .send_modify(|links| drop(links.insert(pool.to_owned(), Arc::new(PoolLink { bundle, rest }))));
    }
    Ok(())
}

/// Goes by accounts, which outlive the members' CRD.
async fn has_hosts(context: &Context, pool: &str) -> anyhow::Result<bool> {
    let hosts =
        ListParams::default().labels(&format!("{},{POOL_LABEL}={pool}", Component::Host.selector())).limit(1);
    Ok(!call(context.api::<ServiceAccount>().list_metadata(&hosts)).await?.items.is_empty())
}

async fn withdraw(context: &Context, pool: &str) -> anyhow::Result<()> {
    let name = bundle_object(pool);
    call_opt(context.api::<Secret>().delete(&name, &DeleteParams::default())).await?;
    call_opt(context.api::<ConfigMap>().delete(&name, &DeleteParams::default())).await?;
    Ok(())
}
