//! Follows each member: silence, departure and deletion.

pub mod field_owners;
mod holds;
mod removal;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::Controller;
use kube::runtime::controller::{Action, Config};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{call, call_opt};
use sna_api::events::Event;
use sna_api::lease::Lease;
use sna_api::member::{AGENT_SILENT, Departure};
use sna_api::names::{MAILBOX_ANNOTATION, POOL_LABEL, host_object};
use sna_plan::{HoldSource, NodeLookup, Phase};

use self::holds::HoldReservations;
use self::status::mark_unknown;
use crate::shared::context::{self, Context, ReconcileError};
use crate::shared::identity::{self, HostAccess, HostRights, MemberBeforeJoin, annotation};
use crate::shared::pods::Pod;

pub async fn run(members: Controller<NodeSetMember>, context: Arc<Context>) {
    let retry = |member: Arc<NodeSetMember>, error: &ReconcileError, _| {
        tracing::warn!(node = member.name_any(), %error, "Cannot reconcile a member.");
        Action::requeue(Duration::from_secs(2))
    };
    let reservations = Arc::new(HoldReservations::default());
    members
        .with_config(Config::default().concurrency(32))
        .reconcile_all_on(context.leadership_changes())
        .run(|member, context| as_leader(member, context, reservations.clone()), retry, context)
        .for_each(|_| async {})
        .await;
}

async fn as_leader(
    member: Arc<NodeSetMember>,
    context: Arc<Context>,
    reservations: Arc<HoldReservations>,
) -> Result<Action, ReconcileError> {
    let started = Instant::now();
    context.fleet_stale.notify_one();
    if member.annotations().contains_key(MAILBOX_ANNOTATION) {
        context.accounts_stale.notify_one();
    }
    let step = async {
        // A rename that fails must not hold up a drain.
        let renamed = field_owners::rename(&context, &member).await;
        let next = reconcile(&member, &context, &reservations).await?;
        renamed?;
        anyhow::Ok(next)
    };
    let Some(outcome) = context.led().run_for_pool(member.pool(), step).await else {
        reservations.forget(&member.name_any());
        return Ok(Action::await_change());
    };
    context.metrics.reconciled(started.elapsed(), outcome.is_ok());
    Ok(outcome?)
}

async fn reconcile(
    member: &NodeSetMember,
    context: &Context,
    reservations: &HoldReservations,
) -> anyhow::Result<Action> {
    let node = member.name_any();
    let deleted = member.is_deleted();
    let departure = member.agent().and_then(|agent| agent.departure);
    if departure == Some(Departure::BackedOut) && !deleted {
        return undo_join(context, member).await.map(|()| Action::await_change());
    }
    if !member.has_joined() {
        // The accounts reconciler is about to give a released member its finalizer back.
        if !deleted && !member.has_host() {
            mark_unknown(context, member, "NotJoined", "No host has joined under this name.").await?;
        }
        return Ok(Action::await_change());
    }
    if deleted {
        reservations.forget(&node);
        return removal::reconcile(context, member).await;
    }
    if departure == Some(Departure::Left) {
        return delete(context, member).await.map(|()| Action::await_change());
    }
    if !member.is_login() && mirror_lags(member) {
        context.mirror_stale.send_replace(());
        let _ = context.unconfirmed.send(node);
    }
    // Slurm being away must not keep a silent host from being reported.
    let (held, heard) =
        tokio::join!(holds::reconcile(context, member, reservations), follow_heartbeat(context, member));
    Ok(held?.into_iter().chain(heard?).min().map_or_else(Action::await_change, Action::requeue))
}

