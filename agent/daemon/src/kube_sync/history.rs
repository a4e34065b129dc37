//! Keeps a copy of the host's history in Kubernetes, where it outlives the disk.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use sna_api::HostHistory;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::history::HistorySpec;
use sna_api::names::PRODUCT;

use super::state::KubeSync;
use crate::retry::retry_pauses;

const SLOWEST_RETRY: Duration = Duration::from_secs(120);

impl KubeSync {
    /// `stored` is what the object is known to hold.
    pub async fn keep_history(&self, client: &Client, stored: &mut Option<HistorySpec>) {
        let (mut wanted, mut retries) = (self.history.clone(), retry_pauses(SLOWEST_RETRY));
        loop {
            let spec = wanted.borrow_and_update().clone().filter(|spec| Some(spec) != stored.as_ref());
            match spec {
                Some(spec) => match self.store_history(client, &spec, stored.is_none()).await {
                    Ok(()) => (*stored, retries) = (Some(spec), retry_pauses(SLOWEST_RETRY)),
                    Err(error) => {
                        if matches!(error.code(), Some(404 | 422)) {
                            tracing::warn!(%error, "the host's history was refused; apply this version's CRDs");
                        }
                        tokio::time::sleep(retries.next().unwrap_or_default()).await;
                    }
                },
                None if wanted.changed().await.is_err() => std::future::pending().await,
                None => {}
            }
        }
    }

    async fn store_history(
        &self,
        client: &Client,
        spec: &HistorySpec,
        may_be_there: bool,
    ) -> Result<(), KubeError> {
        let (api, node) = (Api::<HostHistory>::default_namespaced(client.clone()), self.node.as_str());
        if may_be_there && call_opt(api.get(node)).await?.is_some_and(|found| found.spec == *spec) {
            return Ok(());
        }
        let patch = Patch::Apply(HostHistory::new(node, spec.clone()));
        call(api.patch(node, &PatchParams::apply(PRODUCT).force(), &patch)).await.map(drop)
    }
}
