//! The agent in Kubernetes pods: a DaemonSet's, and a Slinky worker's.

pub mod daemon_set;
pub mod host_namespaces;
pub(crate) mod sidecar;

use anyhow::{Context, ensure};
use sna_api::client::Server;
use sna_api::token::{JoinToken, MAX_TOKEN_BYTES, TokenClaims};
use sna_host::files;

const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The pod's own credential as a join token. It is read anew each time, since the kubelet renews it.
fn join_token(account_prefix: &str, pool: &str) -> anyhow::Result<JoinToken> {
    let account = format!("{account_prefix}{pool}");
    let missing = || format!("this runs in a pod with the token of the ServiceAccount {account} mounted");
    let config = kube::Config::incluster().with_context(missing)?;
    let credential = files::read_text(TOKEN_FILE, MAX_TOKEN_BYTES)?.with_context(missing)?.trim().to_owned();
    let claims = TokenClaims::of(&credential);
    ensure!(
        claims.account() == account,
        "the pod's ServiceAccount is {:?}: use {account}, which the chart makes",
        claims.account()
    );
    Ok(JoinToken {
        id: String::new(),
        server: Server::of(&config),
        namespace: config.default_namespace,
        pool: pool.to_owned(),
        slurm_name: String::new(),
        expires: claims.exp,
        credential,
    })
}