/// Returns when to look again, if the member does not change before.
async fn follow_heartbeat(context: &Context, member: &NodeSetMember) -> anyhow::Result<Option<Duration>> {
    let node = member.name_any();
    if member.is_missed_by_slurm() {
        context.heartbeats.doubt(&node);
    }
    if let Some(left) = context.heartbeats.alive_for(&node).await? {
        return Ok(Some(left));
    }
    if outlived_its_pod(context, member).await? {
        return delete(context, member).await.map(|()| None);
    }
    // A join makes the member a moment before its Lease.
    if member.agent().is_none() && !member.has_unreadable_status() {
        return Ok(None);
    }
    let message = "The agent has not renewed its Lease. The node stays open or closed, as it was. Check that the \
         host is up and that its agent is running.";
    if member.is_switched_off() {
        mark_unknown(context, member, AGENT_SILENT, "The host is switched off for standby, or is starting.")
            .await?;
    } else if mark_unknown(context, member, AGENT_SILENT, message).await? {
        context.publish_event(member, Event::warning(AGENT_SILENT, message)).await;
    }
    // The silence may be that of an agent whose Lease or Role was deleted.
    let account = identity::account(context, &node).await?;
    let (account, group) = (account.as_ref(), context.host_group().await);
    let home = account.and_then(|account| account.labels().get(POOL_LABEL));
    if let Some((account, access)) = account.zip(home.and_then(|home| HostAccess::of(context, member, home)))
    {
        HostRights::new(&node, access, account, Some(member), &group).grant(context).await?;
    }
    Ok(Some(Duration::from_secs(300)))
}

/// A member that was made for a pod goes with it, unless a drain waits for the next pod of that name.
async fn outlived_its_pod(context: &Context, member: &NodeSetMember) -> anyhow::Result<bool> {
    let mut holds = member.status.iter().flat_map(|status| &status.holds);
    let held = !member.spec.drain.is_empty() || holds.any(|hold| hold.source == HoldSource::Host);
    let made_for_pod = member.annotations().contains_key(annotation::MADE_FOR_POD);
    match member.pod().filter(|_| made_for_pod && !held) {
        Some(pod) => Ok(context.get::<Pod>(pod).await?.is_none()),
        None => Ok(false),
    }
}

/// The agent reports something that `--wait` wants confirmed.
fn mirror_lags(member: &NodeSetMember) -> bool {
    match (member.mirror().map(|mirror| mirror.reading()), member.phase()) {
        _ if member.tests().is_some_and(|tests| tests.gives_way) => {
            member.mirror().is_some_and(|mirror| mirror.jobs_waiting.is_none())
        }
        (Some(NodeLookup::Found(record)), Phase::Ready) => record.closed() || record.not_responding,
        (Some(NodeLookup::Found(record)), Phase::Draining) => !record.takes_no_job(),
        (Some(NodeLookup::Found(record)), Phase::Drained | Phase::Standby) => !record.drained(),
        (None | Some(NodeLookup::Missing), Phase::Ready | Phase::Draining | Phase::Drained) => true,
        _ => false,
    }
}

async fn delete(context: &Context, member: &NodeSetMember) -> anyhow::Result<()> {
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: member.uid(), resource_version: None });
    Ok(call_opt(context.api::<NodeSetMember>().delete(&member.name_any(), &params)).await.map(drop)?)
}

/// Returns the member to what it was before a failed join. Slurm is left to the agent, which keeps
/// a record that was there before.
async fn undo_join(context: &Context, member: &NodeSetMember) -> anyhow::Result<()> {
    let node = member.name_any();
    let patch_status = async |status: serde_json::Value| {
        let patch = json!({"metadata": {"resourceVersion": member.resource_version()}, "status": status});
        let api = context.api::<NodeSetMember>();
        call(api.patch_status(&node, &PatchParams::default(), &Patch::Merge(patch))).await
    };
    let account = identity::account(context, &node).await?;
    match account.and_then(|account| account.annotations().get(annotation::BEFORE)?.parse().ok()) {
        Some(MemberBeforeJoin::Absent) => {
            identity::set_joined(context, member, false).await?;
            identity::revoke(&context.client, &node).await?;
            delete(context, member).await
        }
        // Its holds and baseline stay for the next try, which need not wait out the Lease.
        Some(MemberBeforeJoin::Joined) => {
            context::delete::<Lease>(&context.client, &host_object(&node)).await?;
            Ok(patch_status(json!({"agent": {"departure": null}})).await.map(drop)?)
        }
        Some(MemberBeforeJoin::Declared) | None => {
            let cleared = patch_status(serde_json::Value::Null).await?;
            identity::revoke(&context.client, &node).await?;
            Ok(identity::set_joined(context, &cleared, false).await?)
        }
    }
}
