//! Keeps the hosts' accounts and rights in sync with their members, and deletes expired join tokens.

mod cached;
mod handover;
mod restore;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{reflector, watcher};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::conditions::is_true;
use sna_api::names::{HOST_PREFIX, LASTING_ANNOTATION, MANAGER_LABEL, POOL_LABEL, PRODUCT, hosts_namespace};
use sna_plan::ConditionType::Registered;
use tokio::sync::OnceCell;

use self::cached::{LastingAccount, PackedAccount};
use crate::shared::context::{Context, HostGroup, PARALLEL_WRITES};
use crate::shared::election::{LeaderScope, Leadership};
use crate::shared::identity::{self, HostAccess, HostRights, MemberBackup, annotation, lasting};
use crate::shared::tokens::{self, TokenInfo};
use crate::shared::watching;

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_secs(2);
const SPACING: Duration = Duration::from_millis(100);
/// Spreads the copies of a mass drain over the time after it. A member that is deleted with its CRD is copied then.
const BACKUPS_A_PASS: usize = 20;

/// Of a host's account and its member. While they, the pools and the group stand, there is nothing to do.
type SyncedVersions = HashMap<String, [String; 2]>;

pub async fn run(context: &Context) {
    let ((accounts, writer), (lasting, lasting_writer)) = (reflector::store(), reflector::store());
    let ours = watcher::Config::default().labels(&format!("{MANAGER_LABEL}={PRODUCT}"));
    let watch = watching::reflect_in_place(watching::events(context.api(), ours.clone()), writer);
    let watch_lasting = async {
        let _ = context
            .host_group
            .subscribe()
            .wait_for(|it| it.as_ref().is_some_and(|it| it.has_namespace))
            .await;
        let events = watching::events(lasting::accounts(&context.client), ours);
        watching::reflect_in_place(events, lasting_writer).for_each(async |_| {}).await
    };
    let passes = async {
        let _ = tokio::join!(context.members.wait_until_ready(), accounts.wait_until_ready());
        let (mut leadership, mut pools) = (context.leadership.subscribe(), context.pools.subscribe());
        let (mut synced, mut last_group) = (SyncedVersions::new(), HostGroup::default());
        loop {
            let group = context.host_group().await;
            if pools.borrow_and_update().has_changed() || group != last_group {
                synced.clear();
            }
            let led = leadership.borrow_and_update().clone();
            let pass = AccountPass {
                context,
                group: &group,
                lasting: &lasting,
                has_crd: OnceCell::new(),
                backups_left: Cell::new(BACKUPS_A_PASS),
            };
            led.run(&LeaderScope::Namespace, pass.revoke_orphans(&accounts)).await;
            synced = pass.run(&led, accounts.state(), synced).await;
            last_group = group;
            tokio::time::sleep(SPACING).await;
            tokio::select! {
                _ = leadership.changed() => {}
                () = context.accounts_stale.notified() => {}
                () = tokio::time::sleep(INTERVAL) => {}
            }
        }
    };
    tokio::select! { () = watch.for_each(async |_| {}) => {}, () = watch_lasting => {}, () = passes => {} }
}

struct AccountPass<'a> {
    context: &'a Context,
    group: &'a HostGroup,
    /// The accounts in the hosts' namespace.
    lasting: &'a Store<LastingAccount>,
    has_crd: OnceCell<bool>,
    backups_left: Cell<usize>,
}

