//! A host's identity. Its ServiceAccount in Slinky's namespace holds its name, and what the controller knows of it.
//! Its credential is that of a second account, in the hosts' namespace, or else of the first.

pub mod lasting;
mod rights;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::lease::Lease;
use sna_api::member::{Assigned, MemberSpec};
use sna_api::names::{FINALIZER, RELEASED_ANNOTATION, host_object};

pub use self::rights::{
    HostAccess, HostRights, account_subject, binding, group_rules, move_destination, rule, unbind,
};
use crate::shared::context::{Context, delete, merge};
use crate::shared::finalizers;

/// Annotations on a host's account, which only the controller writes.
pub mod annotation {
    /// The machine that holds the name.
    pub const MACHINE: &str = "slurm-node-agent.io/machine";
    /// The JoinRequest that the account was made for.
    pub const REQUEST: &str = "slurm-node-agent.io/request";
    /// The CRD that its member was stored under.
    pub const CRD: &str = "slurm-node-agent.io/crd";
    /// A fingerprint of its own Role and RoleBinding, or of having none.
    pub const RULES: &str = "slurm-node-agent.io/rules";
    /// Its member's spec and labels, in case the CRD is deleted.
    pub const BACKUP: &str = "slurm-node-agent.io/backup";
    /// What the member was before the join, which a failed join returns it to.
    pub const BEFORE: &str = "slurm-node-agent.io/before";
    /// On a member: nobody declared it, and it goes with its sidecar's pod.
    pub const MADE_FOR_POD: &str = "slurm-node-agent.io/made-for-pod";
}

/// The value of [`annotation::BEFORE`].
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum MemberBeforeJoin {
    Absent,
    Declared,
    Joined,
}

/// The copy of a member on its host's ServiceAccount, which is restored when the CRD comes back.
/// Without it, a host under repair would be resumed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberBackup {
    pub spec: MemberSpec,
    pub labels: BTreeMap<String, String>,
}

impl MemberBackup {
    pub fn of(member: &NodeSetMember) -> serde_json::Result<String> {
        let assigned = member
            .spec
            .assigned
            .clone()
            .map(|assigned| Box::new(Assigned { leave: None, grant: None, repair: false, ..*assigned }));
        let spec = MemberSpec { assigned, ..member.spec.clone() };
        serde_json::to_string(&Self { spec, labels: member.labels().clone() })
    }
}

pub fn new_account<'a>(
    mut meta: ObjectMeta,
    annotations: impl IntoIterator<Item = (&'a str, String)>,
) -> ServiceAccount {
    meta.annotations = Some(annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
    ServiceAccount { metadata: meta, automount_service_account_token: Some(false), ..Default::default() }
}

pub async fn annotate(client: &Client, node: &str, key: &str, value: String) -> Result<(), KubeError> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    merge::<ServiceAccount>(client, &host_object(node), patch).await.map(drop)
}

pub async fn back_up(client: &Client, member: &NodeSetMember) -> anyhow::Result<()> {
    Ok(annotate(client, &member.name_any(), annotation::BACKUP, MemberBackup::of(member)?).await?)
}

pub async fn account(context: &Context, node: &str) -> Result<Option<ServiceAccount>, KubeError> {
    context.get::<ServiceAccount>(&host_object(node)).await
}

/// Ends the host's access.
pub async fn revoke(client: &Client, node: &str) -> Result<(), KubeError> {
    let name = host_object(node);
    match lasting::delete(client, &name).await {
        // The controller does it for an administrator of Slinky's namespace alone.
        Err(error) if error.code() == Some(403) => {}
        outcome => outcome?,
    }
    delete::<Lease>(client, &name).await?;
    delete_account(client, &name).await
}

/// The binding goes before the account, since tokens are cached for some seconds, and so that an
/// interrupted deletion is found and finished.
pub async fn delete_account(client: &Client, name: &str) -> Result<(), KubeError> {
    unbind(client, name).await?;
    delete::<ServiceAccount>(client, name).await
}

/// Adds or drops our finalizer, leaving others' alone.
pub async fn set_joined(context: &Context, member: &NodeSetMember, joined: bool) -> Result<(), KubeError> {
    let unreleased = json!({RELEASED_ANNOTATION: null});
    finalizers::set(&context.client, member, FINALIZER, joined, unreleased).await.map(drop)
}
