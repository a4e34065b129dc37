//! Whether the objects that give each host its access are there.

use std::collections::HashMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use sna_api::client::KubeError;
use sna_api::names::{HOST_GROUP, LASTING_ANNOTATION, MANAGER_LABEL, PRODUCT, host_object, hosts_namespace};

use crate::{Verdict, ask};

/// By name: whether the object is marked as that of a host with a lasting credential.
type Listing = HashMap<String, bool>;

pub struct Identities {
    accounts: Listing,
    /// `None` for an administrator of Slinky's namespace alone.
    lasting: Option<Listing>,
    roles: Listing,
    bindings: Listing,
}

impl Identities {
    pub async fn read(client: &Client) -> Result<Self, KubeError> {
        let hosts =
            Api::<ServiceAccount>::namespaced(client.clone(), &hosts_namespace(client.default_namespace()));
        let (accounts, roles, bindings, lasting) = tokio::join!(
            list(Api::<ServiceAccount>::default_namespaced(client.clone())),
            list(Api::<Role>::default_namespaced(client.clone())),
            list(Api::<RoleBinding>::default_namespaced(client.clone())),
            list(hosts),
        );
        Ok(Self { accounts: accounts?, lasting: lasting.ok(), roles: roles?, bindings: bindings? })
    }

    pub fn evaluate(&self, node: &str) -> Verdict {
        let name = host_object(node);
        let is_bound = |name: &str| self.roles.contains_key(name) && self.bindings.contains_key(name);
        let has_lasting = self.lasting.as_ref().is_none_or(|accounts| accounts.contains_key(&name));
        match self.accounts.get(&name).filter(|is_lasting| !**is_lasting || has_lasting) {
            None => Verdict::failed(
                "the host's ServiceAccount is gone",
                "run `slurm-node-agent join` on the host with a new token, or `remove` the member",
            ),
            Some(is_lasting) if *is_lasting && is_bound(HOST_GROUP) || is_bound(&name) => {
                Verdict::ok("the host's ServiceAccount and Role exist")
            }
            Some(_) => Verdict::failed(
                "the host's Role or RoleBinding is gone",
                "the controller restores it, at the latest once the host's Lease has expired; see its log",
            ),
        }
    }
}

async fn list<K: Resource + Clone + Debug + DeserializeOwned>(api: Api<K>) -> Result<Listing, KubeError> {
    let found =
        ask(api.list_metadata(&ListParams::default().labels(&format!("{MANAGER_LABEL}={PRODUCT}")))).await?;
    let is_marked =
        |meta: &kube::api::ObjectMeta| meta.annotations.iter().any(|it| it.contains_key(LASTING_ANNOTATION));
    Ok(found
        .into_iter()
        .map(|object| (object.metadata.name.clone().unwrap_or_default(), is_marked(&object.metadata)))
        .collect())
}
