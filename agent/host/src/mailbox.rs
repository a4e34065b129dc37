//! Carries a request to a host and its answer back, through a ConfigMap and a piece at a time.
//!
//! The command makes the ConfigMap, annotates the member, and deletes both at the end. The host may only change
//! that ConfigMap, and needs no open port.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, TryAgain, call, call_opt};
use sna_api::names::{MAILBOX_ANNOTATION, mailbox_object};
use tokio::time::{Instant, sleep, timeout};

use crate::logs::LogSource;
use crate::state::{NotJoined, StateStore};

/// The hidden subcommand that calls [`answer`].
pub const ANSWER_COMMAND: &str = "answer-request";
const PIECE_BYTES: usize = 700 << 10;
const MAX_PIECES: usize = 128;
const POLL: Duration = Duration::from_millis(300);
/// For the other side to notice a change.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a command waits for another one's request.
const TURN: Duration = Duration::from_secs(15);
const WORKING: Duration = Duration::from_secs(840);
/// Seconds, which allow for the clocks. A request that a killed command has left must not be carried out days later.
const LIFETIME: i64 = 180;
const STATE: &str = "state";
const PIECE: &str = "piece";

/// All that a host does on request. None of it carries code or a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostRequest {
    SupportBundle,
    Resume { requester: String },
    AcceptHardware,
    Check,
    Logs { source: LogSource, lines: usize },
    Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum TransferState {
    Asked(HostRequest),
    Working,
    Sent { piece: usize, is_last: bool },
    Taken { piece: usize },
    Failed(String),
}

struct Mailbox {
    api: Api<ConfigMap>,
    name: String,
    /// A later command replaces the ConfigMap, and must not get this one's answer.
    uid: Option<String>,
    /// How long a refusal may last.
    patience: Duration,
}

/// The controller gives a host the right to its mailbox for each request. It may be late with that, and may
/// take away the right of the last request after the host has begun with the next.
async fn when_allowed<T>(
    patience: Duration,
    request: impl AsyncFn() -> Result<T, KubeError>,
) -> Result<T, KubeError> {
    let started = Instant::now();
    loop {
        match request().await {
            Err(error) if error.code() == Some(403) && started.elapsed() < patience => sleep(POLL).await,
            outcome => return outcome,
        }
    }
}

fn content(map: ConfigMap) -> anyhow::Result<(TransferState, Vec<u8>)> {
    let state = map.data.and_then(|data| serde_json::from_str(data.get(STATE)?).ok());
    let piece = map.binary_data.and_then(|mut data| data.remove(PIECE)).unwrap_or_default();
    Ok((state.context("the request is of another version of slurm-node-agent")?, piece.0))
}

impl Mailbox {
    async fn put(&self, state: TransferState, piece: &[u8]) -> anyhow::Result<()> {
        let patch = json!({
            "metadata": {"uid": self.uid},
            "data": {STATE: serde_json::to_string(&state)?},
            "binaryData": {PIECE: ByteString(piece.to_vec())},
        });
        let (patch, params) = (Patch::Merge(patch), PatchParams::default());
        let write = async || call(self.api.patch(&self.name, &params, &patch)).await;
        Ok(when_allowed(self.patience, write).await.map(drop)?)
    }

    async fn change_from(
        &self,
        known: &TransferState,
        limit: Duration,
    ) -> anyhow::Result<(TransferState, Vec<u8>)> {
        let changed = async {
            loop {
                let read = async || call_opt(self.api.get(&self.name)).await;
                let map = when_allowed(self.patience, read).await?.filter(|map| map.uid() == self.uid);
                match content(map.ok_or_else(|| TryAgain("another command has taken its place".into()))?)? {
                    (state, _) if state == *known => sleep(POLL).await,
                    news => return Ok(news),
                }
            }
        };
        let late = format!(
            "no answer in {} s: the controller is down, or the host's agent is down, hung or too old for this",
            limit.as_secs()
        );
        timeout(limit, changed).await.map_err(|_| TryAgain(late))?
    }

    async fn receive(&self, mut known: TransferState) -> anyhow::Result<Vec<u8>> {
        let (mut answer, mut next) = (Vec::new(), 0);
        loop {
            let limit = if known == TransferState::Working { WORKING } else { PATIENCE };
            let (state, bytes) = self.change_from(&known, limit).await?;
            known = match state {
                TransferState::Working if matches!(known, TransferState::Asked(_)) => state,
                TransferState::Sent { piece, is_last } if piece == next && piece < MAX_PIECES => {
                    answer.extend(bytes);
                    if is_last {
                        return Ok(answer);
                    }
                    self.put(TransferState::Taken { piece }, &[]).await?;
                    next += 1;
                    TransferState::Taken { piece }
                }
                TransferState::Failed(cause) => bail!("{cause}"),
                _ => bail!("the ConfigMap {} has been edited", self.name),
            };
        }
    }

