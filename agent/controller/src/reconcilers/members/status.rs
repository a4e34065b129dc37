//! The status that the controller writes for a member whose agent cannot.

use kube::ResourceExt;
use serde_json::json;
use sna_api::{NodeSetMember, conditions};
use sna_plan::ConditionType::{ConfigApplied, Drained, Healthy, Ready, Registered};
use sna_plan::Phase;

use crate::shared::context::Context;

/// Says that nothing is known of the host. Returns whether that is a change.
pub async fn mark_unknown(
    context: &Context,
    member: &NodeSetMember,
    reason: &str,
    message: &str,
) -> anyhow::Result<bool> {
    let mut fresh = [Ready, Registered, Healthy, ConfigApplied, Drained]
        .map(|kind| conditions::new(kind, None, reason, message));
    let old = member.status.as_ref().map_or(&[][..], |status| &status.conditions);
    conditions::carry_over(&mut fresh, old, member.metadata.generation);
    let phase = if member.is_switched_off() && member.stands_by() { Phase::Standby } else { Phase::Unknown };
    if old == fresh && member.phase() == phase {
        return Ok(false);
    }
    let patch = json!({
        "metadata": {"resourceVersion": member.resource_version()},
        "status": {"phase": phase, "conditions": fresh},
    });
    match context.patch_status(member, patch).await {
        // The newer version gets its own reconcile.
        Err(error) if error.code() == Some(409) => Ok(false),
        written => Ok(written?.is_some() && member.condition(Ready).is_none_or(|old| old.reason != reason)),
    }
}
