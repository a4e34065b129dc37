//! Keeps the hosts' ServiceAccounts in sync with their members, and deletes expired join tokens.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call};
use sna_api::conditions::is_true;
use sna_api::events::Event;
use sna_api::member::MemberSpec;
use sna_api::names::{HOST_PREFIX, MANAGER_LABEL, POOL_LABEL, PRODUCT};
use sna_plan::ConditionType::Registered;

use crate::shared::context::Context;
use crate::shared::election::LeaderScope;
use crate::shared::identity::{self, HostAccess, MemberBackup, annotation};
use crate::shared::tokens::{self, TokenInfo};
use crate::shared::watching;

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_secs(2);
/// While the CRD is away, nothing can be done for any account.
const INTERVAL_WITHOUT_CRD: Duration = Duration::from_secs(10);

pub async fn run(context: &Context) {
    let (accounts, writer) = reflector::store();
    let ours = watcher::Config::default().labels(&format!("{MANAGER_LABEL}={PRODUCT}"));
    let watch =
        watching::events(context.api::<ServiceAccount>(), ours).reflect(writer).for_each(|_| async {});
    let passes = async {
        let _ = context.members.wait_until_ready().await;
        let mut leadership = context.leadership.subscribe();
        let (mut pools, mut in_sync) = (context.pools.subscribe(), HashMap::new());
        loop {
            let led = leadership.borrow_and_update().clone();
            let mut were_in_sync = std::mem::take(&mut in_sync);
            if pools.borrow_and_update().has_changed() {
                were_in_sync.clear();
            }
            let mut pause = INTERVAL;
            for account in accounts.state() {
                let term = match account.labels().get(POOL_LABEL) {
                    Some(pool) if account.name_any().starts_with(HOST_PREFIX) => led.term_of_pool(pool),
                    _ => led.term(&LeaderScope::Namespace),
                };
                let Some(term) = term else { continue };
                let (name, versions) = (account.name_any(), versions(context, &account));
                let outcome = match were_in_sync.remove(&name) {
                    Some(known) if Some(&known) == versions.as_ref() => Some(Ok(AccountOutcome::Done)),
                    _ => term.run(reconcile(context, &account)).await,
                };
                let Some(outcome) = outcome else { continue };
                match outcome {
                    Ok(AccountOutcome::Done) => in_sync.extend(versions.map(|versions| (name, versions))),
                    Ok(AccountOutcome::NoCrd) => {
                        pause = INTERVAL_WITHOUT_CRD;
                        break;
                    }
                    Err(error) => {
                        tracing::warn!(account = name, %error, "Cannot reconcile a ServiceAccount.")
                    }
                }
            }
            let _ = tokio::time::timeout(pause, leadership.changed()).await;
        }
    };
    tokio::select! { () = watch => {}, () = passes => {} }
}

/// Of a host's account and its member. While they and the pools stand, there is nothing to do.
fn versions(context: &Context, account: &ServiceAccount) -> Option<[String; 2]> {
    let node = account.metadata.name.as_ref()?.strip_prefix(HOST_PREFIX)?;
    let member = context.member(node)?;
    member.has_joined().then_some([account.resource_version()?, member.resource_version()?])
}

enum AccountOutcome {
    Done,
    NoCrd,
}

