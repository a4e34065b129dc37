//! What the controller publishes for a pool's hosts.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use sna_api::Bundle;
use sna_api::bundle::PoolSecrets;
use sna_api::client::call;
use sna_api::names::bundle_object;

/// A bundle and the secrets that go with it.
#[derive(Clone, PartialEq)]
pub struct PoolConfig {
    pub bundle: Bundle,
    pub secrets: PoolSecrets,
}

impl PoolConfig {
    pub fn differs_only_in_pace(&self, other: &Self) -> bool {
        let paced = Bundle { heartbeat_seconds: other.bundle.heartbeat_seconds, ..self.bundle.clone() };
        paced == other.bundle && self.secrets == other.secrets
    }
}

pub async fn fetch_secrets(client: &Client, pool: &str) -> anyhow::Result<PoolSecrets> {
    let secret = call(Api::<Secret>::default_namespaced(client.clone()).get(&bundle_object(pool))).await?;
    Ok(PoolSecrets::from_secret(&secret)?)
}

pub async fn fetch_pool_config(client: &Client, pool: &str) -> anyhow::Result<PoolConfig> {
    let map = call(Api::<ConfigMap>::default_namespaced(client.clone()).get(&bundle_object(pool))).await?;
    Ok(PoolConfig { bundle: Bundle::from_config_map(&map)?, secrets: fetch_secrets(client, pool).await? })
}
