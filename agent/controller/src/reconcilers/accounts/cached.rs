//! What is kept in memory of each host's two accounts. Their maps of labels and annotations would be most of it.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use sna_api::names::POOL_LABEL;

use crate::shared::identity::lasting;

/// An account in Slinky's namespace, as JSON until there is something to do for it.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ServiceAccount)]
#[serde(try_from = "ServiceAccount")]
pub struct PackedAccount {
    pub metadata: ObjectMeta,
    pub pool: Option<String>,
    json: Vec<u8>,
}

/// An account in the hosts' namespace.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ServiceAccount)]
#[serde(from = "ServiceAccount")]
pub struct LastingAccount {
    pub metadata: ObjectMeta,
    holder: Option<String>,
}

fn identifying(meta: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, namespace, uid, resource_version, .. } = meta;
    ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() }
}

impl TryFrom<ServiceAccount> for PackedAccount {
    type Error = serde_json::Error;

    fn try_from(mut account: ServiceAccount) -> serde_json::Result<Self> {
        account.metadata.managed_fields = None;
        let (pool, json) = (account.labels().get(POOL_LABEL).cloned(), serde_json::to_vec(&account)?);
        Ok(Self { metadata: identifying(account.metadata), pool, json })
    }
}

impl PackedAccount {
    pub fn unpack(&self) -> serde_json::Result<ServiceAccount> {
        serde_json::from_slice(&self.json)
    }
}

impl From<ServiceAccount> for LastingAccount {
    fn from(account: ServiceAccount) -> Self {
        Self {
            holder: account.annotations().get(lasting::HOLDER).cloned(),
            metadata: identifying(account.metadata),
        }
    }
}

impl LastingAccount {
    pub fn stands_for(&self, holder: &impl Resource) -> bool {
        self.holder == holder.meta().uid
    }
}
