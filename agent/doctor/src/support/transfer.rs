//! Brings an archive from a host through a ConfigMap, a piece at a time.
//!
//! The command makes the ConfigMap, annotates the member, and deletes both at the end. The host may only change
//! that ConfigMap, and needs no open port.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{call, call_opt};
use sna_api::names::{SUPPORT_ANNOTATION, support_object};
use sna_host::state::{NotJoined, StateStore};
use tokio::time::{sleep, timeout};

const PIECE_BYTES: usize = 700 << 10;
const MAX_PIECES: usize = 128;
const POLL: Duration = Duration::from_millis(300);
/// For the other side to notice a change.
const PATIENCE: Duration = Duration::from_secs(60);
const COLLECTING: Duration = Duration::from_secs(840);
const STATE: &str = "state";
const PIECE: &str = "piece";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum TransferState {
    Asked,
    Collecting,
    Sent { piece: usize, is_last: bool },
    Taken { piece: usize },
    Failed(String),
}

struct Mailbox {
    api: Api<ConfigMap>,
    name: String,
}

impl Mailbox {
    fn new(client: &Client, node: &str) -> Self {
        Self { api: Api::default_namespaced(client.clone()), name: support_object(node) }
    }

    async fn put(&self, state: TransferState, piece: &[u8]) -> anyhow::Result<()> {
        let patch = json!({"data": {STATE: serde_json::to_string(&state)?}, "binaryData": {PIECE: ByteString(piece.to_vec())}});
        Ok(call(self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)?)
    }

    async fn read(&self) -> anyhow::Result<(TransferState, Vec<u8>)> {
        let map = call_opt(self.api.get(&self.name)).await?.context("the request has been withdrawn")?;
        let state = map.data.and_then(|data| serde_json::from_str(data.get(STATE)?).ok());
        let piece = map.binary_data.and_then(|mut data| data.remove(PIECE)).unwrap_or_default();
        Ok((state.with_context(|| format!("the ConfigMap {} has been edited", self.name))?, piece.0))
    }

    async fn change_from(
        &self,
        known: &TransferState,
        limit: Duration,
    ) -> anyhow::Result<(TransferState, Vec<u8>)> {
        let changed = async {
            loop {
                match self.read().await? {
                    (state, _) if state == *known => sleep(POLL).await,
                    news => return Ok(news),
                }
            }
        };
        timeout(limit, changed).await.with_context(|| format!("no answer in {} s", limit.as_secs()))?
    }

    async fn receive(&self) -> anyhow::Result<Vec<u8>> {
        let (mut known, mut archive, mut next) = (TransferState::Asked, Vec::new(), 0);
        loop {
            let limit = if known == TransferState::Collecting { COLLECTING } else { PATIENCE };
            let (state, bytes) =
                self.change_from(&known, limit).await.context("the host's agent is hung, or too old for this. Once the member is Unknown, this command writes what Kubernetes knows")?;
            known = match state {
                TransferState::Collecting if known == TransferState::Asked => state,
                TransferState::Sent { piece, is_last } if piece == next && piece < MAX_PIECES => {
                    archive.extend(bytes);
                    if is_last {
                        return Ok(archive);
                    }
                    self.put(TransferState::Taken { piece }, &[]).await?;
                    next += 1;
                    TransferState::Taken { piece }
                }
                TransferState::Failed(cause) => bail!("the host could not make the archive: {cause}"),
                _ => bail!("another command is fetching this host's archive too"),
            };
        }
    }
}

/// With a kubeconfig.
pub async fn fetch(client: &Client, member: &NodeSetMember) -> anyhow::Result<Vec<u8>> {
    let (node, members) = (member.name_any(), Api::<NodeSetMember>::default_namespaced(client.clone()));
    let mailbox = Mailbox::new(client, &node);
    let annotate = async |id: Option<String>| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {SUPPORT_ANNOTATION: id}}}));
        call(members.patch(&node, &PatchParams::default(), &patch)).await
    };
    let discard = async || call_opt(mailbox.api.delete(&mailbox.name, &Default::default())).await;
    let owner_references = member.owner_ref(&()).map(|owner| vec![owner]);
    let map = ConfigMap {
        metadata: ObjectMeta { name: Some(mailbox.name.clone()), owner_references, ..ObjectMeta::default() },
        data: Some(BTreeMap::from([(STATE.to_owned(), serde_json::to_string(&TransferState::Asked)?)])),
        ..ConfigMap::default()
    };
    // One that is there was left by a command that was killed.
    discard().await?;
    call(mailbox.api.create(&PostParams::default(), &map)).await?;
    let received = async {
        annotate(Some(format!("{:016x}", fastrand::u64(..)))).await?;
        mailbox.receive().await
    };
    let archive = tokio::select! {
        archive = received => archive,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("it was interrupted")),
    };
    let _ = tokio::join!(annotate(None), discard());
    archive.with_context(|| format!("{node} has sent no archive"))
}

/// On the host, with its own identity.
pub async fn send() -> anyhow::Result<()> {
    let store = StateStore::system();
    let mailbox = Mailbox::new(&store.connect().await?, store.state()?.ok_or(NotJoined)?.node.as_str());
    ensure!(mailbox.read().await?.0 == TransferState::Asked, "nobody waits for it");
    mailbox.put(TransferState::Collecting, &[]).await?;
    let archive = match super::collect::from_host().await {
        Ok((_, archive)) if archive.len() <= PIECE_BYTES * MAX_PIECES => archive,
        Ok(_) => {
            let cause = "it is over 87 MiB, so run `slurm-node-agent support-bundle` on the host".to_owned();
            return mailbox.put(TransferState::Failed(cause), &[]).await;
        }
        Err(error) => return mailbox.put(TransferState::Failed(format!("{error:#}")), &[]).await,
    };
    for (piece, bytes) in archive.chunks(PIECE_BYTES).enumerate() {
        let is_last = (piece + 1) * PIECE_BYTES >= archive.len();
        mailbox.put(TransferState::Sent { piece, is_last }, bytes).await?;
        if !is_last {
            let (state, _) = mailbox.change_from(&TransferState::Sent { piece, is_last }, PATIENCE).await?;
            ensure!(state == TransferState::Taken { piece }, "the request has been replaced");
        }
    }
    Ok(())
}
