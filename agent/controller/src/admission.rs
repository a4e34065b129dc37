//! Answers JoinRequests: who may take which name.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::controller::{Action, Config};
use kube::runtime::{Controller, watcher};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::events::Event;
use sna_api::names::{Component, NodeName, POOL_LABEL, host_object};
use sna_api::request::JoinAnswer;
use sna_api::token::HOST_TOKEN_SECONDS;
use sna_api::{HostPool, JoinRequest, NodeSetMember};

use crate::context::{Context, Failure, PoolLink};
use crate::identity::{self, Access, mark};
use crate::requesters::Requester;
use crate::{heartbeats, pool_status, slinky, watching};

/// Seconds. `join` waits longer, and clocks may differ a little.
const ANSWER_WITHIN: u64 = 25;
const OTHER_NAME: &str = "Choose another with `join --name`";

pub enum Denial {
    /// The cause and the fix, for the person at the host.
    Refused(String),
    Failed(anyhow::Error),
}

impl From<KubeError> for Denial {
    fn from(error: KubeError) -> Self {
        Self::Failed(error.into())
    }
}

pub fn refuse<T>(message: impl Into<String>) -> Result<T, Denial> {
    Err(Denial::Refused(message.into()))
}

pub async fn run(context: Arc<Context>) {
    let retry = |request: Arc<JoinRequest>, error: &Failure, _| {
        tracing::warn!(node = request.spec.node, %error, "a join request was not answered");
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

async fn as_leader(request: Arc<JoinRequest>, context: Arc<Context>) -> Result<Action, Failure> {
    let outcome = context.led().run_for_pool(&request.spec.pool, reconcile(&request, &context)).await;
    Ok(outcome.transpose()?.unwrap_or_else(Action::await_change))
}

async fn reconcile(request: &JoinRequest, context: &Context) -> anyhow::Result<Action> {
    let api = context.api::<JoinRequest>();
    let age = request
        .creation_timestamp()
        .map_or(0, |time| sna_api::now().saturating_sub(time.0.as_second().unsigned_abs()));
    // By then the host has read its answer or given up.
    if age > 120 {
        call_opt(api.delete(&request.name_any(), &Default::default())).await?;
        return Ok(Action::await_change());
    }
    // An identity that nobody collects would hold the name.
    if request.status.is_none() && age < ANSWER_WITHIN {
        let answer = match answer(context, request).await {
            Ok(answer) => answer,
            Err(Denial::Refused(refusal)) => {
                tracing::info!(node = request.spec.node, refusal, "refused a join");
                context.metrics.answered_join(false);
                JoinAnswer { refusal: Some(refusal), ..JoinAnswer::default() }
            }
            Err(Denial::Failed(error)) => return Err(error),
        };
        let patch = Patch::Merge(json!({"status": answer}));
        call_opt(api.patch_status(&request.name_any(), &PatchParams::default(), &patch)).await?;
    }
    Ok(Action::requeue(Duration::from_secs(125)))
}

async fn answer(context: &Context, request: &JoinRequest) -> Result<JoinAnswer, Denial> {
    let pool = &request.spec.pool;
    let node: NodeName =
        request.spec.node.parse().or_else(|error| refuse(format!("{error}. {OTHER_NAME}.")))?;
    let requester = Requester::check(context, request).await?;
    if call_opt(context.api::<HostPool>().get(pool)).await?.is_none() {
        return refuse(format!(
            "There is no HostPool {pool}. `slurm-node-agent token create --nodeset {pool}` makes one."
        ));
    }
    let link = context
        .pool(pool)
        .ok_or_else(|| Denial::Failed(anyhow::anyhow!("the pool {pool} has no bundle yet")))?;
    if link.bundle.set_names.iter().any(|set| set.eq_ignore_ascii_case(node.as_str())) {
        return refuse(format!(
            "Slurm reads the name {node} as every node of the NodeSet {node}. {OTHER_NAME}."
        ));
    }
    let is_sidecar = matches!(requester, Requester::Sidecar(_));
    if !is_sidecar && let Some(holder) = slinky::holder_of(&context.client, node.as_str()).await? {
        return refuse(format!("The name {node} belongs to {holder}. {OTHER_NAME}."));
    }
    let member = call_opt(context.api::<NodeSetMember>().get(node.as_str())).await?;
    match &member {
        Some(member) => check_member(member, pool, is_sidecar)?,
        None if matches!(requester, Requester::Person { declared_only: true }) => {
            return refuse(format!(
                "The join token is only for declared members. Create the NodeSetMember {node}, with nodeSet {pool}."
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
    let machine = account.as_ref().and_then(|account| account.annotations().get(mark::MACHINE));
    let same_machine = machine == Some(&request.spec.machine);
    let returning = same_machine || member.as_ref().is_some_and(NodeSetMember::has_joined);
    let mut answer = JoinAnswer {
        member_existed: member.is_some(),
        record_existed: is_sidecar
            || check_slurm(context, request, &node, &link, returning, same_machine).await?,
        same_machine,
        ..JoinAnswer::default()
    };
    if let Some(public_key) = &request.spec.public_key {
        // Tried first, so that a bad key leaves nothing behind.
        let seal = |text| {
            sna_api::seal::seal(public_key, text)
                .or_else(|_| refuse("The request's public key is not usable."))
        };
        seal("")?;
        let token = grant(context, request, &requester, &link, member, account).await?;
        context.metrics.answered_join(true);
        answer.credential = Some(seal(&token)?);
    }
    Ok(answer)
}

fn check_member(member: &NodeSetMember, pool: &str, is_sidecar: bool) -> Result<(), Denial> {
    let (node, declared) = (member.name_any(), member.pool());
    if member.metadata.deletion_timestamp.is_some()
        || member.agent().is_some_and(|agent| agent.departure.is_some())
    {
        refuse(format!(
            "The member {node} is being removed. Join again once `kubectl get nsm {node}` no longer finds it."
        ))
    } else if declared != pool {
        refuse(format!(
            "The member {node} belongs to the NodeSet {declared}, and this token is for {pool}. Use a token from \
             `slurm-node-agent token create --nodeset {declared}`, or remove the member."
        ))
    } else if is_sidecar && member.has_joined() && member.pod().is_none() {
        refuse(format!(
            "A host holds the name {node}, which this pod also has. Remove that host, or rename one of them."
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
) -> Result<(), Denial> {
    let node = &request.spec.node;
    let marked = |key: &str| account.annotations().get(key).filter(|value| !value.is_empty());
    if marked(mark::REQUEST) == request.metadata.uid.as_ref() {
        return Ok(());
    }
    if marked(mark::MACHINE) != Some(&request.spec.machine)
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
    let ever_ran = heartbeats::ever_renewed(context, node).await?;
    match heartbeats::alive_for(context, node).await? {
        Some(left) if ever_ran => refuse(format!(
            "The name {node} is in use by an agent that has not been silent for long. If this is the same machine, \
             join again in {} s, or run `slurm-node-agent readmit {node}` first.",
            left.as_secs() + 1
        )),
        _ => Ok(()),
    }
}

/// Whether Slurm already has a record that this host may take over.
async fn check_slurm(
    context: &Context,
    request: &JoinRequest,
    node: &NodeName,
    link: &PoolLink,
    returning: bool,
    same_machine: bool,
) -> Result<bool, Denial> {
    let unreadable = |error: String| {
        Denial::Refused(format!(
            "Slurm cannot be read: {error}. See `kubectl describe hostpool {}`.",
            request.spec.pool
        ))
    };
    let is_ours = |found: &sna_slurm::Node| request.spec.addresses.contains(&found.address);
    let rest = link.rest.as_ref().map_err(|error| unreadable(error.clone()))?;
    match rest.node(node).await.map_err(|error| unreadable(error.to_string()))? {
        Some(found) if !same_machine && !is_ours(&found) && found.record().busy => refuse(format!(
            "Slurm has jobs on the node {node} at {}, and would lose them to this host. Join once they have ended, or \
             once Slurm has set that node DOWN.",
            sna_plan::one_line(&found.address, 64)
        )),
        Some(found) if returning || request.spec.adopt && is_ours(&found) => Ok(true),
        Some(found) => refuse(format!(
            "Slurm already has a node {node} at {}. {OTHER_NAME}, or, if that is this host, use `join --migrate`.",
            sna_plan::one_line(&found.address, 64)
        )),
        None => {
            let census = context.surveys.borrow().get(&link.cluster()).cloned().and_then(Result::ok);
            match (link.bundle.max_node_count, census) {
                (Some(limit), Some(census)) if census.nodes >= limit as usize => {
                    refuse(pool_status::no_room(limit))
                }
                _ => Ok(false),
            }
        }
    }
}

async fn grant(
    context: &Context,
    request: &JoinRequest,
    requester: &Requester,
    link: &PoolLink,
    member: Option<NodeSetMember>,
    account: Option<ServiceAccount>,
) -> Result<String, Denial> {
    let (node, pool) = (&request.spec.node, &request.spec.pool);
    let access = Access::to(pool, &link.bundle);
    let Some(crd) = context.standing_crd().await? else {
        return refuse("The namespace or the CRDs are being deleted.");
    };
    // The account holds the drains of a member that went with its CRD, until the sweep has restored them.
    let is_unrestored = account.as_ref().is_some_and(|old| old.annotations().get(mark::CRD) != Some(&crd));
    if is_unrestored && !member.as_ref().is_some_and(NodeSetMember::has_joined) {
        return Err(Denial::Failed(anyhow::anyhow!("the member {node} is being restored")));
    }
    let before = match &member {
        None => mark::ABSENT,
        Some(member) if member.has_joined() => mark::JOINED,
        Some(_) => mark::DECLARED,
    };
    // The member comes first: an account without one is swept away.
    let member = match member {
        Some(member) => {
            // In this order, so that a pod's member is never taken for a host's.
            let member = requester.tie(context, member).await?;
            identity::set_joined(context, &member, true).await.map(|()| member)?
        }
        None => call(context.api().create(&PostParams::default(), &requester.new_member(node, pool))).await?,
    };
    let name = host_object(node);
    let resumed = account
        .as_ref()
        .is_some_and(|old| old.annotations().get(mark::REQUEST) == request.metadata.uid.as_ref());
    if !resumed {
        if account.is_some() {
            // A new account has a new uid, which ends every earlier token.
            identity::revoke(&context.client, node).await?;
        }
        let marks = [
            (mark::MACHINE, request.spec.machine.clone()),
            (mark::REQUEST, request.uid().unwrap_or_default()),
            (mark::CRD, crd),
            (mark::BEFORE, before.to_owned()),
            (mark::RULES, access.fingerprint()),
        ];
        // Of two hosts that ask for one name at once, only one gets past this.
        identity::create_account(&context.client, Component::Host.meta(&name, pool), marks).await?;
    }
    let (_, token) = tokio::try_join!(
        identity::equip(context, node, &access),
        sna_api::token::issue(&context.client, &name, HOST_TOKEN_SECONDS)
    )?;
    let by = sna_plan::one_line(&request.spec.requester, 120);
    context
        .note(&member, Event::normal("Admitted", format!("The host got its identity, asked for by {by}.")))
        .await;
    Ok(token)
}
