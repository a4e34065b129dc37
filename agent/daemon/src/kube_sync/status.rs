//! Writes the agent's part of the member's status, when it has changed, and its Events.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde_json::json;
use sna_api::client::{KubeError, call};
use sna_api::events::{self, Event};
use sna_api::member::{AGENT_SILENT, MemberStatus, REMOVING};
use sna_api::names::{NodeName, PRODUCT};
use sna_api::{NodeSetMember, conditions};
use sna_plan::ConditionType::Ready;
use tokio::sync::mpsc;

use super::state::{KubeSync, StatusUpdate};
use crate::retry::backoff;

async fn write_status(
    client: &Client,
    node: &NodeName,
    status: &MemberStatus,
) -> Result<NodeSetMember, KubeError> {
    let patch = Patch::Apply(json!({
        "apiVersion": NodeSetMember::api_version(&()),
        "kind": NodeSetMember::kind(&()),
        "status": status,
    }));
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    call(members.patch_status(node.as_str(), &PatchParams::apply(PRODUCT).force(), &patch)).await
}

impl KubeSync {
    pub async fn keep_status(&self, client: &Client) {
        let (mut outgoing, mut cluster) = (self.outgoing.clone(), self.cluster.subscribe());
        let mut retries = backoff();
        // The version that our last write replaced, with that write's outcome: the watch lags.
        let mut written: Option<(Option<String>, NodeSetMember)> = None;
        loop {
            let wanted = outgoing.borrow_and_update().clone();
            // Until the controller has taken a member up, its status is the controller's.
            let seen = cluster.borrow_and_update().member().filter(|member| member.has_host()).cloned();
            if let (Some(wanted), Some(seen)) = (wanted, seen) {
                let version = &seen.metadata.resource_version;
                let newest = written
                    .as_ref()
                    .filter(|(replaced, _)| replaced == version)
                    .map_or(&*seen, |(_, member)| member);
                match self.sync(client, wanted, newest).await {
                    Ok(Some(member)) => written = Some((version.clone(), member)),
                    Ok(None) => {}
                    Err(error) => {
                        if error.code() == Some(422) {
                            tracing::warn!(%error, "the status was refused; apply this version's CRDs");
                        }
                        tokio::time::sleep(retries.next().unwrap_or_default()).await;
                        continue;
                    }
                }
                retries = backoff();
            }
            tokio::select! {
                Ok(()) = outgoing.changed() => {}
                Ok(()) = cluster.changed() => {}
            }
        }
    }

    async fn sync(
        &self,
        client: &Client,
        wanted: StatusUpdate,
        member: &NodeSetMember,
    ) -> Result<Option<NodeSetMember>, KubeError> {
        let StatusUpdate { mut status, generation } = wanted;
        let current = MemberStatus { slurm: None, ..member.status.clone().unwrap_or_default() };
        conditions::carry_over(&mut status.conditions, &current.conditions, generation);
        if status == current {
            return Ok(None);
        }
        // Otherwise the controller would undo this write at once.
        if member
            .condition(Ready)
            .is_some_and(|ready| [AGENT_SILENT, REMOVING].contains(&ready.reason.as_str()))
        {
            self.beat(client).await?;
        }
        write_status(client, &self.node, &status).await.map(Some)
    }

    pub async fn record_events(&self, client: &Client, events: &mut mpsc::Receiver<Event>) {
        let mut cluster = self.cluster.subscribe();
        loop {
            let known = cluster.wait_for(|cluster| cluster.member().is_some()).await;
            let Some(member) = known.ok().and_then(|cluster| cluster.member().cloned()) else { return };
            let Some(event) = events.recv().await else { return };
            let member = cluster.borrow().member().cloned().unwrap_or(member);
            events::publish(event, client, "agent", member.object_ref(&())).await;
        }
    }
}
