//! The election's Leases. Every write is a compare-and-swap, so a stale sighting does no harm.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::lease::{Holding, Lease};
use sna_api::names::{COMPONENT_LABEL, MANAGER_LABEL, PRODUCT};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Scope;
use super::sightings::Sightings;

pub const NAMESPACE_LEASE: &str = "sna-leader";
/// The name of the Slinky Controller follows.
pub const CLUSTER_LEASE_PREFIX: &str = "sna-leader-";
pub const REPLICA_PREFIX: &str = "sna-replica-";
pub const LEASE_SECONDS: u64 = 12;
/// Leaves time for a second try within a term.
const DEADLINE: Duration = Duration::from_secs(4);
const MAX_NAME_BYTES: usize = 253;

pub fn name_of(scope: &Scope) -> String {
    match scope {
        Scope::Namespace => NAMESPACE_LEASE.to_owned(),
        Scope::Cluster(name) if CLUSTER_LEASE_PREFIX.len() + name.len() > MAX_NAME_BYTES => {
            format!("{CLUSTER_LEASE_PREFIX}{}", sna_api::seal::fingerprint(&[name.as_bytes()]))
        }
        Scope::Cluster(name) => format!("{CLUSTER_LEASE_PREFIX}{name}"),
    }
}

pub fn is_elections(name: &str) -> bool {
    name == NAMESPACE_LEASE || name.starts_with(CLUSTER_LEASE_PREFIX) || name.starts_with(REPLICA_PREFIX)
}

/// Takes in `sna-controller`, which has no component.
fn selector() -> String {
    format!("{MANAGER_LABEL}={PRODUCT},{COMPONENT_LABEL}!=host")
}

pub struct Leases {
    api: Api<Lease>,
    pub seen: watch::Sender<Sightings>,
}

impl Leases {
    pub fn new(client: &Client) -> Self {
        Self { api: Api::default_namespaced(client.clone()), seen: watch::Sender::default() }
    }

    pub async fn watch(&self) {
        let ours = watcher::Config::default().labels(&selector());
        let mut events = crate::watching::events(self.api.clone(), ours).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(lease) | watcher::Event::InitApply(lease)) => self.record(&lease),
                Ok(watcher::Event::Delete(lease)) => self.record_gone(&lease.name_any()),
                Ok(watcher::Event::InitDone) => self.seen.send_modify(|seen| seen.complete = true),
                Ok(watcher::Event::Init) => {}
                Err(error) => tracing::warn!(%error, "the election's Leases cannot be watched"),
            }
        }
    }

    /// Writes over `version`, or creates the Lease for `None`. Returns false if it had changed.
    pub async fn swap(
        &self,
        name: &str,
        version: Option<&str>,
        holder: Option<&str>,
    ) -> Result<bool, KubeError> {
        let spec = Holding {
            holder_identity: holder.map(str::to_owned),
            lease_duration_seconds: LEASE_SECONDS.try_into().ok(),
            renew_time: Some(format!("{:.6}", Timestamp::now())),
        };
        let labels = [(MANAGER_LABEL, PRODUCT), (COMPONENT_LABEL, "election")];
        let mut lease =
            Lease { metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }, spec };
        lease.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let write = async {
            let Some(version) = version else {
                return call(self.api.create(&PostParams::default(), &lease)).await.map(Some);
            };
            let metadata = json!({"resourceVersion": version, "labels": lease.labels()});
            let patch = Patch::Merge(json!({"metadata": metadata, "spec": lease.spec}));
            call_opt(self.api.patch(name, &PatchParams::default(), &patch)).await
        };
        self.settle(name, write).await
    }

    pub async fn delete(&self, name: &str, version: Option<String>) -> Result<(), KubeError> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: None, resource_version: version });
        self.settle(name, async { call_opt(self.api.delete(name, &params)).await.map(|_| None) })
            .await
            .map(drop)
    }

    /// Records what a write shows of the Lease. After a conflict it reads, as the watch may be stuck.
    async fn settle(
        &self,
        name: &str,
        write: impl Future<Output = Result<Option<Lease>, KubeError>>,
    ) -> Result<bool, KubeError> {
        let outcome = async {
            match write.await {
                Err(error) if error.code() == Some(409) => Ok((call_opt(self.api.get(name)).await?, false)),
                written => written.map(|lease| (lease, true)),
            }
        };
        let too_slow = |_| KubeError::Unreachable(format!("no answer within {} s", DEADLINE.as_secs()));
        let (lease, written) = timeout(DEADLINE, outcome).await.map_err(too_slow)??;
        match &lease {
            Some(lease) => self.record(lease),
            None => self.record_gone(name),
        }
        Ok(written && lease.is_some())
    }

    fn record(&self, lease: &Lease) {
        let (holder, seconds) = (lease.spec.holder_identity.clone(), lease.spec.lease_duration_seconds);
        self.seen.send_if_modified(|seen| {
            seen.saw(
                &lease.name_any(),
                lease.resource_version(),
                holder,
                seconds.unwrap_or(0).try_into().unwrap_or(0),
                Instant::now(),
            )
        });
    }

    fn record_gone(&self, name: &str) {
        self.seen.send_if_modified(|seen| seen.saw_gone(name, Instant::now()));
    }
}

/// An uninstall takes the replicas' rights before they can give up their Leases, and the next install
/// would wait for those to expire. A replica that still runs makes its own again.
pub async fn delete_leases(client: &Client) -> Result<(), KubeError> {
    let leases = Leases::new(client);
    let listed = call(leases.api.list(&ListParams::default().labels(&selector()))).await?;
    for name in listed.iter().map(ResourceExt::name_any).filter(|name| is_elections(name)) {
        leases.delete(&name, None).await?;
    }
    Ok(())
}
