//! Join tokens. Each is a ServiceAccount that may read one pool's bundle and ask to join.

use std::time::Duration;

use anyhow::{Context as _, bail};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::Role;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use sna_api::HostPool;
use sna_api::client::{KubeError, Server, call, call_opt};
use sna_api::names::{Component, GROUP, POOL_LABEL, TOKEN_PREFIX, bundle_object};
use sna_api::token::{JoinToken, TokenClaims};

use crate::shared::context::apply;
use crate::shared::identity::{self, lasting, rule};
use crate::shared::slinky;

const EXPIRES: &str = "slurm-node-agent.io/expires";
const DECLARED_ONLY: &str = "slurm-node-agent.io/declared-only";
/// Kubernetes issues nothing shorter; the controller ends a shorter token itself.
const SHORTEST_CREDENTIAL: u64 = 600;
/// Seconds by which a credential may end early without the cluster having limited it.
const CLOCKS_DIFFER: u64 = 300;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    pub id: String,
    pub node_set: String,
    /// RFC 3339.
    pub expires: String,
    /// It joins only hosts whose member exists.
    pub declared_only: bool,
}

impl TokenInfo {
    pub(crate) fn of(account: &ServiceAccount) -> Option<Self> {
        Some(Self {
            id: account.name_any().strip_prefix(TOKEN_PREFIX)?.to_owned(),
            node_set: account.labels().get(POOL_LABEL)?.clone(),
            expires: account.annotations().get(EXPIRES)?.clone(),
            declared_only: account.annotations().get(DECLARED_ONLY).is_some_and(|value| value == "true"),
        })
    }

    pub fn expired(&self) -> bool {
        sna_api::parse_time(&self.expires).is_none_or(|end| end <= sna_api::now())
    }
}

/// The object name of a NodeSet given by that or by its Slurm name.
pub async fn find_node_set(client: &Client, wanted: &str) -> anyhow::Result<String> {
    let sets = slinky::node_sets(client).await.context("cannot list NodeSets")?;
    let mut found: Vec<String> =
        sets.iter().map(ResourceExt::name_any).filter(|name| name == wanted).collect();
    if found.is_empty() {
        found =
            sets.iter().filter(|set| slinky::slurm_name(set) == wanted).map(ResourceExt::name_any).collect();
    }
    let namespace = client.default_namespace();
    match found.as_slice() {
        [name] => Ok(name.clone()),
        [] if sets.is_empty() => {
            bail!(
                "namespace {namespace} has no NodeSets: give the Slinky release's namespace with -n, or add one with the values from `slurm-node-agent setup --nodeset {wanted}`"
            )
        }
        [] => {
            let known: Vec<String> =
                sets.iter().map(|set| format!("{} ({})", set.name_any(), slinky::slurm_name(set))).collect();
            bail!(
                "namespace {namespace} has no NodeSet {wanted:?}: use one of {}, or add it with the values from `slurm-node-agent setup --nodeset {wanted}`",
                known.join(", ")
            )
        }
        several => bail!("{wanted} is the Slurm name of several NodeSets: use one of {}", several.join(", ")),
    }
}

/// Makes the NodeSet's HostPool if there is none.
pub async fn open_pool(client: &Client, name: &str) -> anyhow::Result<()> {
    let pools = Api::<HostPool>::default_namespaced(client.clone());
    if call_opt(pools.get(name)).await?.is_none() {
        match call(pools.create(&PostParams::default(), &HostPool::new(name, Default::default()))).await {
            Err(error) if error.code() == Some(404) => bail!(sna_api::manifests::NOT_INSTALLED),
            Err(error) if error.code() != Some(409) => {
                return Err(error).context("cannot create the HostPool");
            }
            _ => {}
        }
    }
    Ok(())
}

/// The token ends sooner than asked only if the cluster limits the life of credentials, and gives no lasting one.
pub async fn create(
    client: &Client,
    server: Server,
    pool: &str,
    ttl: Duration,
    declared_only: bool,
) -> anyhow::Result<JoinToken> {
    let sets = slinky::node_sets(client).await?;
    let slurm_name =
        sets.iter().find(|set| set.name_any() == pool).map(slinky::slurm_name).unwrap_or_default();
    let id = sna_api::seal::random_id()?;
    let name = format!("{TOKEN_PREFIX}{id}");
    let wanted = sna_api::now().saturating_add(ttl.as_secs());
    let meta = Component::Token.meta(&name, pool);
    let annotations = [(EXPIRES, sna_api::format_time(wanted)), (DECLARED_ONLY, declared_only.to_string())];
    let account = identity::new_account(meta.clone(), annotations);
    let account = call(accounts(client).create(&PostParams::default(), &account)).await?;
    let rules = vec![
        rule(GROUP, "joinrequests", None, &["create", "get"]),
        rule(GROUP, "hostpools", Some(pool), &["get"]),
        rule("", "configmaps", Some(&bundle_object(pool)), &["get"]),
    ];
    let finish = async {
        let subject = identity::account_subject(client.default_namespace(), &name);
        apply(client, Role { metadata: meta.clone(), rules: Some(rules) }).await?;
        apply(client, identity::binding(meta, vec![subject])).await?;
        let mut credential =
            sna_api::token::issue(client, &name, ttl.as_secs().max(SHORTEST_CREDENTIAL)).await?;
        let mut expires = wanted.min(TokenClaims::of(&credential).exp);
        // The controller refuses a token that is past its time, and deletes its account.
        if expires + CLOCKS_DIFFER < wanted
            && let Ok(Some(lasting)) = lasting::token_of(client, &account).await
        {
            (credential, expires) = (lasting, wanted);
        }
        let patch =
            serde_json::json!({"metadata": {"annotations": {EXPIRES: sna_api::format_time(expires)}}});
        call(accounts(client).patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok::<_, KubeError>((credential, expires))
    };
    match finish.await {
        Ok((credential, expires)) => {
            let namespace = client.default_namespace().to_owned();
            Ok(JoinToken { id, server, namespace, pool: pool.to_owned(), slurm_name, expires, credential })
        }
        Err(error) => {
            let _ = revoke(client, &id).await;
            Err(error.into())
        }
    }
}

fn accounts(client: &Client) -> Api<ServiceAccount> {
    Api::default_namespaced(client.clone())
}

pub async fn get(client: &Client, id: &str) -> Result<Option<TokenInfo>, KubeError> {
    if !sna_api::names::is_object_name(id) {
        return Ok(None);
    }
    Ok(call_opt(accounts(client).get(&format!("{TOKEN_PREFIX}{id}"))).await?.as_ref().and_then(TokenInfo::of))
}

pub async fn list(client: &Client) -> Result<Vec<TokenInfo>, KubeError> {
    let ours = ListParams::default().labels(&Component::Token.selector());
    Ok(call(accounts(client).list(&ours)).await?.iter().filter_map(TokenInfo::of).collect())
}

/// Hosts that joined with the token keep their own identities.
pub async fn revoke(client: &Client, id: &str) -> Result<(), KubeError> {
    identity::delete_account(client, &format!("{TOKEN_PREFIX}{id}")).await
}
