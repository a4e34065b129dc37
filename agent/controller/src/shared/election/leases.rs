//! The election's Leases. Every write is a compare-and-swap, so a stale read does no harm.

use std::time::Duration;

use futures::StreamExt;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, ResourceExt};
use sna_api::client::{KubeError, call, call_opt};
use sna_api::lease::{Lease, LeaseSpec};
use sna_api::names::{COMPONENT_LABEL, MANAGER_LABEL, PRODUCT};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::observed::{ElectionLeases, LEASE_SECONDS, is_election_lease};
use crate::shared::watching;

/// Leaves time for a second try within a term.
const DEADLINE: Duration = Duration::from_secs(4);
const LABELS: [(&str, &str); 2] = [(MANAGER_LABEL, PRODUCT), (COMPONENT_LABEL, "election")];

fn selector() -> String {
    LABELS.map(|(key, value)| format!("{key}={value}")).join(",")
}

pub struct LeaseClient {
    api: Api<Lease>,
    pub observed: watch::Sender<ElectionLeases>,
}

impl LeaseClient {
    pub fn new(client: &Client) -> Self {
        Self { api: Api::default_namespaced(client.clone()), observed: watch::Sender::default() }
    }

    pub async fn watch(&self) {
        let ours = Config::default().labels(&selector());
        let mut events = watching::events(self.api.clone(), ours).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(lease) | Event::InitApply(lease)) => self.record(&lease),
                Ok(Event::Delete(lease)) => self.record_gone(&lease.name_any()),
                Ok(Event::InitDone) => self.observed.send_modify(|observed| observed.complete = true),
                Ok(Event::Init) => {}
                Err(error) => tracing::warn!(%error, "Cannot watch the leader election's Leases."),
            }
        }
    }

    /// Writes over `version`, or creates the Lease for `None`. Returns false if it had changed.
    pub async fn compare_and_swap(
        &self,
        name: &str,
        version: Option<&str>,
        holder: Option<&str>,
    ) -> Result<bool, KubeError> {
        let mut metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        metadata.labels = Some(LABELS.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
        metadata.resource_version = version.map(str::to_owned);
        let lease = Lease { metadata, spec: LeaseSpec::renewed_now(holder, LEASE_SECONDS) };
        let write = async {
            match version {
                Some(_) => {
                    call_opt(self.api.patch(name, &PatchParams::default(), &Patch::Merge(&lease))).await
                }
                None => call(self.api.create(&PostParams::default(), &lease)).await.map(Some),
            }
        };
        self.record_write(name, write).await
    }

    pub async fn delete(&self, name: &str, version: Option<&str>) -> Result<(), KubeError> {
        let unchanged = Preconditions { uid: None, resource_version: version.map(str::to_owned) };
        let params = DeleteParams::default().preconditions(unchanged);
        let delete = async { call_opt(self.api.delete(name, &params)).await.map(|_| None) };
        self.record_write(name, delete).await.map(drop)
    }

    /// Records what a write shows of the Lease. After a conflict it reads, as the watch may be stuck.
    async fn record_write(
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
        self.observed.send_if_modified(|observed| observed.observe(lease, Instant::now()));
    }

    fn record_gone(&self, name: &str) {
        self.observed.send_if_modified(|observed| observed.observe_deletion(name, Instant::now()));
    }
}

/// An uninstall takes the replicas' rights before they can give up their Leases, and the next install
/// would wait for those to expire. A replica that still runs makes its own again.
pub async fn delete_leases(client: &Client) -> Result<(), KubeError> {
    let leases = LeaseClient::new(client);
    let listed = call(leases.api.list(&ListParams::default().labels(&selector()))).await?;
    for name in listed.iter().map(ResourceExt::name_any).filter(|name| is_election_lease(name)) {
        leases.delete(&name, None).await?;
    }
    Ok(())
}
