//! Runs each pool as a whole: the budget, repairs, standby, and the totals in its status.
//!
//! Nothing here is remembered that the next leader could not read from the pool and its members.

mod grants;
mod hosts;
mod lending;
mod repairs;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::PatchParams;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Resource, ResourceExt};
use serde_json::json;
use sna_api::conditions::{self, is_false};
use sna_api::events::Event;
use sna_api::pool::FleetStatus;
use sna_api::{HostPool, NodeSetMember};
use sna_plan::ConditionType::{ConfigValid, HostsAlike, RolloutHealthy, VersionsSupported};
use sna_plan::UtcTime;
use sna_plan::fleet::{self, StandbyChanges};
use sna_slurm::version::Release;
use tokio::time::{Instant, sleep, timeout};

use self::grants::GrantReview;
use self::hosts::JobOutlook;
use self::lending::NodeTaints;
use self::repairs::RepairTurns;
use self::summary::PoolSummary;
use crate::shared::context::{Context, PARALLEL_WRITES};
use crate::shared::watching;

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_secs(1);
const SPACING: Duration = Duration::from_millis(40);
/// A pass reads every member, so a large fleet gets fewer.
const SPACING_A_MEMBER: Duration = Duration::from_micros(200);
const MANAGER: &str = "slurm-node-agent-fleet";

/// What saves writes within one term of leadership.
#[derive(Default)]
struct PoolCache {
    /// By uid: the generation that our last order gave a member.
    written_generations: HashMap<String, i64>,
    status_written: Option<Instant>,
    taints: NodeTaints,
}

pub async fn run(context: &Context) {
    let (pools, writer) = reflector::store();
    let watch = watching::events(context.api::<HostPool>(), watcher::Config::default()).reflect(writer);
    let watch = watch.for_each(async |_| context.fleet_stale.notify_one());
    let passes = async {
        let _ = tokio::join!(context.members.wait_until_ready(), pools.wait_until_ready());
        let mut cache: BTreeMap<String, PoolCache> = BTreeMap::new();
        loop {
            let (led, started, everyone) = (context.led(), Instant::now(), context.members.state());
            let mut kept = BTreeMap::new();
            for pool in pools.state() {
                let name = pool.name_any();
                let mut own = cache.remove(&name).unwrap_or_default();
                let step = reconcile(context, &pool, &everyone, &mut own);
                let Some(outcome) = led.run_for_pool(&name, step).await else { continue };
                if let Err(error) = outcome {
                    let error = format!("{error:#}");
                    tracing::warn!(
                        pool = name,
                        error,
                        "Cannot reconcile the pool's rollout and standby hosts."
                    );
                    sleep(INTERVAL).await;
                }
                kept.insert(name, own);
            }
            cache = kept;
            let for_size = SPACING_A_MEMBER.saturating_mul(everyone.len().try_into().unwrap_or(u32::MAX));
            drop(everyone);
            sleep(started.elapsed().clamp(SPACING, INTERVAL).max(for_size)).await;
            let _ = timeout(INTERVAL, context.fleet_stale.notified()).await;
        }
    };
    tokio::select! { () = watch => {}, () = passes => {} }
}

async fn reconcile(
    context: &Context,
    pool: &HostPool,
    everyone: &[Arc<NodeSetMember>],
    cache: &mut PoolCache,
) -> anyhow::Result<()> {
    let members = hosts::members_of(pool, everyone);
    let lags = |member: &&NodeSetMember| {
        member.metadata.uid.as_ref().and_then(|uid| cache.written_generations.get(uid)).copied()
            > member.metadata.generation
    };
    // The pool's own conditions come first, and say which of its edits the bundle has.
    if members.iter().any(lags) || pool.condition(ConfigValid).is_none() {
        return Ok(());
    }
    cache.written_generations.clear();

    let joined: Vec<&NodeSetMember> = members.iter().copied().filter(|member| member.has_joined()).collect();
    let connection = context.pool(&pool.name_any());
    let bundle = connection.as_ref().map(|connection| &connection.bundle);
    let release = bundle.and_then(|bundle| Release::find(bundle.slurm_version.as_deref()?));
    let outlook = JobOutlook {
        jobs_end: context.jobs_end.borrow().clone(),
        can_book: release.is_some_and(Release::reserves_by_rest),
    };
    let review =
        GrantReview::new(pool, &joined, &outlook, sna_api::now(), || format!("{:016x}", fastrand::u64(..)));
    let repairs = RepairTurns::new(pool, &joined, sna_api::now());
    let fixed = joined.iter().filter(|member| hosts::always_serves(member)).count();
    let replicas = pool.spec.replicas.map(|replicas| (replicas as usize).saturating_sub(fixed));
    let mut standby = fleet::standby_changes(&review.hosts, replicas);

    let summary = PoolSummary {
        pool,
        members: &members,
        bundle,
        review: &review,
        repairs: &repairs,
        taints: &cache.taints,
    };
    if !write_status(context, pool, summary.status(), summary.conditions(), &mut cache.status_written).await?
    {
        return Ok(());
    }
    // Only now that the grants are on record does any host hear of its own.
    cache.taints.reconcile(context, pool, &joined, &mut standby).await;
    let assignments: Vec<_> = joined
        .iter()
        .filter_map(|member| Some((*member, assignment(member, &review, &repairs, &standby)?)))
        .collect();
    let sent: Vec<_> = futures::stream::iter(assignments)
        .map(|(member, assigned)| send(context, member, assigned))
        .buffer_unordered(PARALLEL_WRITES)
        .collect()
        .await;
    cache.written_generations.extend(sent.iter().flatten().flatten().cloned());
    sent.into_iter().try_for_each(|sent| sent.map(drop))
}

