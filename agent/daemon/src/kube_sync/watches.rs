//! Watches the host's member and its pool's bundle.

use std::fmt::Debug;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use sna_api::names::bundle_object;
use sna_api::watch::{pauses, with_pauses};
use sna_api::{Bundle, NodeSetMember};
use sna_host::pool_config::{PoolConfig, fetch_secrets};

use super::schedule::interval;
use super::state::KubeSync;
use crate::retry::backoff;

/// As long as a kubelet keeps its watch of one ConfigMap, and uneven so that a fleet renews them evenly.
const WATCH_SECONDS: Range<u32> = 1800..3600;

/// Each state of one object; `None` while it does not exist. It ends if the API server cannot be
/// reached, and other errors only slow it down.
fn follow<K>(client: &Client, name: &str, heartbeat: Duration) -> impl Stream<Item = Option<K>> + use<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config =
        Config::default().fields(&format!("metadata.name={name}")).timeout(fastrand::u32(WATCH_SECONDS));
    states(watcher(Api::<K>::default_namespaced(client.clone()), config), heartbeat)
}

/// Retries are as much slower as a fleet's heartbeat is, since an API server that has just started refuses
/// every list until it has read all members.
fn states<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    heartbeat: Duration,
) -> impl Stream<Item = Option<K>> {
    let mut listed = None;
    let state = move |event| match event {
        Ok(Event::InitApply(object)) => {
            listed = Some(object);
            None
        }
        Ok(Event::InitDone) => Some(listed.take()),
        Ok(Event::Apply(object)) => Some(Some(object)),
        Ok(Event::Delete(_)) => Some(None),
        Ok(Event::Init) => None,
        Err(error) => {
            tracing::debug!(%error, "a watch failed");
            None
        }
    };
    with_pauses(events, pauses(heartbeat / 32, heartbeat / 4))
        .take_while(|event| ready(!event.as_ref().is_err_and(is_unreachable)))
        .map(state)
        .filter_map(ready)
}

fn is_unreachable(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    let (InitialListFailed(cause) | WatchStartFailed(cause)) = error else { return false };
    matches!(cause, kube::Error::HyperError(_) | kube::Error::Service(_))
}

fn foreign_reason(member: Option<&NodeSetMember>) -> Option<String> {
    let lookup = member?.mirror()?.reading();
    lookup.record().filter(|record| record.closed_by_another()).map(|record| record.reason.clone())
}

impl KubeSync {
    fn fleet_pace(&self) -> Duration {
        interval(None, &self.cluster.borrow()).0
    }

    pub async fn follow_member(&self, client: &Client) {
        let mut states =
            std::pin::pin!(follow::<NodeSetMember>(client, self.node.as_str(), self.fleet_pace()));
        while let Some(mut member) = states.next().await {
            member.iter_mut().for_each(|member| member.managed_fields_mut().clear());
            self.cluster.send_modify(|cluster| {
                let (before, now) =
                    (foreign_reason(cluster.member().map(|old| &**old)), foreign_reason(member.as_ref()));
                if let Some(reason) = now.filter(|now| Some(now) != before.as_ref()) {
                    let number = cluster.foreign_drain.as_ref().map_or(0, |(number, _)| *number);
                    cluster.foreign_drain = Some((number + 1, reason));
                }
                (cluster.member, cluster.member_is_watched) = (Some(member.map(Arc::new)), true);
            });
        }
    }

    pub async fn follow_bundle(&self, client: &Client) {
        let mut pools = self.pool.clone();
        loop {
            let pool = pools.borrow_and_update().clone();
            tokio::select! {
                () = self.follow_bundle_of(client, &pool) => return,
                Ok(()) = pools.changed() => {}
            }
        }
    }

    async fn follow_bundle_of(&self, client: &Client, pool: &str) {
        let mut states = std::pin::pin!(follow::<ConfigMap>(client, &bundle_object(pool), self.fleet_pace()));
        let mut pending = None;
        let mut retries = backoff();
        loop {
            let pause = retries.next().unwrap_or_default();
            tokio::select! {
                state = states.next() => {
                    let Some(state) = state else { return };
                    // A deleted bundle changes nothing: the last good one stays.
                    pending = state;
                    retries = backoff();
                }
                () = tokio::time::sleep(pause), if pending.is_some() => {}
            }
            let Some(map) = &pending else {
                self.cluster.send_modify(|cluster| cluster.bundle_seen = true);
                continue;
            };
            let bundle = Bundle::from_config_map(map);
            let refusal = bundle.as_ref().err().map(ToString::to_string);
            let outcome = self.complete(client, pool, bundle.ok()).await;
            if outcome.is_ok() {
                pending = None;
            }
            self.cluster.send_modify(|cluster| {
                cluster.bundle_seen = true;
                cluster.bundle_problem = refusal.or(outcome.as_ref().err().map(|error| format!("{error:#}")));
                if let Ok(Some(pool_config)) = outcome {
                    cluster.pool_config = Some(Arc::new(pool_config));
                    pool.clone_into(&mut cluster.config_pool);
                }
            });
        }
    }

    /// In place of a bundle that cannot be read, the last good one gets the present key and token.
    async fn complete(
        &self,
        client: &Client,
        pool: &str,
        bundle: Option<Bundle>,
    ) -> anyhow::Result<Option<PoolConfig>> {
        let held = Some(self.cluster.borrow())
            .filter(|cluster| cluster.config_pool == pool)
            .and_then(|cluster| cluster.pool_config.clone());
        let Some(bundle) = bundle else {
            let Some(held) = held else { return Ok(None) };
            let secrets = fetch_secrets(client, pool).await?;
            let bundle = Bundle { secrets_fingerprint: secrets.fingerprint(), ..held.bundle.clone() };
            return Ok(Some(PoolConfig { bundle, secrets }));
        };
        let secrets = match held.filter(|held| held.secrets.fingerprint() == bundle.secrets_fingerprint) {
            Some(held) => held.secrets.clone(),
            None => fetch_secrets(client, pool).await?,
        };
        Ok(Some(PoolConfig { bundle, secrets }))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn lists_that_keep_failing_are_tried_ever_more_rarely() {
        let failed = || [Ok(Event::Init), Err(watcher::Error::NoResourceVersion)];
        let listed = [
            Event::Init,
            Event::InitApply(1),
            Event::InitDone,
            Event::Delete(1),
            Event::Init,
            Event::InitDone,
        ];
        let events = futures::stream::iter((0..10).flat_map(|_| failed()).chain(listed.map(Ok)));
        let began = Instant::now();
        assert_eq!(states(events, Duration::from_secs(32)).collect::<Vec<_>>().await, [Some(1), None, None]);
        // 1, 2, 4 and then 8 s, each with up to as much again.
        assert!((63..=126).contains(&began.elapsed().as_secs()));
    }
}