impl AccountPass<'_> {
    async fn revoke_orphans(&self, accounts: &Store<PackedAccount>) {
        for account in self.lasting.state() {
            let holder = accounts.get(&ObjectRef::new(&account.name_any()).within(self.context.namespace()));
            if !holder.is_some_and(|holder| account.stands_for(&*holder))
                && let Err(error) = handover::revoke_if_orphaned(self.context, &account).await
            {
                tracing::warn!(account = account.name_any(), %error, "Cannot revoke a host's credential.");
            }
        }
    }

    async fn run(
        &self,
        led: &Leadership,
        accounts: Vec<Arc<PackedAccount>>,
        before: SyncedVersions,
    ) -> SyncedVersions {
        let synced = RefCell::new(SyncedVersions::new());
        let sync = async |account: Arc<PackedAccount>| {
            let (name, versions) = (account.name_any(), self.versions(&account));
            let term = match &account.pool {
                Some(pool) if name.starts_with(HOST_PREFIX) => led.term_of_pool(pool),
                _ => led.term(&LeaderScope::Namespace),
            };
            let outcome = match term {
                None => None,
                Some(_) if versions.is_some() && before.get(&name) == versions.as_ref() => Some(Ok(true)),
                Some(term) => term.run(Box::pin(self.reconcile(&account))).await,
            };
            match outcome {
                Some(Ok(true)) => synced.borrow_mut().extend(versions.map(|versions| (name, versions))),
                Some(Err(error)) => {
                    tracing::warn!(account = name, %error, "Cannot reconcile a ServiceAccount.")
                }
                Some(Ok(false)) | None => {}
            }
        };
        futures::stream::iter(accounts).for_each_concurrent(PARALLEL_WRITES, &sync).await;
        synced.take()
    }

    fn versions(&self, account: &PackedAccount) -> Option<[String; 2]> {
        let member = self.context.member(account.metadata.name.as_ref()?.strip_prefix(HOST_PREFIX)?)?;
        member.has_joined().then_some([account.resource_version()?, member.resource_version()?])
    }

    /// Returns false if something is left for the next pass.
    async fn reconcile(&self, account: &PackedAccount) -> anyhow::Result<bool> {
        let (context, name, account) = (self.context, account.name_any(), &account.unpack()?);
        if let Some(token) = TokenInfo::of(account).filter(TokenInfo::expired) {
            tokens::revoke(&context.client, &token.id).await?;
        }
        let (Some(node), Some(pool)) = (name.strip_prefix(HOST_PREFIX), account.labels().get(POOL_LABEL))
        else {
            return Ok(true);
        };
        let (member, mut annotations) = (context.member(node).filter(|it| it.has_joined()), BTreeMap::new());
        let has_crd = || async { context.member_crd_uid().await.map(|uid| uid.is_some()) };
        if member.is_none() && *self.has_crd.get_or_try_init(has_crd).await? {
            return restore::restore_or_revoke(context, &name, node, pool).await.map(|()| true);
        }
        // The policy may have gone with the CRD, and the host still needs its key and its way to Slurm.
        let access = match &member {
            Some(member) => HostAccess::of(context, member, pool),
            None => context.pool(pool).map(|connection| HostAccess::to(pool, &connection.bundle)),
        };
        if let Some(access) = access {
            let rights = HostRights::new(node, access, account, member.as_deref(), self.group);
            let rules = rights.fingerprint();
            if account.annotations().get(annotation::RULES) != Some(&rules) {
                match rights.are_shared() {
                    true => identity::unbind(&context.client, &name).await?,
                    false => rights.grant(context).await?,
                }
                annotations.insert(annotation::RULES, Some(rules));
            }
        }
        let member = member.filter(|member| !member.is_deleted());
        let is_done = match &member {
            Some(member) => self.follow_member(account, member, &mut annotations).await,
            None => Ok(true),
        };
        if !annotations.is_empty() {
            // A host that has joined again since has a new account, to which none of this applies.
            context
                .patch(account, json!({"metadata": {"uid": account.uid(), "annotations": annotations}}))
                .await?;
        }
        if let Some(member) = &member {
            follow_move(context, member, account, pool).await?;
        }
        is_done
    }

    async fn follow_member(
        &self,
        account: &ServiceAccount,
        member: &NodeSetMember,
        annotations: &mut BTreeMap<&str, Option<String>>,
    ) -> anyhow::Result<bool> {
        let backup = MemberBackup::of(member)?;
        let mut is_done = account.annotations().get(annotation::BACKUP) == Some(&backup);
        if let Some(left) = self.backups_left.get().checked_sub(1).filter(|_| !is_done) {
            self.backups_left.set(left);
            annotations.insert(annotation::BACKUP, Some(backup));
            is_done = true;
        }
        // After a new motherboard, a host must still be able to join again under its name.
        let machine = member.agent().map(|agent| &agent.machine).filter(|machine| !machine.is_empty());
        if machine.is_some_and(|machine| account.annotations().get(annotation::MACHINE) != Some(machine))
            && member.current(Registered).is_some_and(is_true)
            // The status may still be that of a machine which `readmit` has put out, with its Lease.
            && self.context.heartbeats.ever_renewed(&member.name_any()).await?
        {
            annotations.insert(annotation::MACHINE, machine.cloned());
        }
        let key = ObjectRef::new(&account.name_any()).within(&hosts_namespace(self.context.namespace()));
        let lasting = self.lasting.get(&key);
        if handover::advance(self.context, account, lasting.as_deref(), member, self.group).await? {
            annotations.insert(LASTING_ANNOTATION, Some(true.to_string()));
        }
        // The cache of the hosts' namespace may be the later of the two.
        let is_unknown = lasting.is_none() && member.agent().is_some_and(|agent| !agent.account.is_empty());
        Ok(is_done && !(is_unknown && self.group.has_namespace))
    }
}

/// After a change of `nodeSet`, the host may read both pools' bundles until it has moved.
/// Call this once the host's Role is in step.
async fn follow_move(
    context: &Context,
    member: &NodeSetMember,
    account: &ServiceAccount,
    home: &str,
) -> Result<(), KubeError> {
    let arrived = member.agent().is_some_and(|agent| agent.node_set == member.spec.node_set)
        && member.grant().is_none();
    if let Some(pool) = identity::move_destination(context, member, home).filter(|_| arrived) {
        return context.patch(account, json!({"metadata": {"labels": {POOL_LABEL: pool}}})).await.map(drop);
    }
    let moving_from = (member.spec.node_set != home || member.is_misplaced()).then_some(home);
    if moving_from != member.is_moving().then(|| member.pool().as_str()) {
        let spec = json!({"assigned": {"movingFrom": moving_from}});
        context.patch(member, json!({"metadata": {"uid": member.uid()}, "spec": spec})).await?;
    }
    Ok(())
}
