//! Answers JoinRequests: who may take which name.

mod requesters;
mod survey;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::{ListParams, PostParams};
use kube::runtime::controller::{Action, Config};
use kube::runtime::{Controller, watcher};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::events::Event;
use sna_api::names::{
    Component, LASTING_ANNOTATION, NO_ROUTE_TO_PODS_ANNOTATION, NodeName, POOL_LABEL, host_object,
};
use sna_api::request::JoinAnswer;
use sna_api::token::HOST_TOKEN_SECONDS;
use sna_api::{HostMaintenance, HostPool, JoinRequest, NodeSetMember};

use self::requesters::{JoinError, Requester, refuse};
use self::survey::survey;
use crate::shared::context::{Context, HostGroup, PoolConnection, ReconcileError, delete};
use crate::shared::identity::{self, HostAccess, HostRights, MemberBeforeJoin, annotation, lasting};
use crate::shared::maintenance::{self, ExpandedMaintenance};
use crate::shared::{problem, slinky, watching};

/// Seconds. `join` waits longer, and clocks may differ a little.
const ANSWER_WITHIN: u64 = 25;
const OTHER_NAME: &str = "Choose another name with `join --name`";

pub async fn run(context: Arc<Context>) {
    let retry = |request: Arc<JoinRequest>, error: &ReconcileError, _| {
        tracing::warn!(node = request.spec.node, %error, "Cannot answer a join request.");
        Action::requeue(Duration::from_millis(500))
    };
    Controller::new(context.api::<JoinRequest>(), watcher::Config::default())
        .trigger_backoff(watching::backoff())
        .with_config(Config::default().concurrency(8))
        .reconcile_all_on(context.leadership_changes())
        .run(as_leader, retry, context)
        .for_each(|_| async {})
        .await;
}

async fn as_leader(request: Arc<JoinRequest>, context: Arc<Context>) -> Result<Action, ReconcileError> {
    let outcome = context.led().run_for_pool(&request.spec.pool, reconcile(&request, &context)).await;
    Ok(outcome.transpose()?.unwrap_or_else(Action::await_change))
}

async fn reconcile(request: &JoinRequest, context: &Context) -> anyhow::Result<Action> {
    let created = request.creation_timestamp().map(|time| time.0.as_second().unsigned_abs());
    let age = created.map_or(0, |created| sna_api::now().saturating_sub(created));
    // By then the host has read its answer or given up.
    if age > 120 {
        delete::<JoinRequest>(&context.client, &request.name_any()).await?;
        return Ok(Action::await_change());
    }
    // An identity that nobody collects would hold the name.
    if request.status.is_none() && age < ANSWER_WITHIN {
        let node = &request.spec.node;
        let refusal = |refusal: String| {
            tracing::info!(node, refusal, "Refused a join request.");
            context.metrics.answered_join(false);
            JoinAnswer { refusal: Some(refusal), ..JoinAnswer::default() }
        };
        let answer = match answer(context, request).await {
            Ok(answer) => answer,
            Err(JoinError::Refused(cause)) => refusal(cause),
            Err(JoinError::Outage(cause)) => JoinAnswer { outage: true, ..refusal(cause) },
            Err(JoinError::LeaseIsLive(seconds)) => {
                let cause = format!(
                    "The name {node} is in use by an agent whose Lease has not expired yet. Stop that agent, or \
                     run `slurm-node-agent readmit {node}` first."
                );
                JoinAnswer { retry_after_seconds: Some(seconds), ..refusal(cause) }
            }
            Err(JoinError::Failed(error)) => return Err(error),
        };
        context.patch_status(request, json!({"status": answer})).await?;
    }
    Ok(Action::requeue(Duration::from_secs(125)))
}

