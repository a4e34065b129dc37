//! Follows members until each is done.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::ensure;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use sna_api::NodeSetMember;
use sna_api::client::call_opt;
use sna_api::names::host_object;
use sna_plan::ConditionType::Ready;

use super::liveness::Liveness;
use crate::outcome::TimedOut;
use crate::output::{self, StatusLines};

pub enum WaitState {
    Waiting(String),
    /// A step that every change goes through, so it is shown only when nothing else happens.
    Passing(String),
    /// Believed only while the member's Lease is live.
    Done(String),
    /// Not waited for any more.
    PassedOver(String),
}

/// What it means when a member no longer exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Gone {
    IsFailure,
    IsRemoval,
}

/// The controller revokes the account only once the node is out of Slurm, and before the member goes.
async fn confirm_removal(client: &Client, node: &str) -> anyhow::Result<()> {
    let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
    let account = call_opt(accounts.get_metadata(&host_object(node))).await;
    ensure!(
        account.ok().flatten().is_none(),
        "the member {node} was deleted together with its CRD, or lost its finalizer, so the host may \
         still be in Slurm: run `slurm-node-agent leave` on it"
    );
    Ok(())
}

impl WaitState {
    pub fn unanswered() -> Self {
        Self::Passing("waiting for its agent".to_owned())
    }

    pub fn unconfirmed() -> Self {
        Self::Passing("waiting for the controller to see the change in Slurm".to_owned())
    }
}

const SILENT: &str = "its agent is silent (it has stopped sending heartbeats), and will act once it is back";

/// For a member whose agent is silent.
pub fn silence(member: &NodeSetMember) -> &'static str {
    match member.is_switched_off() {
        true => "it has been switched off for standby, and will act once it is on again",
        false => SILENT,
    }
}

/// For a member that still has jobs.
pub fn for_jobs(member: &NodeSetMember) -> Option<WaitState> {
    let jobs = member.mirror()?.describe_jobs()?;
    Some(WaitState::Waiting(format!("waiting for {jobs}")))
}

/// The agent's own account of a member that is not done.
pub fn explained(member: &NodeSetMember) -> WaitState {
    member
        .current(Ready)
        .map_or_else(WaitState::unanswered, |ready| WaitState::Waiting(ready.message.clone()))
}

pub async fn follow(
    client: &Client,
    members: &[NodeSetMember],
    when_gone: Gone,
    limit: Option<Duration>,
    progress: impl Fn(&NodeSetMember) -> anyhow::Result<WaitState>,
) -> anyhow::Result<()> {
    let mut pending = members.iter().map(|member| (member.name_any(), member.clone())).collect();
    let followed = until_done(client, members, &mut pending, when_gone, progress);
    let Some(limit) = limit else { return followed.await };
    tokio::time::timeout(limit, followed)
        .await
        .unwrap_or_else(|_| Err(TimedOut { hosts: pending.into_keys().collect(), limit }.into()))
}

async fn until_done(
    client: &Client,
    members: &[NodeSetMember],
    pending: &mut BTreeMap<String, NodeSetMember>,
    when_gone: Gone,
    progress: impl Fn(&NodeSetMember) -> anyhow::Result<WaitState>,
) -> anyhow::Result<()> {
    let mut events = super::changes::of(client, members);
    let (mut changes, mut listed) = (StatusLines::default(), BTreeSet::new());
    let mut liveness = Liveness::new(client).await;
    while !pending.is_empty() {
        let (mut gone, mut changed) = (Vec::new(), Vec::new());
        let event = tokio::time::timeout(Duration::from_secs(5), events.next()).await;
        let is_quiet = event.is_err();
        if let Ok(Some(event)) = &event {
            super::changes::show_contact(&mut changes, event);
        }
        match event {
            // A Lease that comes back to life changes no member.
            Err(_) | Ok(None) => changed.extend(pending.keys().cloned()),
            Ok(Some(Err(_))) => {}
            Ok(Some(Ok(watcher::Event::Init))) => listed.clear(),
            Ok(Some(Ok(watcher::Event::InitDone))) => {
                gone.extend(pending.keys().filter(|name| !listed.contains(*name)).cloned())
            }
            Ok(Some(Ok(watcher::Event::Delete(member)))) => gone.push(member.name_any()),
            Ok(Some(Ok(watcher::Event::Apply(member) | watcher::Event::InitApply(member)))) => {
                let name = member.name_any();
                match pending.get_mut(&name) {
                    Some(known) if known.metadata.uid != member.metadata.uid => gone.push(name),
                    Some(known) => {
                        *known = member;
                        listed.insert(name.clone());
                        changed.push(name);
                    }
                    None => {}
                }
            }
        }
        for name in gone.into_iter().filter(|name| pending.remove(name).is_some()) {
            ensure!(
                when_gone == Gone::IsRemoval,
                "the member {name} was deleted while this command was waiting"
            );
            confirm_removal(client, &name).await?;
            output::line(&format!("{name} is removed."));
        }
        for name in changed {
            match pending.get(&name).map(&progress).transpose()? {
                Some(WaitState::Done(_)) if !liveness.is_live(&name, pending.len()).await? => {
                    changes.show(&name, SILENT)
                }
                Some(WaitState::Done(outcome) | WaitState::PassedOver(outcome)) => {
                    output::line(&format!("{name} {outcome}"));
                    pending.remove(&name);
                }
                Some(WaitState::Passing(_)) if !is_quiet => {}
                Some(WaitState::Waiting(cause) | WaitState::Passing(cause)) => changes.show(&name, &cause),
                None => {}
            }
        }
        output::Bar::show_done(members.len() - pending.len());
    }
    Ok(())
}
