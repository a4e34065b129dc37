//! A sidecar trades its pod's token for an identity. It changes no file but its own state.

use std::time::Duration;

use sna_api::client::Credentials;
use sna_api::member::Mode;
use sna_api::names::{NodeName, SIDECAR_PREFIX};
use sna_api::request::JoinAnswer;
use tokio::sync::watch;

use crate::join::Ticket;
use crate::join::enrol::{self, Applicant};
use crate::link::retry_pauses;
use crate::link::{Cluster, Connection};
use crate::state::{HostState, PoolConfig, State, Store};

async fn enrol(node: &NodeName, pool: &str) -> anyhow::Result<(sna_api::Bundle, Credentials, JoinAnswer)> {
    let applicant = Applicant::new(Ticket::Token(super::join_token(SIDECAR_PREFIX, pool)?)).await?;
    let (bundle, _) = applicant.bundle().await?;
    let (login, answer) = applicant.enrol(node, false).await?;
    Ok((bundle, login, answer))
}

pub async fn enlist(node: &NodeName, pool: &str) -> anyhow::Result<State> {
    let (bundle, login, answer) = enrol(node, pool).await?;
    let (member, secrets) = enrol::first_reads(&login.connect().await?, node, pool).await?;
    let host = HostState { mode: Mode::External, ..HostState::default() };
    let mut state = State::new(node.clone(), pool.to_owned(), host);
    state.inherit(member, &answer)?;
    // The pod's last machine says nothing of this one.
    if !answer.same_machine {
        state.host.health = Default::default();
    }
    Store::system().save_all(&login, &PoolConfig { bundle, secrets }, &state)?;
    Ok(state)
}

/// The pod is a member for as long as it runs, so a deleted member or account is made again.
pub async fn keep_enrolled(node: NodeName, pool: String, mut cluster: watch::Receiver<Cluster>) {
    let mut pauses = retry_pauses(Duration::from_secs(60));
    let has_lost_it = |cluster: &Cluster| cluster.contact == Connection::Refused;
    while cluster.wait_for(has_lost_it).await.is_ok() {
        match enrol(&node, &pool).await.and_then(|(_, login, _)| Store::system().save_login(&login)) {
            Ok(()) => {
                pauses = retry_pauses(Duration::from_secs(60));
                let taken_up = async { cluster.wait_for(|cluster| !has_lost_it(cluster)).await.is_ok() };
                let _ = tokio::time::timeout(Duration::from_secs(60), taken_up).await;
            }
            Err(error) => tracing::warn!(%node, "the sidecar has no identity: {error:#}"),
        }
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}
