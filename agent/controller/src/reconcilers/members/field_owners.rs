//! Keeps the first server-side apply to a member from taking what others have written.
//!
//! A member without managedFields gets `before-first-apply` as the owner of all that it had. kubectl and Flux take
//! that owner's fields for their own, and then remove those that their file lacks, such as other people's drains.
//! The admission policy refuses that, and the new name lets them carry on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use serde_json::{Value, json};
use sna_api::NodeSetMember;
use sna_api::client::KubeError;

use crate::shared::context::Context;

const GIVEN_NAME: &str = "before-first-apply";
/// The admission policy names it too.
const SAFE_NAME: &str = "slurm-node-agent-before-apply";
/// kubectl also takes the fields of whoever owns this annotation.
const LAST_APPLIED: &str = "f:kubectl.kubernetes.io/last-applied-configuration";

pub fn is_unsafe(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(GIVEN_NAME)
}

pub async fn rename(context: &Context, cached: &NodeSetMember) -> Result<(), KubeError> {
    if !cached.managed_fields().iter().any(is_unsafe) {
        return Ok(());
    }
    // The cache lacks the other owners.
    let Some(mut member) = context.get::<NodeSetMember>(&cached.name_any()).await? else { return Ok(()) };
    let Some(entry) = member.managed_fields_mut().iter_mut().find(|entry| is_unsafe(entry)) else {
        return Ok(());
    };
    entry.manager = Some(SAFE_NAME.to_owned());
    let annotations =
        entry.fields_v1.as_mut().and_then(|fields| fields.0.pointer_mut("/f:metadata/f:annotations"));
    if let Some(Value::Object(annotations)) = annotations {
        annotations.remove(LAST_APPLIED);
    }
    let metadata =
        json!({"resourceVersion": member.resource_version(), "managedFields": member.managed_fields()});
    context.patch(&member, json!({"metadata": metadata})).await.map(drop)
}