async fn answer(context: &Context, request: &JoinRequest) -> Result<JoinAnswer, JoinError> {
    let pool = &request.spec.pool;
    let node: NodeName =
        request.spec.node.parse().or_else(|error| refuse(format!("{error}. {OTHER_NAME}.")))?;
    let requester = Requester::check(context, request).await?;
    if context.get::<HostPool>(pool).await?.is_none() {
        return refuse(format!(
            "There is no HostPool {pool}. Create it with `slurm-node-agent token create --nodeset {pool}`."
        ));
    }
    let connection = context.pool(pool).ok_or_else(|| anyhow!("the pool {pool} has no bundle yet"))?;
    if connection.bundle.set_names.iter().any(|set| set.eq_ignore_ascii_case(node.as_str())) {
        return refuse(format!(
            "Slurm reads the name {node} as every node of the NodeSet {node}. {OTHER_NAME}."
        ));
    }
    let is_sidecar = matches!(requester, Requester::Sidecar(_));
    if !is_sidecar && let Some(holder) = slinky::holder_of(&context.client, node.as_str()).await? {
        return refuse(format!("The name {node} belongs to {holder}. {OTHER_NAME}."));
    }
    let member = context.get::<NodeSetMember>(node.as_str()).await?;
    match &member {
        Some(member) => check_member(member, pool, is_sidecar, request.spec.login)?,
        None if matches!(requester, Requester::Person { declared_only: true, .. }) => {
            return refuse(format!(
                "The join token is only for declared members. Create the NodeSetMember {node} with \
                 spec.nodeSet set to {pool}, then join again."
            ));
        }
        None => {}
    }
    let account = identity::account(context, node.as_str()).await?;
    if let Some(account) = account.as_ref().filter(|_| !is_sidecar) {
        let is_known_host =
            member.as_ref().is_some_and(|member| requester.runs_on_host_of(member, &request.spec));
        check_reclaim(context, request, account, is_known_host).await?;
    }
    let machine = account.as_ref().and_then(|account| account.annotations().get(annotation::MACHINE));
    let same_machine = machine == Some(&request.spec.machine);
    let returning = same_machine || member.as_ref().is_some_and(NodeSetMember::has_joined);
    let mut answer = JoinAnswer {
        member_existed: member.is_some(),
        record_existed: is_sidecar
            || check_slurm(context, request, &node, &connection, returning, same_machine).await?,
        same_machine,
        ..JoinAnswer::default()
    };
    if let Some(public_key) = &request.spec.public_key {
        // Tried first, so that a bad key leaves nothing behind.
        let seal = |text| {
            sna_api::seal::seal(public_key, text)
                .or_else(|_| refuse("The public key in the join request is not valid. Run `join` again."))
        };
        seal("")?;
        let token = grant(context, request, &requester, &connection, member, account).await?;
        context.metrics.answered_join(true);
        answer.credential = Some(seal(&token)?);
    } else if !is_sidecar {
        let survey = survey(context, &connection).await;
        answer.paths = survey.inspect_err(|error| tracing::warn!(%error, "Cannot name a host's peers.")).ok();
    }
    Ok(answer)
}

fn check_member(member: &NodeSetMember, pool: &str, is_sidecar: bool, login: bool) -> Result<(), JoinError> {
    let (node, declared) = (member.name_any(), member.pool());
    if member.is_deleted() || member.has_departed() {
        refuse(format!(
            "The member {node} is being removed. Join again once `kubectl get nsm {node}` no longer finds \
             it."
        ))
    } else if declared != pool {
        refuse(format!(
            "The member {node} belongs to the NodeSet {declared}, and this token is for {pool}. Use a token \
             from `slurm-node-agent token create --nodeset {declared}`, or remove the member."
        ))
    } else if member.has_host() && member.is_login() != login {
        let role = if member.is_login() { "login" } else { "compute" };
        refuse(format!(
            "The member {node} is a {role} host. Join with `--role {role}`, or remove the member."
        ))
    } else if login
        && (!member.spec.drain.is_empty()
            || member.spec.reboot_at.is_some()
            || member.spec.restart_at.is_some())
    {
        refuse(format!(
            "The member {node} has a drain, rebootAt or restartAt, which a login host cannot have. Remove them \
             from its spec."
        ))
    } else if is_sidecar && member.has_joined() && member.pod().is_none() {
        refuse(format!(
            "This pod's node name {node} already belongs to a host. Remove that host, or rename one of \
             them."
        ))
    } else {
        Ok(())
    }
}

