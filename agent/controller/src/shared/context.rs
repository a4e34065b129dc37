//! The client, caches and channels that every reconciler gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::Stream;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sna_api::bundle::RestRoute;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::events::{self, Event};
use sna_api::{Bundle, HostHistory, HostPool, NodeSetMember};
use sna_plan::fleet::JobsEnd;
use sna_slurm::Rest;
use tokio::sync::{Notify, broadcast, watch};

use crate::shared::election::{Leadership, Replica};
use crate::shared::heartbeats::Heartbeats;
use crate::shared::metrics::ControllerMetrics;
use crate::shared::node_samples::NodeSamples;

/// How many members one task writes to at a time.
pub const PARALLEL_WRITES: usize = 16;
/// For more members than this, one read of all nodes is the cheaper way.
const MAX_UNCONFIRMED: usize = 1024;

pub trait NamespacedObject:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K> NamespacedObject for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

pub type Written<K> = Result<Option<K>, KubeError>;

pub struct Context {
    pub client: Client,
    /// The controller runs in a pod of the cluster that it serves.
    pub in_cluster: bool,
    pub members: Store<NodeSetMember>,
    /// Without their texts.
    pub histories: Store<HostHistory>,
    pub replica: Replica,
    /// Changes when this replica gains or loses anything, and when a pool changes its cluster.
    pub leadership: watch::Sender<Leadership>,
    /// By pool name, whoever leads the pool.
    pub pools: watch::Sender<BTreeMap<String, Arc<PoolConnection>>>,
    /// By Slurm cluster, for the pools that this replica leads.
    pub polls: watch::Sender<BTreeMap<ClusterKey, PollResult>>,
    /// By member that waits for its turn. It changes with every job, so it is kept out of their status.
    pub jobs_end: watch::Sender<BTreeMap<String, JobsEnd>>,
    pub heartbeats: Heartbeats,
    pub node_samples: NodeSamples,
    /// Asks the mirror to read Slurm now.
    pub mirror_stale: watch::Sender<()>,
    /// The members that have made the mirror stale. It reads some of them ahead of the rest.
    pub unconfirmed: broadcast::Sender<String>,
    /// Asks for another look at the budget and at standby.
    pub fleet_stale: Notify,
    /// Asks for another look at the hosts' rights.
    pub accounts_stale: Notify,
    /// `None` until it has been read.
    pub host_group: watch::Sender<Option<HostGroup>>,
    /// The HostPools as last reconciled; `None` until they have been read.
    pub host_pools: watch::Sender<Option<Vec<HostPool>>>,
    pub metrics: ControllerMetrics,
}

/// How far the hosts can share one Role.
#[derive(Clone, Default, PartialEq)]
pub struct HostGroup {
    /// Slinky's namespace, and the same as an owner.
    pub namespace: String,
    pub owner: Option<OwnerReference>,
    /// The hosts' namespace is there for their accounts.
    pub has_namespace: bool,
    /// The pools that the shared Role is good for. Empty while there is no such Role.
    pub pools: BTreeSet<String>,
}

/// A pool's published bundle, and the way to its Slurm cluster.
pub struct PoolConnection {
    pub bundle: Bundle,
    pub rest: Result<Rest, String>,
}

/// Pools of one Controller that use one route share a bulk read.
pub type ClusterKey = (String, String);

impl PoolConnection {
    pub fn cluster(&self) -> ClusterKey {
        cluster_key(&self.bundle)
    }
}

fn cluster_key(bundle: &Bundle) -> ClusterKey {
    (bundle.controller.clone(), format!("{:?}", bundle.rest))
}

/// The outcome of the last bulk read.
pub type PollResult = Result<ClusterSummary, String>;

#[derive(Clone, PartialEq)]
pub struct ClusterSummary {
    pub release: String,
    pub nodes: usize,
    /// How many nodes have each Topology, the empty one too.
    pub topologies: BTreeMap<String, usize>,
}

pub fn apply_params() -> PatchParams {
    PatchParams::apply("slurm-node-agent-controller").force()
}

