//! A host's identity: a ServiceAccount whose Role names only that host's objects.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Patch, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sna_api::bundle::RestRoute;
use sna_api::client::{KubeError, call};
use sna_api::lease::Lease;
use sna_api::member::{Assigned, MemberSpec};
use sna_api::names::{
    Component, FINALIZER, GROUP, RELEASED_ANNOTATION, bundle_object, host_object, mailbox_object,
};
use sna_api::{Bundle, NodeSetMember};

use crate::shared::context::{Context, apply, apply_params, delete, merge};
use crate::shared::finalizers;

/// Annotations on a host's account, which only the controller writes.
pub mod annotation {
    /// The machine that holds the name.
    pub const MACHINE: &str = "slurm-node-agent.io/machine";
    /// The JoinRequest that the account was made for.
    pub const REQUEST: &str = "slurm-node-agent.io/request";
    /// The CRD that its member was stored under.
    pub const CRD: &str = "slurm-node-agent.io/crd";
    /// A fingerprint of its Role.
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
        let assigned = member.spec.assigned.clone().map(|assigned| Assigned {
            leave: None,
            grant: None,
            repair: false,
            ..assigned
        });
        let spec = MemberSpec { assigned, ..member.spec.clone() };
        serde_json::to_string(&Self { spec, labels: member.labels().clone() })
    }
}

pub fn rule(group: &str, resource: &str, name: Option<&str>, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        resource_names: name.map(|name| vec![name.to_owned()]),
        verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
        ..PolicyRule::default()
    }
}

/// The pools whose bundles a host may read.
pub struct HostAccess<'a> {
    pool: &'a str,
    /// The pool that it is moving to, and both pools' routes to slurmrestd.
    destination: Option<&'a str>,
    routes: Vec<RestRoute>,
}

impl<'a> HostAccess<'a> {
    pub fn to(pool: &'a str, bundle: &Bundle) -> Self {
        Self { pool, destination: None, routes: bundle.rest.iter().cloned().collect() }
    }

    /// `None` while the pool `home` has no bundle.
    pub fn of(context: &Context, member: &'a NodeSetMember, home: &'a str) -> Option<Self> {
        let mut access = Self::to(home, &context.pool(home)?.bundle);
        access.destination = move_destination(context, member, home);
        access.routes.extend(access.destination.and_then(|pool| context.pool(pool)?.bundle.rest.clone()));
        Some(access)
    }

    /// Changes when the host needs other rights.
    pub fn fingerprint(&self) -> String {
        sna_api::seal::fingerprint(&[json!(host_rules("", self)).to_string().as_bytes()])
    }
}

/// `home` is the pool on the host's account, which no edit of the member changes. Another cluster's
/// pool is never opened to the host, since that would hand it a second slurm.key.
pub fn move_destination<'a>(context: &Context, member: &'a NodeSetMember, home: &str) -> Option<&'a str> {
    let wanted = member.spec.node_set.as_str();
    let (from, to) = (context.pool(home)?, context.pool(wanted)?);
    (wanted != home && member.pod().is_none() && from.bundle.controller == to.bundle.controller)
        .then_some(wanted)
}

fn host_rules(node: &str, access: &HostAccess) -> Vec<PolicyRule> {
    let own = host_object(node);
    let mut rules = vec![
        rule(GROUP, "nodesetmembers", Some(node), &["get", "list", "watch"]),
        rule(GROUP, "nodesetmembers/status", Some(node), &["get", "patch"]),
        rule("coordination.k8s.io", "leases", Some(&own), &["get", "patch"]),
        rule("", "serviceaccounts/token", Some(&own), &["create"]),
    ];
    for shared in [access.pool].into_iter().chain(access.destination).map(bundle_object) {
        rules.push(rule("", "configmaps", Some(&shared), &["get", "list", "watch"]));
        // No watch: an open one would go on delivering new keys after revocation.
        rules.push(rule("", "secrets", Some(&shared), &["get"]));
    }
    // With a name, `create` allows only an apply of that name.
    rules.push(rule(GROUP, "hosthistories", Some(node), &["get", "create", "patch"]));
    rules.push(rule("", "configmaps", Some(&mailbox_object(node)), &["get", "patch"]));
    rules.push(rule("events.k8s.io", "events", None, &["create"]));
    for route in &access.routes {
        if let RestRoute::Proxy { service, port } = route {
            let target = format!("{service}:{port}");
            rules.push(rule("", "services/proxy", Some(&target), &["get", "create", "delete"]));
        }
    }
    rules
}

