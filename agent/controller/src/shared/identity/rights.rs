//! What a host may do. All hosts share one Role, and a host has one of its own only while that is not enough.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::Patch;
use kube::{Client, ResourceExt};
use serde_json::json;
use sna_api::bundle::RestRoute;
use sna_api::client::{KubeError, call};
use sna_api::lease::Lease;
use sna_api::names::{
    Component, GROUP, LASTING_ANNOTATION, MAILBOX_ANNOTATION, bundle_object, host_object, hosts_namespace,
    mailbox_object,
};
use sna_api::{Bundle, NodeSetMember};

use crate::shared::context::{Context, HostGroup, apply, apply_params, delete};

/// The fingerprint of a host that has no Role of its own.
const SHARED: &str = "shared";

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
}

/// `home` is the pool on the host's account, which no edit of the member changes. Another cluster's
/// pool is never opened to the host, since that would hand it a second slurm.key.
pub fn move_destination<'a>(context: &Context, member: &'a NodeSetMember, home: &str) -> Option<&'a str> {
    let wanted = member.spec.node_set.as_str();
    let (from, to) = (context.pool(home)?, context.pool(wanted)?);
    (wanted != home && member.pod().is_none() && from.bundle.controller == to.bundle.controller)
        .then_some(wanted)
}

/// With no `node`, these reach every host's objects.
fn common_rules<'a>(
    node: Option<&str>,
    pools: impl Iterator<Item = &'a str>,
    routes: impl Iterator<Item = &'a RestRoute>,
) -> Vec<PolicyRule> {
    let mut rules = vec![
        rule(GROUP, "nodesetmembers", node, &["get", "list", "watch"]),
        rule(GROUP, "nodesetmembers/status", node, &["get", "patch"]),
        rule("coordination.k8s.io", "leases", node.map(host_object).as_deref(), &["get", "patch"]),
        // With a name, `create` allows only an apply of that name.
        rule(GROUP, "hosthistories", node, &["get", "create", "patch"]),
        rule("events.k8s.io", "events", None, &["create"]),
    ];
    let proxied = routes.filter_map(|route| match route {
        RestRoute::Proxy { service, port } => Some(format!("{service}:{port}")),
        RestRoute::Direct { .. } => None,
    });
    for target in proxied.collect::<BTreeSet<_>>() {
        rules.push(rule("", "services/proxy", Some(&target), &["get", "create", "delete"]));
    }
    for bundle in pools.map(bundle_object) {
        rules.push(rule("", "configmaps", Some(&bundle), &["get", "list", "watch"]));
        // No watch: an open one would go on delivering new keys after revocation.
        rules.push(rule("", "secrets", Some(&bundle), &["get"]));
    }
    rules
}

/// The shared Role. It has nothing that would give a host more rights in the moment after the policy is deleted.
pub fn group_rules(bundles: &[(String, Bundle)]) -> Vec<PolicyRule> {
    let pools = bundles.iter().map(|(pool, _)| pool.as_str());
    common_rules(None, pools, bundles.iter().filter_map(|(_, bundle)| bundle.rest.as_ref()))
}

pub fn account_subject(namespace: &str, name: &str) -> Subject {
    let (name, namespace) = (name.to_owned(), Some(namespace.to_owned()));
    Subject { kind: "ServiceAccount".to_owned(), name, namespace, api_group: None }
}

/// Of the Role that has the same name.
pub fn binding(metadata: ObjectMeta, subjects: Vec<Subject>) -> RoleBinding {
    let (api_group, kind) = ("rbac.authorization.k8s.io".to_owned(), "Role".to_owned());
    let role_ref = RoleRef { api_group, kind, name: metadata.name.clone().unwrap_or_default() };
    RoleBinding { metadata, role_ref, subjects: Some(subjects) }
}

pub async fn unbind(client: &Client, name: &str) -> Result<(), KubeError> {
    delete::<RoleBinding>(client, name).await?;
    delete::<Role>(client, name).await
}

/// The objects that one host needs.
pub struct HostRights<'a> {
    node: &'a str,
    access: HostAccess<'a>,
    /// Of its own RoleBinding. Empty if it needs none.
    subjects: Vec<Subject>,
}

impl<'a> HostRights<'a> {
    pub fn new(
        node: &'a str,
        access: HostAccess<'a>,
        account: &ServiceAccount,
        member: Option<&NodeSetMember>,
        group: &HostGroup,
    ) -> Self {
        let is_lasting = account.annotations().contains_key(LASTING_ANNOTATION);
        // The shared Role cannot name the mailboxes, and must not reach other ConfigMaps.
        let is_asked = member.is_some_and(|member| member.annotations().contains_key(MAILBOX_ANNOTATION));
        let is_covered = is_lasting && group.pools.contains(access.pool) && !is_asked;
        let (namespace, name) = (&group.namespace, host_object(node));
        let subjects = [
            (!is_lasting).then(|| account_subject(namespace, &name)),
            (!is_covered && group.has_namespace).then(|| account_subject(&hosts_namespace(namespace), &name)),
        ];
        Self { node, access, subjects: subjects.into_iter().flatten().collect() }
    }

    fn own_rules(&self) -> Vec<PolicyRule> {
        let (access, own) = (&self.access, host_object(self.node));
        let pools = [access.pool].into_iter().chain(access.destination);
        let mut rules = common_rules(Some(self.node), pools, access.routes.iter());
        rules.extend([
            rule("", "serviceaccounts/token", Some(&own), &["create"]),
            // Where it is handed its lasting credential.
            rule("", "secrets", Some(&own), &["get"]),
            rule("", "configmaps", Some(&mailbox_object(self.node)), &["get", "patch"]),
        ]);
        rules
    }

    pub fn are_shared(&self) -> bool {
        self.subjects.is_empty()
    }

    /// Changes when the host needs other rights.
    pub fn fingerprint(&self) -> String {
        match self.are_shared() {
            true => SHARED.to_owned(),
            false => {
                sna_api::seal::fingerprint(&[json!([self.own_rules(), self.subjects]).to_string().as_bytes()])
            }
        }
    }

    /// Creates or fixes the host's Lease, and any Role and RoleBinding of its own.
    pub async fn grant(&self, context: &Context) -> Result<(), KubeError> {
        let name = host_object(self.node);
        let meta = Component::Host.meta(&name, self.access.pool);
        let spec =
            coordination::LeaseSpec { holder_identity: Some(self.node.to_owned()), ..Default::default() };
        let lease = Patch::Apply(coordination::Lease { metadata: meta.clone(), spec: Some(spec) });
        let (leases, params) = (context.api::<Lease>(), apply_params());
        let bound = async {
            if self.are_shared() {
                return Ok(());
            }
            apply(&context.client, Role { metadata: meta.clone(), rules: Some(self.own_rules()) }).await?;
            apply(&context.client, binding(meta, self.subjects.clone())).await
        };
        tokio::try_join!(bound, call(leases.patch(&name, &params, &lease))).map(drop)
    }
}