    async fn send(&self, answer: &[u8]) -> anyhow::Result<()> {
        let pieces = answer.len().div_ceil(PIECE_BYTES).max(1);
        for piece in 0..pieces {
            let (bytes, is_last) =
                (answer.chunks(PIECE_BYTES).nth(piece).unwrap_or_default(), piece + 1 == pieces);
            self.put(TransferState::Sent { piece, is_last }, bytes).await?;
            if !is_last {
                let (state, _) = self.change_from(&TransferState::Sent { piece, is_last }, PATIENCE).await?;
                ensure!(
                    state == TransferState::Taken { piece },
                    "the ConfigMap {} has been edited",
                    self.name
                );
            }
        }
        Ok(())
    }
}

/// A host has one mailbox. Returns the uid of ours.
async fn take_turn(api: &Api<ConfigMap>, map: &ConfigMap) -> anyhow::Result<Option<String>> {
    let (name, started) = (map.name_any(), Instant::now());
    let mut holder = (None, started);
    while started.elapsed() < PATIENCE {
        match call(api.create(&PostParams::default(), map)).await {
            Err(error) if error.code() == Some(409) => sleep(POLL).await,
            made => return Ok(made?.uid()),
        }
        let uid = call_opt(api.get_metadata(&name)).await?.and_then(|other| other.uid());
        if uid != holder.0 {
            holder = (uid, Instant::now());
        } else if uid.is_some() && holder.1.elapsed() > TURN {
            // It may have been left by a command that was killed.
            let stale = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
            let _ = call(api.delete(&name, &stale)).await;
        }
    }
    bail!(TryAgain("other commands keep asking this host".into()))
}

/// With a kubeconfig.
pub async fn ask(client: &Client, member: &NodeSetMember, request: HostRequest) -> anyhow::Result<Vec<u8>> {
    let (node, members) = (member.name_any(), Api::<NodeSetMember>::default_namespaced(client.clone()));
    let (api, name) = (Api::<ConfigMap>::default_namespaced(client.clone()), mailbox_object(&node));
    let annotate = async |id: Option<String>| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {MAILBOX_ANNOTATION: id}}}));
        call(members.patch(&node, &PatchParams::default(), &patch)).await
    };
    let (asked, owner_references) =
        (TransferState::Asked(request), member.owner_ref(&()).map(|owner| vec![owner]));
    let map = ConfigMap {
        metadata: ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() },
        data: Some(BTreeMap::from([(STATE.to_owned(), serde_json::to_string(&asked)?)])),
        ..ConfigMap::default()
    };
    let uid = take_turn(&api, &map).await?;
    let mailbox = Mailbox { api, name, uid: uid.clone(), patience: Duration::ZERO };
    let received = async {
        annotate(uid.clone()).await?;
        mailbox.receive(asked).await
    };
    let answer = tokio::select! {
        answer = received => answer,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("it was interrupted")),
    };
    let own = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
    if call(mailbox.api.delete(&mailbox.name, &own)).await.is_ok() {
        let _ = annotate(None).await;
    }
    answer.context(node)
}

/// On the host, with its own identity.
pub async fn answer(work: impl AsyncFnOnce(HostRequest) -> anyhow::Result<Vec<u8>>) -> anyhow::Result<()> {
    let store = StateStore::system();
    let api = Api::<ConfigMap>::default_namespaced(store.connect().await?);
    let name = mailbox_object(store.state()?.ok_or(NotJoined)?.node.as_str());
    let map = when_allowed(PATIENCE, async || call(api.get(&name)).await).await?;
    let made = map.creation_timestamp().map_or(0, |time| time.0.as_second());
    let mailbox = Mailbox { api, name, uid: map.uid(), patience: PATIENCE };
    let request = match content(map) {
        Ok((TransferState::Asked(request), _)) if sna_api::now().cast_signed() - made < LIFETIME => request,
        Ok((TransferState::Asked(_), _)) => {
            let cause = "the request is too old, or the host's clock is ahead".to_owned();
            return mailbox.put(TransferState::Failed(cause), &[]).await;
        }
        Ok(_) => return Ok(()),
        Err(error) => return mailbox.put(TransferState::Failed(error.to_string()), &[]).await,
    };
    mailbox.put(TransferState::Working, &[]).await?;
    let cause = match work(request).await {
        Ok(answer) if answer.len() <= PIECE_BYTES * MAX_PIECES => return mailbox.send(&answer).await,
        Ok(_) => "the answer is over 87 MiB, so run the command on the host".to_owned(),
        Err(error) => format!("{error:#}"),
    };
    mailbox.put(TransferState::Failed(cause), &[]).await
}