/// Gives the account named in `meta` a Role and a RoleBinding of the same name.
pub async fn bind(client: &Client, meta: ObjectMeta, rules: Vec<PolicyRule>) -> Result<(), KubeError> {
    let name = meta.name.clone().unwrap_or_default();
    let (api_group, kind) = ("rbac.authorization.k8s.io".to_owned(), "Role".to_owned());
    let role_ref = RoleRef { api_group, kind, name: name.clone() };
    let namespace = Some(client.default_namespace().to_owned());
    let account = Subject { kind: "ServiceAccount".to_owned(), name, namespace, api_group: None };
    apply(client, Role { metadata: meta.clone(), rules: Some(rules) }).await?;
    apply(client, RoleBinding { metadata: meta, role_ref, subjects: Some(vec![account]) }).await
}

/// Creates or fixes the host's Role, RoleBinding and Lease.
pub async fn ensure_rights(context: &Context, node: &str, access: &HostAccess<'_>) -> Result<(), KubeError> {
    let name = host_object(node);
    let meta = Component::Host.meta(&name, access.pool);
    let spec = coordination::LeaseSpec { holder_identity: Some(node.to_owned()), ..Default::default() };
    let lease = Patch::Apply(coordination::Lease { metadata: meta.clone(), spec: Some(spec) });
    let (leases, params) = (context.api::<Lease>(), apply_params());
    let bound = bind(&context.client, meta, host_rules(node, access));
    tokio::try_join!(bound, call(leases.patch(&name, &params, &lease))).map(drop)
}

pub async fn create_account(
    client: &Client,
    mut meta: ObjectMeta,
    annotations: impl IntoIterator<Item = (&str, String)>,
) -> Result<ServiceAccount, KubeError> {
    meta.annotations = Some(annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
    let account =
        ServiceAccount { metadata: meta, automount_service_account_token: Some(false), ..Default::default() };
    call(Api::default_namespaced(client.clone()).create(&PostParams::default(), &account)).await
}

pub async fn annotate(
    context: &Context,
    node: &str,
    annotations: BTreeMap<&str, Option<String>>,
) -> Result<(), KubeError> {
    let patch = json!({"metadata": {"annotations": annotations}});
    merge::<ServiceAccount>(&context.client, &host_object(node), patch).await.map(drop)
}

pub async fn account(context: &Context, node: &str) -> Result<Option<ServiceAccount>, KubeError> {
    context.get::<ServiceAccount>(&host_object(node)).await
}

/// Ends the host's access.
pub async fn revoke(client: &Client, node: &str) -> Result<(), KubeError> {
    delete::<Lease>(client, &host_object(node)).await?;
    delete_account(client, &host_object(node)).await
}

/// The binding goes before the account, since tokens are cached for some seconds, and so that an
/// interrupted deletion is found and finished.
pub async fn delete_account(client: &Client, name: &str) -> Result<(), KubeError> {
    delete::<RoleBinding>(client, name).await?;
    delete::<Role>(client, name).await?;
    delete::<ServiceAccount>(client, name).await
}

/// Adds or drops our finalizer, leaving others' alone.
pub async fn set_joined(context: &Context, member: &NodeSetMember, joined: bool) -> Result<(), KubeError> {
    let unreleased = json!({RELEASED_ANNOTATION: null});
    finalizers::set(&context.client, member, FINALIZER, joined, unreleased).await.map(drop)
}
