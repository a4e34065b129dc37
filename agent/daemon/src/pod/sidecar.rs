//! A sidecar trades its pod's token for an identity. It changes no file but its own state.

use std::time::Duration;

use sna_api::client::Credentials;
use sna_api::member::Mode;
use sna_api::names::{NodeName, SIDECAR_PREFIX};
use sna_api::request::JoinAnswer;
use sna_host::pool_config::PoolConfig;
use sna_host::state::{HostState, StateFile, StateStore};
use sna_join::JoinCredential;
use sna_join::enrol::{self, JoinClient};
use tokio::sync::watch;

use crate::kube_sync::{Connection, KubeCache};
use crate::retry::retry_pauses;

async fn enrol(node: &NodeName, pool: &str) -> anyhow::Result<(sna_api::Bundle, Credentials, JoinAnswer)> {
    let join_client =
        JoinClient::new(JoinCredential::Token(super::join_token(SIDECAR_PREFIX, pool)?)).await?;
    let (bundle, _) = join_client.bundle().await?;
    let (credentials, answer) = join_client.enrol(node, false).await?;
    Ok((bundle, credentials, answer))
}

pub async fn join_unattended(node: &NodeName, pool: &str) -> anyhow::Result<StateFile> {
    let (bundle, credentials, answer) = enrol(node, pool).await?;
    let client = credentials.connect().await?;
    let (member, secrets) = enrol::first_reads(&client, node, pool).await?;
    let host = HostState { mode: Mode::External, ..HostState::default() };
    let mut state = StateFile::new(node.clone(), pool.to_owned(), host);
    state.inherit(member, enrol::read_history(&client, node).await?, &answer)?;
    // The pod's last machine says nothing of this one.
    if !answer.same_machine {
        state.host.health = Default::default();
    }
    StateStore::system().save_all(&credentials, &PoolConfig { bundle, secrets }, &state)?;
    Ok(state)
}

/// The pod is a member for as long as it runs, so a deleted member or account is made again.
pub async fn keep_enrolled(node: NodeName, pool: String, mut cluster: watch::Receiver<KubeCache>) {
    let mut pauses = retry_pauses(Duration::from_secs(60));
    let has_lost_it = |cluster: &KubeCache| cluster.contact == Connection::Refused;
    while cluster.wait_for(has_lost_it).await.is_ok() {
        let enrolled = enrol(&node, &pool).await;
        match enrolled.and_then(|(_, credentials, _)| StateStore::system().save_credentials(&credentials)) {
            Ok(()) => {
                pauses = retry_pauses(Duration::from_secs(60));
                let taken_up = async { cluster.wait_for(|cluster| !has_lost_it(cluster)).await.is_ok() };
                let _ = tokio::time::timeout(Duration::from_secs(60), taken_up).await;
            }
            Err(error) => {
                tracing::warn!(%node, "the sidecar cannot get its Kubernetes credential: {error:#}")
            }
        }
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}