async fn check_reclaim(
    context: &Context,
    request: &JoinRequest,
    account: &ServiceAccount,
    is_known_host: bool,
) -> Result<(), JoinError> {
    let node = &request.spec.node;
    let marked = |key: &str| account.annotations().get(key).filter(|value| !value.is_empty());
    if marked(annotation::REQUEST) == request.metadata.uid.as_ref() {
        return Ok(());
    }
    if marked(annotation::MACHINE) != Some(&request.spec.machine)
        || account.labels().get(POOL_LABEL) != Some(&request.spec.pool)
    {
        return refuse(format!(
            "Another machine holds the name {node}. {OTHER_NAME}, or, if this host replaces that one, run \
             `slurm-node-agent readmit {node}` first."
        ));
    }
    // The wait is to see that no twin with this machine's id runs.
    if is_known_host {
        return Ok(());
    }
    let ever_ran = context.heartbeats.ever_renewed(node).await?;
    match context.heartbeats.alive_for(node).await? {
        Some(left) if ever_ran => {
            Err(JoinError::LeaseIsLive((left.as_secs() + 1).try_into().unwrap_or(u32::MAX)))
        }
        _ => Ok(()),
    }
}

/// Whether Slurm already has a record that this host may take over.
async fn check_slurm(
    context: &Context,
    request: &JoinRequest,
    node: &NodeName,
    connection: &PoolConnection,
    returning: bool,
    same_machine: bool,
) -> Result<bool, JoinError> {
    let unreadable = |error: String| {
        let pool = &request.spec.pool;
        JoinError::Outage(format!("Slurm cannot be read: {error}. See `kubectl describe hostpool {pool}`."))
    };
    let is_ours = |found: &sna_slurm::Node| request.spec.addresses.contains(&found.address);
    let rest = connection.rest.as_ref().map_err(|error| unreadable(error.clone()))?;
    match rest.node(node).await.map_err(|error| unreadable(error.to_string()))? {
        Some(_) if request.spec.login => refuse(format!(
            "Slurm has a node {node}, and a login host needs a name of its own. {OTHER_NAME}."
        )),
        None if request.spec.login => Ok(false),
        Some(found) if !same_machine && !is_ours(&found) && found.record().busy => refuse(format!(
            "Slurm has jobs on the node {node} at {}, and they would be lost if this host took the name. \
             Join once they have ended, or once Slurm has set that node DOWN.",
            sna_plan::one_line(&found.address, 64)
        )),
        Some(found) if returning || request.spec.adopt && is_ours(&found) => Ok(true),
        Some(found) => refuse(format!(
            "Slurm already has a node {node} at {}. {OTHER_NAME}, or, if that is this host, use `join \
             --migrate`.",
            sna_plan::one_line(&found.address, 64)
        )),
        None => match (connection.bundle.max_node_count, context.summary(&connection.bundle)) {
            (Some(limit), Some(summary)) if summary.nodes >= limit as usize => {
                refuse(problem::no_room(limit))
            }
            _ => Ok(false),
        },
    }
}

