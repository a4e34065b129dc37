//! Credentials with no expiry, which end with their ServiceAccount.
//!
//! A managed cluster may cap every token that is requested at a day, but not one that it writes into a Secret.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::hosts_namespace;
use tokio::time::{Instant, sleep};

use crate::shared::context::{HostGroup, NamespacedObject};

/// On an account in the hosts' namespace: the uid of the account in Slinky's that it stands for.
pub const HOLDER: &str = "slurm-node-agent.io/holder";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// For kube-controller-manager, which signs the token.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_POLL: Duration = Duration::from_millis(20);

pub fn accounts<K: NamespacedObject>(client: &Client) -> Api<K> {
    Api::namespaced(client.clone(), &hosts_namespace(client.default_namespace()))
}

pub async fn delete(client: &Client, name: &str) -> Result<(), KubeError> {
    call_opt(accounts::<ServiceAccount>(client).delete(name, &DeleteParams::default())).await.map(drop)
}

/// Leaves alone a newer object of the same name.
pub async fn delete_exactly<K: NamespacedObject>(api: &Api<K>, object: &K) -> Result<(), KubeError> {
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
    match call_opt(api.delete(&object.name_any(), &params)).await {
        Err(error) if error.code() == Some(409) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Creates the object. One that is there stays if it has the same value in the annotation `key`.
async fn ensure<K: NamespacedObject + Serialize>(
    api: &Api<K>,
    object: &K,
    key: &str,
) -> Result<K, KubeError> {
    match call(api.create(&PostParams::default(), object)).await {
        Err(error) if error.code() == Some(409) => {}
        outcome => return outcome,
    }
    match call_opt(api.get(&object.name_any())).await? {
        Some(found) if found.annotations().get(key) == object.annotations().get(key) => return Ok(found),
        Some(found) => delete_exactly(api, &found).await?,
        None => {}
    }
    call(api.create(&PostParams::default(), object)).await
}

fn named_like<const N: usize>(account: &ServiceAccount, annotations: [(&str, String); N]) -> ObjectMeta {
    ObjectMeta {
        name: account.metadata.name.clone(),
        labels: account.metadata.labels.clone(),
        annotations: Some(BTreeMap::from(annotations.map(|(key, value)| (key.to_owned(), value)))),
        ..ObjectMeta::default()
    }
}

/// `None` if Kubernetes has not signed it in time. A later call takes up the same Secret.
pub async fn token_of(client: &Client, account: &ServiceAccount) -> Result<Option<String>, KubeError> {
    let api = Api::<Secret>::namespaced(client.clone(), &account.namespace().unwrap_or_default());
    let (name, uid) = (account.name_any(), account.uid().unwrap_or_default());
    let secret = Secret {
        metadata: named_like(account, [(ACCOUNT_NAME, name.clone()), (ACCOUNT_UID, uid)]),
        type_: Some("kubernetes.io/service-account-token".to_owned()),
        ..Secret::default()
    };
    let mut token = sna_api::token::in_secret(&ensure(&api, &secret, ACCOUNT_UID).await?);
    let (started, mut pause) = (Instant::now(), FIRST_POLL);
    while token.is_none() && started.elapsed() < PATIENCE {
        sleep(pause).await;
        token = call_opt(api.get(&name)).await?.as_ref().and_then(sna_api::token::in_secret);
        pause *= 2;
    }
    Ok(token)
}

/// The credential of the host whose name `holder` holds, from an account in the hosts' namespace.
pub async fn issue(
    client: &Client,
    holder: &ServiceAccount,
    group: &HostGroup,
) -> Result<Option<String>, KubeError> {
    let mut account = ServiceAccount {
        metadata: named_like(holder, [(HOLDER, holder.uid().unwrap_or_default())]),
        automount_service_account_token: Some(false),
        ..ServiceAccount::default()
    };
    // Otherwise it would get the rights of the next cluster that is installed under the same name.
    account.meta_mut().owner_references = Some(group.owner.iter().cloned().collect());
    token_of(client, &ensure(&accounts(client), &account, HOLDER).await?).await
}