async fn reconcile(context: &Context, account: &ServiceAccount) -> anyhow::Result<AccountOutcome> {
    if let Some(token) = TokenInfo::of(account).filter(TokenInfo::expired) {
        tokens::revoke(&context.client, &token.id).await?;
    }
    let name = account.name_any();
    let (Some(node), Some(pool)) = (name.strip_prefix(HOST_PREFIX), account.labels().get(POOL_LABEL)) else {
        return Ok(AccountOutcome::Done);
    };
    let member = context.member(node);
    let Some(member) = member.filter(|member| member.has_joined()) else {
        return restore_or_revoke(context, &name, node, pool).await;
    };
    if member.is_deleted() {
        return Ok(AccountOutcome::Done);
    }
    let mut annotations = BTreeMap::from([(annotation::BACKUP, Some(MemberBackup::of(&member)?))]);
    // After a new motherboard, a host must still be able to join again under its name.
    let machine = member.agent().map(|agent| &agent.machine).filter(|machine| !machine.is_empty());
    if machine.is_some_and(|machine| account.annotations().get(annotation::MACHINE) != Some(machine))
        && member.current(Registered).is_some_and(is_true)
        // The status may still be that of a machine which `readmit` has put out, with its Lease.
        && context.heartbeats.ever_renewed(node).await?
    {
        annotations.insert(annotation::MACHINE, machine.cloned());
    }
    if let Some(access) = HostAccess::of(context, &member, pool) {
        let rules = access.fingerprint();
        if account.annotations().get(annotation::RULES) != Some(&rules) {
            identity::ensure_rights(context, node, &access).await?;
            annotations.insert(annotation::RULES, Some(rules));
        }
    }
    if annotations.iter().any(|(key, value)| account.annotations().get(*key) != value.as_ref()) {
        identity::annotate(context, node, annotations).await?;
    }
    follow_move(context, &member, account, pool).await?;
    Ok(AccountOutcome::Done)
}

/// An account without a joined member. If the member went with its CRD it is restored; if someone
/// stripped its finalizer and deleted it, the account follows.
async fn restore_or_revoke(
    context: &Context,
    name: &str,
    node: &str,
    pool: &str,
) -> anyhow::Result<AccountOutcome> {
    let Some(crd) = context.member_crd_uid().await? else { return Ok(AccountOutcome::NoCrd) };
    // Both are read live, the account first, because a join creates them in the other order.
    let Some(account) = context.get::<ServiceAccount>(name).await? else {
        return Ok(AccountOutcome::Done);
    };
    let members = context.api::<NodeSetMember>();
    let crd_is_new = account.annotations().get(annotation::CRD) != Some(&crd);
    let backup = account.annotations().get(annotation::BACKUP).filter(|_| crd_is_new);
    let MemberBackup { spec, labels } =
        backup.and_then(|backup| serde_json::from_str(backup).ok()).unwrap_or_default();
    let member = match context.get::<NodeSetMember>(node).await? {
        Some(member) if member.has_joined() || member.is_deleted() || member.has_departed() => {
            return Ok(AccountOutcome::Done);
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
            let member = call(members.create(&PostParams::default(), &member)).await?;
            let text = "The member was deleted with its CRD, and has been restored now that the CRD is back.";
            context.publish_event(&member, Event::normal("Restored", text)).await;
            member
        }
        // The CRD may have gone since it was read, which looks the same as a missing member.
        _ if context.member_crd_uid().await? != Some(crd.clone()) => return Ok(AccountOutcome::NoCrd),
        _ => {
            tracing::info!(
                node,
                "The member no longer exists, so its host's credential is revoked. The host stays in Slurm."
            );
            identity::revoke(&context.client, node).await?;
            return Ok(AccountOutcome::Done);
        }
    };
    identity::annotate(context, node, [(annotation::CRD, Some(crd))].into()).await?;
    identity::set_joined(context, &member, true).await?;
    Ok(AccountOutcome::Done)
}

/// After a change of `nodeSet`, the host may read both pools' bundles until it has moved.
/// Call this once the host's Role is in step.
async fn follow_move(
    context: &Context,
    member: &NodeSetMember,
    account: &ServiceAccount,
    home: &str,
) -> Result<(), KubeError> {
    let node = member.name_any();
    let arrived = member.agent().is_some_and(|agent| agent.node_set == member.spec.node_set)
        && member.grant().is_none();
    if let Some((pool, connection)) = identity::move_destination(context, member, home)
        .filter(|_| arrived)
        .and_then(|pool| Some((pool, context.pool(pool)?)))
    {
        identity::ensure_rights(context, &node, &HostAccess::to(pool, &connection.bundle)).await?;
        return context.patch(account, json!({"metadata": {"labels": {POOL_LABEL: pool}}})).await.map(drop);
    }
    let moving_from = (member.spec.node_set != home || member.is_misplaced()).then_some(home);
    if moving_from != member.is_moving().then(|| member.pool().as_str()) {
        let spec = json!({"assigned": {"movingFrom": moving_from}});
        context.patch(member, json!({"metadata": {"uid": member.uid()}, "spec": spec})).await?;
    }
    Ok(())
}