async fn grant(
    context: &Context,
    request: &JoinRequest,
    requester: &Requester,
    connection: &PoolConnection,
    member: Option<NodeSetMember>,
    account: Option<ServiceAccount>,
) -> Result<String, JoinError> {
    let (node, pool) = (&request.spec.node, &request.spec.pool);
    let group = context.host_group().await;
    // The pool may be another Slurm cluster's, whose hosts must not get this one's key.
    if !group.pools.is_empty() && !group.pools.contains(pool) {
        return Err(anyhow!("the Role that the hosts share is not ready for the pool {pool}").into());
    }
    let Some(crd) = context.member_crd_uid().await? else {
        return refuse(
            "No host can join while the namespace or the CRDs are being deleted. Install them again first.",
        );
    };
    // The account holds the drains of a member that went with its CRD, until they have been restored.
    let is_unrestored =
        account.as_ref().is_some_and(|old| old.annotations().get(annotation::CRD) != Some(&crd));
    if is_unrestored && !member.as_ref().is_some_and(NodeSetMember::has_joined) {
        return Err(anyhow!("the member {node} is being restored").into());
    }
    let before = match &member {
        None => MemberBeforeJoin::Absent,
        Some(member) if member.has_joined() => MemberBeforeJoin::Joined,
        Some(_) => MemberBeforeJoin::Declared,
    };
    // The member comes first: an account without one is deleted.
    let member = match member {
        Some(member) => {
            // In this order, so that a pod's member is never taken for a host's.
            let member = requester.bind_member(context, member).await?;
            identity::set_joined(context, &member, true).await.map(|()| member)?
        }
        None => context.create_member(&requester.new_member(node, pool)).await?,
    };
    let is_marked = member.annotations().contains_key(NO_ROUTE_TO_PODS_ANNOTATION);
    if request.spec.reaches_pods == Some(is_marked) {
        let annotations = json!({NO_ROUTE_TO_PODS_ANNOTATION: (!is_marked).then_some("true")});
        context.patch(&member, json!({"metadata": {"annotations": annotations}})).await?;
    }
    if !request.spec.login {
        tell_of_maintenance(context, &member).await?;
    }
    let rights = |account: &ServiceAccount| {
        HostRights::new(node, HostAccess::to(pool, &connection.bundle), account, None, &group)
    };
    let account = match account {
        Some(old) if old.annotations().get(annotation::REQUEST) == request.metadata.uid.as_ref() => old,
        old => {
            if old.is_some() {
                // A new account has a new uid, which ends every earlier token.
                identity::revoke(&context.client, node).await?;
            }
            let annotations = [
                (annotation::MACHINE, request.spec.machine.clone()),
                (annotation::REQUEST, request.uid().unwrap_or_default()),
                (annotation::CRD, crd),
                (annotation::BEFORE, before.to_string()),
            ];
            let lasting = group.has_namespace.then(|| (LASTING_ANNOTATION, true.to_string()));
            let meta = Component::Host.meta(&host_object(node), pool);
            let mut account = identity::new_account(meta, annotations.into_iter().chain(lasting));
            let rules = rights(&account).fingerprint();
            account.annotations_mut().insert(annotation::RULES.to_owned(), rules);
            // Of two hosts that ask for one name at once, only one gets past this.
            call(context.api().create(&PostParams::default(), &account)).await?
        }
    };
    let (token, account) = credential(context, account, &group).await?;
    rights(&account).grant(context).await?;
    let by = sna_plan::one_line(&request.spec.requester, 120);
    let text = format!("The host was given its own credential at the request of {by}.");
    context.publish_event(&member, Event::normal("Admitted", text)).await;
    Ok(token)
}

/// A join does not depend on kube-controller-manager. The host is then handed its lasting credential later.
async fn credential(
    context: &Context,
    mut account: ServiceAccount,
    group: &HostGroup,
) -> Result<(String, ServiceAccount), KubeError> {
    if account.annotations().contains_key(LASTING_ANNOTATION) {
        if let Some(token) = lasting::issue(&context.client, &account, group).await? {
            return Ok((token, account));
        }
        context.patch(&account, json!({"metadata": {"annotations": {LASTING_ANNOTATION: null}}})).await?;
        account.annotations_mut().remove(LASTING_ANNOTATION);
    }
    Ok((sna_api::token::issue(&context.client, &account.name_any(), HOST_TOKEN_SECONDS).await?, account))
}

/// Before its agent runs, which then keeps the new record closed until that is reserved.
async fn tell_of_maintenance(context: &Context, member: &NodeSetMember) -> Result<(), KubeError> {
    let listed = call_opt(context.api::<HostMaintenance>().list(&ListParams::default())).await?;
    let order = {
        let windows = listed.into_iter().flatten().map(|it| Rc::new(ExpandedMaintenance::new(Arc::new(it))));
        maintenance::order(&windows.collect::<Vec<_>>(), member, sna_api::now())
    };
    if order.is_some() && member.spec.maintenance().is_none() {
        context.patch(member, json!({"spec": {"assigned": {"maintenance": order}}})).await?;
    }
    Ok(())
}
