//! Writes the agent's part of the member's status, when it has changed.

use std::time::Duration;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sna_api::client::{KubeError, call};
use sna_api::member::{AGENT_SILENT, MemberStatus, REMOVING};
use sna_api::names::PRODUCT;
use sna_api::{NodeSetMember, conditions};
use sna_plan::ConditionType::Ready;
use sna_plan::Phase;
use tokio::sync::watch;
use tokio::time::timeout;

use super::state::{KubeCache, KubeSync, StatusUpdate};
use crate::retry::backoff;

/// For the daemon to look at Slurm again, once Kubernetes is back.
const TO_CATCH_UP: Duration = Duration::from_secs(3);
const TO_CATCH_UP_IN_A_CROWD: Duration = Duration::from_secs(30);

impl KubeSync {
    /// `account` is the uid of the client's ServiceAccount. `is_back` says that an outage has just ended.
    pub async fn keep_status(&self, client: &Client, account: Option<&String>, is_back: bool) {
        let (mut outgoing, mut cluster) = (self.outgoing.clone(), self.cluster.subscribe());
        if is_back {
            catch_up(&mut outgoing, &mut cluster).await;
        }
        let mut retries = backoff();
        // The version that our last write replaced, with that write's outcome: the watch lags.
        let mut written: Option<(Option<String>, NodeSetMember)> = None;
        loop {
            let wanted = outgoing.borrow_and_update().clone();
            // Until the controller has taken a member up, its status is the controller's.
            let seen = cluster.borrow_and_update().member().filter(|member| member.has_host()).cloned();
            if let (Some(mut wanted), Some(seen)) = (wanted, seen) {
                if let Some((agent, account)) = wanted.status.agent.as_mut().zip(account) {
                    agent.account.clone_from(account);
                }
                let version = &seen.metadata.resource_version;
                let ours = written.as_ref().filter(|(replaced, _)| replaced == version);
                let newest = ours.map_or(&*seen, |(_, member)| member);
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
        let current = MemberStatus { slurm: None, bmc: None, ..member.status.clone().unwrap_or_default() };
        conditions::carry_over(&mut status.conditions, &current.conditions, generation);
        if status == current {
            return Ok(None);
        }
        // Otherwise the controller would undo this write at once.
        let reason = member.condition(Ready).map(|ready| ready.reason.as_str());
        if matches!(reason, Some(AGENT_SILENT | REMOVING)) {
            self.beat(client).await?;
        }
        let patch = match member.status {
            Some(_) => Patch::Json(replacing(&status)),
            None => Patch::Merge(json!({"status": status})),
        };
        let members = Api::<NodeSetMember>::default_namespaced(client.clone());
        let params = PatchParams { field_manager: Some(PRODUCT.to_owned()), ..PatchParams::default() };
        // Older CRDs must refuse a field that they do not know, and not drop it.
        let params = params.validation_strict();
        call(members.patch_status(self.node.as_str(), &params, &patch)).await.map(Some)
    }
}

/// The waiting status may tell of the outage, and every host would write it only to take it back.
async fn catch_up(
    outgoing: &mut watch::Receiver<Option<StatusUpdate>>,
    cluster: &mut watch::Receiver<KubeCache>,
) {
    outgoing.mark_unchanged();
    let is_crowded = cluster.borrow().fleet_heartbeat().is_some();
    // The daemon looks at Slurm again once it hears of its member, which a busy server may put off.
    let _ = cluster.wait_for(|cluster| cluster.member_is_watched).await;
    let is_known = |update: &Option<StatusUpdate>| {
        update.as_ref().is_some_and(|it| it.status.phase != Some(Phase::Unknown))
    };
    if is_known(&outgoing.borrow()) {
        let _ = timeout(TO_CATCH_UP, outgoing.changed()).await;
    } else {
        // A change of message alone may still tell of the outage.
        let patience = if is_crowded { TO_CATCH_UP_IN_A_CROWD } else { TO_CATCH_UP };
        let _ = timeout(patience, outgoing.wait_for(is_known)).await;
    }
}

/// Replaces the host's parts, and leaves the controller's. Server-side apply would do the same, but makes the
/// API server keep managedFields, which doubles its work for every write to the member.
fn replacing(status: &MemberStatus) -> json_patch::Patch {
    let (status, mut operations) = (json!(status), Vec::new());
    for part in MemberStatus::HOST_PARTS {
        let (path, value) = (PointerBuf::from_tokens(["status", part]), status.get(part));
        // Only what exists can be removed.
        let add = AddOperation { path: path.clone(), value: value.cloned().unwrap_or_default() };
        operations.push(PatchOperation::Add(add));
        operations.extend(value.is_none().then_some(PatchOperation::Remove(RemoveOperation { path })));
    }
    json_patch::Patch(operations)
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_an_outage_an_unknown_phase_waits_for_the_next_read_of_slurm() {
        let second = Duration::from_secs(1);
        let update = |phase| {
            let status = MemberStatus { phase: Some(phase), ..MemberStatus::default() };
            Some(StatusUpdate { status, generation: None })
        };
        for (read, waited) in [(Phase::Drained, 2 * second), (Phase::Unknown, TO_CATCH_UP)] {
            let (daemon, mut outgoing) = watch::channel(update(Phase::Unknown));
            let (_watches, mut cluster) =
                watch::channel(KubeCache { member_is_watched: true, ..KubeCache::default() });
            let began = Instant::now();
            let publishes = async {
                for phase in [Phase::Unknown, read] {
                    sleep(second).await;
                    daemon.send_replace(update(phase));
                }
            };
            let waits = async {
                catch_up(&mut outgoing, &mut cluster).await;
                began.elapsed()
            };
            assert_eq!(tokio::join!(publishes, waits).1, waited);
        }
    }

    #[test]
    fn a_write_replaces_every_part_but_the_controllers() {
        let schema = json!(schemars::schema_for!(MemberStatus));
        let parts = schema["properties"].as_object().unwrap().keys();
        let old: serde_json::Map<_, _> = parts.map(|part| (part.clone(), json!({"old": true}))).collect();
        let mut member = json!({"status": old});
        let patch = replacing(&MemberStatus { phase: Some(Phase::Ready), ..MemberStatus::default() });
        // The second time, what is to be removed is gone already.
        for _ in 0..2 {
            json_patch::patch(&mut member, &patch).unwrap();
            assert_eq!(
                member["status"],
                json!({"phase": "Ready", "slurm": {"old": true}, "bmc": {"old": true}})
            );
        }
    }
}