/// The part of `spec.assigned` that has to change.
fn assignment(
    member: &NodeSetMember,
    review: &GrantReview,
    repairs: &RepairTurns,
    standby: &StandbyChanges,
) -> Option<serde_json::Value> {
    let name = member.name_any();
    let standby = (member.stands_by() || standby.stand_by.contains(&name))
        && !standby.return_to_service.contains(&name);
    let repair = repairs.granted.contains(&name);
    let (grant, turn_at) = (review.grant_of(member), review.turn_of(member));
    let shown = (member.grant(), member.turn_at().map(UtcTime), member.stands_by(), member.may_repair());
    ((grant, turn_at, standby, repair) != shown).then(|| {
        json!({"grant": grant, "turnAt": turn_at, "standby": standby.then_some(true), "repair": repair.then_some(true)})
    })
}

/// Returns the member's uid and new generation.
async fn send(
    context: &Context,
    member: &NodeSetMember,
    assigned: serde_json::Value,
) -> anyhow::Result<Option<(String, i64)>> {
    let patch =
        json!({"metadata": {"resourceVersion": member.resource_version()}, "spec": {"assigned": assigned}});
    match context.patch(member, patch).await {
        // The newer version brings the next pass.
        Err(error) if error.code() == Some(409) => Ok(None),
        written => Ok(written?.and_then(|member| member.metadata.uid.zip(member.metadata.generation))),
    }
}

/// Returns whether the pool's status now has these grants. The write holds only for the version of
/// the pool that they were worked out from, so two leaders cannot both spend the budget.
async fn write_status(
    context: &Context,
    pool: &HostPool,
    status: FleetStatus,
    mut fresh: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>,
    written: &mut Option<Instant>,
) -> anyhow::Result<bool> {
    let old = pool.status.clone().unwrap_or_default();
    let generation = pool.condition(ConfigValid).and_then(|valid| valid.observed_generation);
    conditions::carry_over(&mut fresh, &old.conditions, generation);
    let urgent = (&status.disruptions, &status.repairs, status.taints_nodes)
        != (&old.fleet.disruptions, &old.fleet.repairs, old.fleet.taints_nodes);
    let changed = status != old.fleet || fresh.iter().any(|condition| !old.conditions.contains(condition));
    if !urgent && (!changed || written.is_some_and(|at| at.elapsed() < INTERVAL)) {
        return Ok(true);
    }
    let mut status = json!(status);
    if let Some(fields) = status.as_object_mut() {
        fields.insert("conditions".to_owned(), json!(fresh));
    }
    let fields = json!({"metadata": {"resourceVersion": pool.resource_version()}, "status": status});
    match context.apply_status(pool, &PatchParams::apply(MANAGER).force(), fields).await {
        Err(error) if error.code() == Some(409) => return Ok(false),
        Ok(None) => return Ok(false),
        outcome => drop(outcome?),
    }
    *written = Some(Instant::now());
    for (kind, reason) in
        [(RolloutHealthy, "RolloutHalted"), (VersionsSupported, "SlurmVersions"), (HostsAlike, "HostsDiffer")]
    {
        let is_new = |fresh: &&_| is_false(fresh) && !pool.condition(kind).is_some_and(is_false);
        let Some(condition) = sna_api::conditions::find(&fresh, kind).filter(is_new) else { continue };
        tracing::warn!(pool = pool.name_any(), "{}", condition.message);
        let event = Event::warning(reason, &condition.message);
        context.publish_event_on(pool.object_ref(&()), event).await;
    }
    Ok(true)
}