/// Sends a JSON merge patch to the object of that name.
pub async fn merge<K: NamespacedObject>(client: &Client, name: &str, patch: Value) -> Written<K> {
    let api = Api::default_namespaced(client.clone());
    call_opt(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// Writes a whole object by server-side apply.
pub async fn apply<K: NamespacedObject + Serialize>(client: &Client, object: K) -> Result<(), KubeError> {
    let api = Api::<K>::default_namespaced(client.clone());
    call(api.patch(&object.name_any(), &apply_params(), &Patch::Apply(&object))).await.map(drop)
}

/// An object that is gone already is no error.
pub async fn delete<K: NamespacedObject>(client: &Client, name: &str) -> Result<(), KubeError> {
    call_opt(Api::<K>::default_namespaced(client.clone()).delete(name, &Default::default())).await.map(drop)
}

/// An error as kube's runtime wants it.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct ReconcileError(#[from] anyhow::Error);

impl Context {
    pub fn new(
        client: Client,
        in_cluster: bool,
        members: Store<NodeSetMember>,
        histories: Store<HostHistory>,
    ) -> anyhow::Result<Self> {
        let leadership = watch::Sender::default();
        Ok(Self {
            replica: Replica::new(client.default_namespace())?,
            heartbeats: Heartbeats::new(&client, leadership.subscribe()),
            node_samples: NodeSamples::default(),
            leadership,
            client,
            in_cluster,
            members,
            histories,
            pools: watch::Sender::default(),
            polls: watch::Sender::default(),
            jobs_end: watch::Sender::default(),
            mirror_stale: watch::Sender::default(),
            unconfirmed: broadcast::Sender::new(MAX_UNCONFIRMED),
            fleet_stale: Notify::new(),
            accounts_stale: Notify::new(),
            host_group: watch::Sender::default(),
            host_pools: watch::Sender::default(),
            metrics: ControllerMetrics::new()?,
        })
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn api<K: NamespacedObject>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    /// Like the patches below, this returns `None` if there is no such object.
    pub async fn get<K: NamespacedObject>(&self, name: &str) -> Result<Option<K>, KubeError> {
        call_opt(self.api().get(name)).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch<K: NamespacedObject>(&self, object: &K, patch: Value) -> Written<K> {
        merge(&self.client, &object.name_any(), patch).await
    }

    pub async fn patch_status<K: NamespacedObject>(&self, object: &K, patch: Value) -> Written<K> {
        call_opt(self.api().patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)))
            .await
    }

    /// A server-side apply, to which this adds the apiVersion and the kind.
    pub async fn apply_status<K: NamespacedObject>(
        &self,
        object: &K,
        params: &PatchParams,
        mut fields: Value,
    ) -> Written<K> {
        let kind = [("apiVersion", K::api_version(&())), ("kind", K::kind(&()))];
        if let Some(fields) = fields.as_object_mut() {
            fields.extend(kind.map(|(key, value)| (key.to_owned(), value.into())));
        }
        call_opt(self.api().patch_status(&object.name_any(), params, &Patch::Apply(fields))).await
    }

    /// Creates a member without managedFields, which would double the API server's work for every write to it.
    /// The server keeps none for an object that has none, until someone uses server-side apply on it.
    pub async fn create_member(&self, member: &NodeSetMember) -> Result<NodeSetMember, KubeError> {
        let created = call(self.api().create(&PostParams::default(), member)).await?;
        // Whoever has written to it since keeps their fields.
        let metadata = json!({"resourceVersion": created.resource_version(), "managedFields": [{}]});
        let cleared = self.patch(&created, json!({"metadata": metadata})).await;
        Ok(cleared.ok().flatten().unwrap_or(created))
    }

    pub fn pool(&self, name: &str) -> Option<Arc<PoolConnection>> {
        self.pools.borrow().get(name).cloned()
    }

    /// Waits until it has been read.
    pub async fn host_group(&self) -> HostGroup {
        let mut group = self.host_group.subscribe();
        group.wait_for(Option::is_some).await.ok().and_then(|group| group.clone()).unwrap_or_default()
    }

    pub fn connect_to_slurm(&self, route: &RestRoute, token: &str) -> Result<Rest, String> {
        let connect = if self.in_cluster { Rest::in_cluster } else { Rest::new };
        connect(route, &self.client, token).map_err(|error| error.to_string())
    }

    pub fn rest(&self, pool: &str) -> Option<Rest> {
        self.pool(pool)?.rest.clone().ok()
    }

    /// `None` unless the last read of the bundle's Slurm cluster succeeded.
    pub fn summary(&self, bundle: &Bundle) -> Option<ClusterSummary> {
        self.polls.borrow().get(&cluster_key(bundle))?.clone().ok()
    }

    /// From the cache.
    pub fn member(&self, name: &str) -> Option<Arc<NodeSetMember>> {
        self.members.get(&ObjectRef::new(name).within(self.namespace()))
    }

    /// True only for this instant: writes belong inside [`Leadership::run`].
    /// A pool that is in no cluster, or unknown, is led by the namespace's leader.
    pub fn leads_pool(&self, pool: &str) -> bool {
        self.leadership.borrow().term_of_pool(pool).is_some()
    }

    /// What is led now. Take it before reading what a write will rest on.
    pub fn led(&self) -> Leadership {
        self.leadership.borrow().clone()
    }

    pub fn leadership_changes(&self) -> impl Stream<Item = ()> + use<> {
        futures::stream::unfold(self.leadership.subscribe(), |mut changes| async move {
            changes.changed().await.ok().map(|()| ((), changes))
        })
    }

    pub async fn publish_event(&self, member: &NodeSetMember, event: Event) {
        events::log(&event, &member.name_any());
        self.publish_event_on(member.object_ref(&()), event).await;
    }

    pub async fn publish_event_on(&self, object: ObjectReference, event: Event) {
        events::publish(event, &self.client, "controller", object).await;
    }

    /// The uid of the members' CRD, or `None` while it or the namespace is going away. Members
    /// are then deleted without anyone having asked for a host to leave.
    pub async fn member_crd_uid(&self) -> Result<Option<String>, KubeError> {
        self.crd_uid(NodeSetMember::crd_name()).await
    }

    /// [`Self::member_crd_uid`] for any CRD.
    pub async fn crd_uid(&self, crd: &str) -> Result<Option<String>, KubeError> {
        let crds: Api<CustomResourceDefinition> = Api::all(self.client.clone());
        let namespaces: Api<Namespace> = Api::all(self.client.clone());
        let (crd, namespace) = tokio::try_join!(
            call_opt(crds.get_metadata(crd)),
            call_opt(namespaces.get_metadata(self.namespace())),
        )?;
        let is_live = |meta: &ObjectMeta| meta.deletion_timestamp.is_none();
        let namespace_is_live = namespace.is_some_and(|namespace| is_live(&namespace.metadata));
        Ok(crd.filter(|crd| namespace_is_live && is_live(&crd.metadata)).and_then(|crd| crd.uid()))
    }
}
