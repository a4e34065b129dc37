//! `token create`, `list`, `inspect` and `revoke`.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use kube::{Api, Client};
use serde::Serialize;
use sna_api::HostPool;
use sna_api::client::{Server, call};
use sna_api::conditions::{is_false, is_known};
use sna_controller::tokens;
use sna_plan::ConditionType::Ready;

use crate::args::{KubeArgs, OutputFormat, TokenCommand};
use crate::{outcome, output};

/// A running controller has looked at a new pool well within this.
const POOL_PATIENCE: Duration = Duration::from_secs(3);

pub async fn run(kube: &KubeArgs, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { nodeset, ttl, server, declared_only, .. } => {
            create(&super::config(kube).await?, &nodeset, ttl, server, declared_only).await
        }
        TokenCommand::Inspect { file, format } => inspect(&file, format.output),
        TokenCommand::List(format) => list(&super::connect(kube).await?, format.output).await,
        TokenCommand::Revoke { ids, all, .. } => revoke(&super::connect(kube).await?, ids, all).await,
    }
}

async fn list(client: &Client, format: OutputFormat) -> anyhow::Result<()> {
    let mut tokens = tokens::list(client).await?;
    tokens.retain(|token| !token.expired());
    if format == OutputFormat::Json {
        return output::json(&tokens);
    }
    let rows = tokens.into_iter().map(|token| {
        let hosts = if token.declared_only { "declared" } else { "any" };
        [token.id, token.node_set, token.expires, hosts.to_owned()]
    });
    output::table([["ID", "NODESET", "EXPIRES", "HOSTS"].map(String::from)].into_iter().chain(rows));
    Ok(())
}

async fn revoke(client: &Client, mut ids: Vec<String>, all: bool) -> anyhow::Result<()> {
    ensure!(
        !ids.iter().any(|id| id.contains("sna1.")),
        "give the token's id from `slurm-node-agent token list`, not the token"
    );
    if all {
        ids.extend(tokens::list(client).await?.into_iter().map(|token| token.id));
    }
    for id in &ids {
        if tokens::get(client, id).await?.is_none() {
            output::line(&format!("There is no token {id:?} to revoke: see `slurm-node-agent token list`."));
            continue;
        }
        tokens::revoke(client, id).await?;
        outcome::changed(true);
        output::line(&format!("Revoked the token {id}."));
    }
    Ok(())
}

/// The output of `token inspect -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Inspected {
    id: String,
    node_set: String,
    namespace: String,
    server: String,
    expires: String,
    expired: bool,
}

fn inspect(file: &Path, format: OutputFormat) -> anyhow::Result<()> {
    let token = sna_join::read_token(file)?;
    let (expires, expired) = (sna_api::format_time(token.expires), token.expires <= sna_api::now());
    let found = Inspected {
        id: token.id,
        node_set: token.pool,
        namespace: token.namespace,
        server: token.server.url,
        expires,
        expired,
    };
    if format == OutputFormat::Json {
        return output::json(&found);
    }
    let end = if expired { "Expired:" } else { "Expires:" };
    let rows = [
        ("ID:", found.id),
        ("NodeSet:", found.node_set),
        ("Namespace:", found.namespace),
        ("Server:", found.server),
        (end, found.expires),
    ];
    output::table(rows.map(|(name, text)| [name.to_owned(), text]));
    Ok(())
}

async fn create(
    config: &kube::Config,
    node_set: &str,
    ttl: Duration,
    url: Option<String>,
    declared_only: bool,
) -> anyhow::Result<()> {
    let client = &sna_api::client::connect(config.clone())?;
    let mut server = Server::of(config);
    ensure!(
        !config.accept_invalid_certs,
        "the kubeconfig does not verify the API server, and hosts would get slurm.key over that link: use one with the cluster's CA"
    );
    if let Some(url) = url {
        server.url = url;
    } else if matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        output::progress(&format!(
            "warning: other hosts cannot reach {}; use --server to give the API server's address as \
             hosts reach it",
            server.url
        ));
    }
    let pool = tokens::find_node_set(client, node_set).await?;
    tokens::open_pool(client, &pool).await?;
    let asked_until = sna_api::now() + ttl.as_secs();
    let token = tokens::create(client, server, &pool, ttl, declared_only).await?;
    outcome::changed(true);
    outcome::detail("id", &token.id);
    outcome::detail("expires", sna_api::format_time(token.expires));
    let encoded = token.encode()?;
    if !outcome::detail("token", &encoded) {
        output::print(&(encoded + "\n"));
    }
    let shortened =
        if token.expires + 60 < asked_until { ", the longest that this cluster allows" } else { "" };
    output::progress(&format!(
        "The token {} joins hosts to {pool} until {}{shortened}. Whoever holds it can administer Slurm.",
        token.id,
        sna_api::format_time(token.expires)
    ));
    warn_of_pool(client, &pool).await;
    Ok(())
}

async fn warn_of_pool(client: &Client, name: &str) {
    let pools = Api::<HostPool>::default_namespaced(client.clone());
    let judged = async {
        loop {
            match call(pools.get(name)).await {
                Ok(pool) if pool.condition(Ready).is_some_and(is_known) => return pool,
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    let Ok(pool) = tokio::time::timeout(POOL_PATIENCE, judged).await else {
        return output::progress(
            "warning: the pool is not ready yet; check that `slurm-node-agent controller` runs",
        );
    };
    let conditions = pool.status.iter().flat_map(|status| &status.conditions);
    let messages: std::collections::BTreeSet<&String> =
        conditions.filter(|found| is_false(found)).map(|found| &found.message).collect();
    messages.into_iter().for_each(|message| output::progress(&format!("warning: {message}")));
}
