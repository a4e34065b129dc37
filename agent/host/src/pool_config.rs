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
    /// Apart from the figures that the controller works out from the fleet, which configure nothing on a host.
    pub fn has_settings_of(&self, other: &Self) -> bool {
        let Bundle { heartbeat_seconds, test_medians, .. } = other.bundle.clone();
        Bundle { heartbeat_seconds, test_medians, ..self.bundle.clone() } == other.bundle
            && self.secrets == other.secrets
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_pace_or_median_is_no_new_setting() {
        let secrets = |token: &str| PoolSecrets { token: token.to_owned(), slurm_key: vec![1] };
        let old = PoolConfig { bundle: Bundle::default(), secrets: secrets("old") };
        let keeps_settings = |change: fn(&mut Bundle), token| {
            let mut new = PoolConfig { bundle: old.bundle.clone(), secrets: secrets(token) };
            change(&mut new.bundle);
            old.has_settings_of(&new)
        };
        assert!(keeps_settings(|bundle| bundle.heartbeat_seconds = Some(60), "old"));
        assert!(keeps_settings(|bundle| bundle.test_medians.push(Default::default()), "old"));
        assert!(!keeps_settings(|bundle| bundle.slurm_uid += 1, "old"));
        assert!(!keeps_settings(|_| {}, "new"));
    }
}
