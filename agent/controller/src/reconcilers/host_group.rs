//! Keeps the one Role that all hosts share, for as long as that is safe.
//!
//! Kubernetes goes through every RoleBinding of a namespace for each request in it, so one for each host would slow
//! every client there. The shared Role is safe only under its admission policy, and only for hosts that all have
//! the same slurm.key. Without it, the `accounts` reconciler gives each host its own.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::select_all;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use kube::{Api, Resource, ResourceExt};
use sna_api::Bundle;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{
    Component, HOST_GROUP, HOST_GROUP_POLICY, MANAGER_LABEL, POOL_LABEL, PRODUCT, bundle_object,
    hosts_namespace,
};

use crate::shared::context::{Context, HostGroup, apply, apply_params};
use crate::shared::election::LeaderScope;
use crate::shared::{identity, watching};

const MANIFESTS: &str = include_str!("../../../../helm/slurm-node-agent/files/host-group.yaml");
const RESYNC: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(1);
/// Seconds. An API server compiles new policies once a second.
const POLICY_DELAY: i64 = 3;

/// Why each host needs a Role of its own.
#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Obstacle {
    #[strum(to_string = "the hosts' namespace is missing; upgrade the chart")]
    NoNamespace,
    #[strum(
        to_string = "the admission policy slurm-node-agent-hosts is not in force; apply this version's CRDs"
    )]
    NoPolicy,
    #[strum(to_string = "the namespace has pools of several Slurm clusters")]
    SeveralClusters,
    #[strum(to_string = "the admission policy is new")]
    NewPolicy,
    #[strum(to_string = "there is no pool")]
    NoPool,
}

