//! What becomes of a host's account when its member is gone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::call;
use sna_api::events::Event;
use sna_api::member::MemberSpec;

use crate::shared::context::Context;
use crate::shared::identity::{self, MemberBackup, annotation};

/// An account without a joined member. If the member went with its CRD it is restored; if someone
/// stripped its finalizer and deleted it, the account follows.
pub async fn restore_or_revoke(context: &Context, name: &str, node: &str, pool: &str) -> anyhow::Result<()> {
    let Some(crd) = context.member_crd_uid().await? else { return Ok(()) };
    // Both are read live, the account first, because a join creates them in the other order.
    let Some(account) = context.get::<ServiceAccount>(name).await? else {
        return Ok(());
    };
    let members = context.api::<NodeSetMember>();
    let crd_is_new = account.annotations().get(annotation::CRD) != Some(&crd);
    let backup = account.annotations().get(annotation::BACKUP).filter(|_| crd_is_new);
    let MemberBackup { spec, labels } =
        backup.and_then(|backup| serde_json::from_str(backup).ok()).unwrap_or_default();
    let member = match context.get::<NodeSetMember>(node).await? {
        Some(member) if member.has_joined() || member.is_deleted() || member.has_departed() => {
            return Ok(());
        }
        // Git may have declared it anew, without the drains that were set by command.
        Some(member) if member.pool() == pool => {
            let drain: BTreeMap<_, _> = spec.drain.into_iter().chain(member.spec.drain).collect();
            let patch = Patch::Merge(json!({"spec": {"drain": drain, "assigned": spec.assigned}}));
            if drain.is_empty() && spec.assigned.is_none() {
                call(members.get(node)).await?
            } else {
                call(members.patch(node, &PatchParams::default(), &patch)).await?
            }
        }
        None if crd_is_new => {
            let mut member = NodeSetMember::new(node, MemberSpec { node_set: pool.to_owned(), ..spec });
            member.metadata.labels = Some(labels);
            let member = context.create_member(&member).await?;
            let text = "The member was deleted with its CRD, and has been restored now that the CRD is back.";
            context.publish_event(&member, Event::normal("Restored", text)).await;
            member
        }
        // The CRD may have gone since it was read, which looks the same as a missing member.
        _ if context.member_crd_uid().await? != Some(crd.clone()) => return Ok(()),
        _ => {
            tracing::info!(
                node,
                "The member no longer exists, so its host's credential is revoked. The host stays in Slurm."
            );
            identity::revoke(&context.client, node).await?;
            return Ok(());
        }
    };
    identity::annotate(&context.client, node, annotation::CRD, crd).await?;
    identity::set_joined(context, &member, true).await?;
    Ok(())
}
