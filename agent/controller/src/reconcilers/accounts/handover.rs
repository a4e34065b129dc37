//! Moves a running host from a credential that expires to a lasting one, and revokes those that no host holds.
//!
//! The new credential is put into a Secret that only this host may read. The old one keeps its rights until the
//! host has written its status with the new.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Resource, ResourceExt};
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::names::{Component, LASTING_ANNOTATION};
use sna_api::token::TOKEN_KEY;

use super::cached::LastingAccount;
use crate::shared::context::{Context, HostGroup, apply, delete};
use crate::shared::identity::lasting;

/// Returns true once the host has just been found to use `lasting`, its account in the hosts' namespace.
pub async fn advance(
    context: &Context,
    account: &ServiceAccount,
    lasting: Option<&LastingAccount>,
    member: &NodeSetMember,
    group: &HostGroup,
) -> anyhow::Result<bool> {
    let in_use = member.agent().map(|agent| &agent.account);
    if account.annotations().contains_key(LASTING_ANNOTATION) || !group.has_namespace {
        return Ok(false);
    }
    let name = account.name_any();
    if lasting.is_some_and(|it| it.stands_for(account) && it.metadata.uid.as_ref() == in_use) {
        delete::<Secret>(&context.client, &name).await?;
        return Ok(true);
    }
    // An agent that does not name its account would not collect the Secret either.
    if in_use == account.metadata.uid.as_ref() {
        let token = lasting::issue(&context.client, account, group).await?;
        let token = token.context("kube-controller-manager has not signed the host's lasting credential")?;
        let mut metadata = Component::Host.meta(&name, member.pool());
        metadata.owner_references = Some(account.owner_ref(&()).into_iter().collect());
        let data = [(TOKEN_KEY.to_owned(), k8s_openapi::ByteString(token.into_bytes()))];
        apply(&context.client, Secret { metadata, data: Some(data.into()), ..Secret::default() }).await?;
    }
    Ok(false)
}

/// For an account in the hosts' namespace whose holder is not in the cache.
pub async fn revoke_if_orphaned(context: &Context, orphan: &LastingAccount) -> Result<(), KubeError> {
    match context.get::<ServiceAccount>(&orphan.name_any()).await? {
        Some(holder) if orphan.stands_for(&holder) => Ok(()),
        _ => lasting::delete_exactly(&lasting::accounts(&context.client), orphan).await,
    }
}
