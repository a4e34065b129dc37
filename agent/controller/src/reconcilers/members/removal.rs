//! A deleted member: order the leave, confirm it, revoke the identity, drop the finalizer.

use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::controller::Action as Requeue;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::events::Event;
use sna_api::member::{LeaveOrder, REMOVING};
use sna_api::names::{FORCE_ANNOTATION, NodeName};
use sna_plan::node::{Removal, ReservedBy, remove_dead_host};
use sna_slurm::{NodeUpdate, Slurm, SlurmError, StateChange};

use super::status::mark_unknown;
use crate::shared::context::Context;
use crate::shared::identity;
use crate::shared::removed_nodes;

const POLL: Duration = Duration::from_secs(3);
const SLOWEST_POLL: Duration = Duration::from_secs(120);
/// Under force, a live agent gets this long to clean its host before it is passed over.
const FORCE_GRACE: Duration = Duration::from_secs(45);

/// The cached member may be long gone, and its name another host's by now.
async fn still_exists(context: &Context, member: &NodeSetMember) -> anyhow::Result<bool> {
    let live = context.get::<NodeSetMember>(&member.name_any()).await?;
    Ok(live.is_some_and(|live| live.metadata.uid == member.metadata.uid && live.has_joined()))
}

pub async fn reconcile(context: &Context, member: &NodeSetMember) -> anyhow::Result<Requeue> {
    let node = member.name_any();
    if context.member_crd_uid().await?.is_none() {
        identity::back_up(&context.client, member).await?;
        identity::set_joined(context, member, false).await?;
        tracing::info!(
            node,
            "The member is being deleted with its CRD or namespace. Its host stays in Slurm."
        );
        return Ok(Requeue::await_change());
    }

    // The node is Slinky's, so only our reservations are taken out of Slurm.
    if member.pod().is_some() {
        if still_exists(context, member).await? {
            let rest = context.rest(member.pool());
            if let Some((rest, name)) = rest.zip(node.parse().ok())
                && let Err(error) = unreserve(&Slurm::Rest(rest), &name).await
            {
                tracing::warn!(node, %error, "Cannot delete the reservations of the pod's node. Check `scontrol show reservation`.");
            }
            identity::revoke(&context.client, &node).await?;
            identity::set_joined(context, member, false).await?;
        }
        return Ok(Requeue::await_change());
    }

    let force = member.annotations().get(FORCE_ANNOTATION) == member.metadata.uid.as_ref();
    let Some(order) = member.leave_order().filter(|order| order.force == force) else {
        let since = sna_api::format_time(sna_api::now());
        let order = LeaveOrder { uid: member.uid().unwrap_or_default(), force, since };
        let patch = json!({"metadata": {"uid": member.uid()}, "spec": {"assigned": {"leave": order}}});
        context.patch(member, patch).await?;
        return Ok(Requeue::requeue(POLL));
    };

    let since = sna_api::parse_time(&order.since).unwrap_or_default();
    let waited = Duration::from_secs(sna_api::now().saturating_sub(since));
    let alive = if member.has_departed() { None } else { context.heartbeats.alive_for(&node).await? };
    if let Some(left) = alive.filter(|_| !force || waited < FORCE_GRACE) {
        return Ok(Requeue::requeue(if force { POLL } else { left }));
    }
    if !still_exists(context, member).await? {
        return Ok(Requeue::await_change());
    }

    removed_nodes::add(context, member).await?;
    let outcome = match remove_from_slurm(context, member, force).await {
        Ok(None) if member.is_login() => Event::normal("Removed", "The login host's credential is revoked."),
        Ok(None) => Event::normal(
            "Removed",
            "The node has been deleted from Slurm, and the host's credential is revoked.",
        ),
        Err(error) if force => Event::warning(
            "RemovedByForce",
            format!(
                "The host's credential is revoked, but the node may still be in Slurm: {error}. Check with \
                 `scontrol show node {node}`."
            ),
        ),
        outcome => {
            let cause = outcome.map_or_else(|error| format!("Slurm: {error}"), Option::unwrap_or_default);
            if alive.is_none() {
                let message = format!(
                    "The agent is not running, so the controller is removing the node from Slurm. It is \
                     waiting for {cause}."
                );
                mark_unknown(context, member, REMOVING, &message).await?;
            }
            // A job's end changes the mirror, which brings the next reconcile sooner.
            return Ok(Requeue::requeue((waited / 4).clamp(POLL, SLOWEST_POLL)));
        }
    };
    if still_exists(context, member).await? {
        identity::revoke(&context.client, &node).await?;
        identity::set_joined(context, member, false).await?;
        context.publish_event(member, outcome).await;
    }
    Ok(Requeue::await_change())
}

/// Does for a host that is gone what its agent would, by the same rules. Returns what it waits for.
async fn remove_from_slurm(
    context: &Context,
    member: &NodeSetMember,
    force: bool,
) -> Result<Option<String>, SlurmError> {
    let (Ok(node), false) = (member.name_any().parse::<NodeName>(), member.is_login()) else {
        return Ok(None);
    };
    let connection =
        context.pool(member.pool()).ok_or_else(|| SlurmError::NoRoute("the pool has no bundle".into()))?;
    if connection.bundle.set_names.iter().any(|set| set == node.as_str()) {
        return Err(SlurmError::Refused(format!("{node} is now the name of a whole NodeSet")));
    }
    let slurm = Slurm::Rest(connection.rest.clone().map_err(SlurmError::NoRoute)?);
    // Drain, then delete, then confirm.
    for _ in 0..3 {
        let Some(found) = slurm.node(&node).await? else { return Ok(None) };
        let (state, reason) = match remove_dead_host(&found.record(), member.spec.holds().collect(), force) {
            Removal::Drain { reason } => (StateChange::Drain, reason),
            Removal::SetDown { reason } => (StateChange::Down, reason),
            Removal::WaitForJobs => return Ok(Some("the node's jobs".to_owned())),
            Removal::Delete => {
                let claims = if force { Vec::new() } else { slurm.claims(&node, true).await?.blocking };
                if !claims.is_empty() {
                    return Ok(Some(claims.join(", ")));
                }
                unreserve(&slurm, &node).await?;
                slurm.unbook(&node, None).await?;
                slurm.delete(&node).await?;
                continue;
            }
        };
        slurm.update(&node, &NodeUpdate::state(state, Some(&reason))).await?;
    }
    Ok(Some("Slurm".to_owned()))
}

async fn unreserve(slurm: &Slurm, node: &NodeName) -> Result<(), SlurmError> {
    for holder in ReservedBy::ALL {
        slurm.unreserve(node, holder).await.map_err(|error| match error {
            SlurmError::Unsupported(cause) => SlurmError::Refused(format!(
                "{cause}: run `scontrol delete reservation={}`",
                holder.name(node.as_str())
            )),
            error => error,
        })?;
    }
    Ok(())
}