pub async fn run(context: &Context) {
    let (client, hosts) = (&context.client, hosts_namespace(context.namespace()));
    let mut changes = select_all([
        watching::changes_of(Api::<Namespace>::all(client.clone()), &hosts),
        watching::changes_of(Api::<ValidatingAdmissionPolicy>::all(client.clone()), HOST_GROUP_POLICY),
        watching::changes_of(Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()), HOST_GROUP_POLICY),
        watching::changes_of(context.api::<Role>(), HOST_GROUP),
        watching::changes_of(context.api::<RoleBinding>(), HOST_GROUP),
    ]);
    let (mut pools, mut leadership, mut told) =
        (context.pools.subscribe(), context.leadership.subscribe(), None);
    let mut failures = BTreeSet::new();
    loop {
        let outcome = reconcile(context).await;
        if outcome.is_ok() {
            failures.clear();
        }
        let pause = match outcome {
            Ok(Some(Obstacle::NewPolicy)) => RETRY,
            Ok(obstacle) => {
                let obstacle = obstacle.filter(|obstacle| *obstacle != Obstacle::NoPool);
                if let Some(cause) = obstacle.filter(|_| obstacle != told) {
                    tracing::warn!(%cause, "Each host gets a RoleBinding of its own, which slows a large fleet.");
                }
                told = obstacle;
                RESYNC
            }
            Err(error) => {
                let error = format!("{error:#}");
                if failures.insert(error.clone()) {
                    tracing::warn!(
                        error,
                        "Cannot reconcile the Role that the hosts share, and will keep trying."
                    );
                }
                RETRY
            }
        };
        tokio::select! {
            _ = changes.next() => {}
            _ = pools.changed() => {}
            _ = leadership.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

async fn reconcile(context: &Context) -> anyhow::Result<Option<Obstacle>> {
    let (led, ours) = (context.led(), ListParams::default().labels(&Component::Bundle.selector()));
    let (namespaces, maps) = (Api::<Namespace>::all(context.client.clone()), context.api::<ConfigMap>());
    let (own, has_namespace, policy, maps) = tokio::try_join!(
        call(namespaces.get(context.namespace())),
        ensure_namespace(context),
        policy(context),
        call(maps.list(&ours)),
    )?;
    let bundles: Vec<(String, Bundle)> = maps
        .iter()
        .filter_map(|map| Some((map.labels().get(POOL_LABEL)?.clone(), Bundle::from_config_map(map).ok()?)))
        .collect();
    let clusters: BTreeSet<&String> = bundles.iter().map(|(_, bundle)| &bundle.controller).collect();
    let owners = match clusters.len() {
        _ if !has_namespace => Err(Obstacle::NoNamespace),
        0 => Err(Obstacle::NoPool),
        1 => policy,
        _ => Err(Obstacle::SeveralClusters),
    };
    let written = async {
        match &owners {
            Ok(owners) => share(context, owners, &bundles).await,
            Err(_) => identity::unbind(&context.client, HOST_GROUP).await,
        }
    };
    let written = led.run(&LeaderScope::Namespace, written).await;

    let (role, binding) = match has_namespace {
        true => tokio::try_join!(context.get::<Role>(HOST_GROUP), context.get::<RoleBinding>(HOST_GROUP))?,
        false => (None, None),
    };
    let rules = role.filter(|_| binding.is_some()).and_then(|role| role.rules).unwrap_or_default();
    let named: BTreeSet<String> = rules.into_iter().flat_map(|rule| rule.resource_names).flatten().collect();
    let pools = bundles.into_iter().map(|(pool, _)| pool).filter(|pool| named.contains(&bundle_object(pool)));
    let group = Some(HostGroup {
        namespace: context.namespace().to_owned(),
        owner: own.owner_ref(&()),
        has_namespace,
        pools: pools.collect(),
    });
    // A replica that has just started leads nothing yet, and must not give every host a Role meanwhile.
    if written.is_some() || owners.is_err() || binding.is_some() {
        context.host_group.send_if_modified(|known| std::mem::replace(known, group.clone()) != group);
    }
    written.transpose()?;
    Ok(owners.err())
}

/// Returns whether it is there. A controller that the chart runs may not create it, and need not.
async fn ensure_namespace(context: &Context) -> Result<bool, KubeError> {
    let name = hosts_namespace(context.namespace());
    let ensure = async {
        if let Some(found) = call_opt(Api::<Namespace>::all(context.client.clone()).get(&name)).await? {
            return Ok(found.metadata.deletion_timestamp.is_none());
        }
        let objects: Vec<DynamicObject> =
            serde_saphyr::from_str_multiple(&MANIFESTS.replace("HOSTS", &name)).unwrap_or_default();
        // The namespace comes last, since it says that all are there.
        for object in objects.iter().rev() {
            let Some(Ok(kind)) = object.types.as_ref().map(GroupVersionKind::try_from) else { continue };
            let api = Api::<DynamicObject>::all_with(context.client.clone(), &ApiResource::from_gvk(&kind));
            call(api.patch(&object.name_any(), &apply_params(), &Patch::Apply(object))).await?;
        }
        Ok::<_, KubeError>(true)
    };
    match ensure.await {
        Err(error) if matches!(error.code(), Some(403 | 422)) || !sna_api::names::is_object_name(&name) => {
            Ok(false)
        }
        outcome => outcome,
    }
}

/// The policy and its binding, as owners.
async fn policy(context: &Context) -> Result<Result<[OwnerReference; 2], Obstacle>, KubeError> {
    let policies = Api::<ValidatingAdmissionPolicy>::all(context.client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(context.client.clone());
    let (policy, binding) = match tokio::try_join!(
        call(policies.get(HOST_GROUP_POLICY)),
        call(bindings.get(HOST_GROUP_POLICY))
    ) {
        Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(Err(Obstacle::NoPolicy)),
        found => found?,
    };
    let (metas, denies) = ([policy.meta(), binding.meta()], sna_api::manifests::denies(&binding));
    let is_new = |meta: &&ObjectMeta| {
        let made = meta.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        (sna_api::now().cast_signed() - made).abs() < POLICY_DELAY
    };
    Ok(match (policy.owner_ref(&()), binding.owner_ref(&())) {
        _ if !denies || metas.iter().any(|meta| meta.deletion_timestamp.is_some()) => Err(Obstacle::NoPolicy),
        _ if metas.iter().any(is_new) => Err(Obstacle::NewPolicy),
        (Some(policy), Some(binding)) => Ok([policy, binding]),
        _ => Err(Obstacle::NoPolicy),
    })
}

/// With these owners, Kubernetes itself ends the hosts' rights if either is deleted while no controller runs.
async fn share(
    context: &Context,
    [policy, binding]: &[OwnerReference; 2],
    bundles: &[(String, Bundle)],
) -> Result<(), KubeError> {
    let owned_by = |owner: &OwnerReference| ObjectMeta {
        name: Some(HOST_GROUP.to_owned()),
        labels: Some([(MANAGER_LABEL.to_owned(), PRODUCT.to_owned())].into()),
        owner_references: Some(vec![owner.clone()]),
        ..ObjectMeta::default()
    };
    let name = format!("system:serviceaccounts:{}", hosts_namespace(context.namespace()));
    let group = Subject { kind: "Group".to_owned(), name, ..Subject::default() };
    apply(&context.client, Role { metadata: owned_by(policy), rules: Some(identity::group_rules(bundles)) })
        .await?;
    apply(&context.client, identity::binding(owned_by(binding), vec![group])).await
}
