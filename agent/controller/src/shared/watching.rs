//! How the controller watches.

use std::fmt::Debug;
use std::time::Duration;

use backon::ExponentialBuilder;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event, ExponentialBackoff};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

/// kube's own waits for up to a minute, which suits a fleet. One controller need not act that long on
/// what it knew before an outage.
pub fn backoff() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(800));
    pauses.with_max_delay(Duration::from_secs(3)).with_jitter().without_max_times().into()
}

/// Without managedFields, which would be most of each object's memory.
pub fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let trim = |object: &mut K| object.meta_mut().managed_fields = None;
    watcher::watcher(api, config.page_size(100)).backoff(backoff()).modify(trim)
}

/// Metadata only, so that no unrelated Secret is ever read.
pub fn changes(client: &Client, resource: &ApiResource) -> BoxStream<'static, ()> {
    let api = Api::<PartialObjectMeta<DynamicObject>>::default_namespaced_with(client.clone(), resource);
    as_changes(events(api, Config::default()))
}

/// Of the one object that has this name.
pub fn changes_of<K>(api: Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    as_changes(events(api, Config::default().fields(&format!("metadata.name={name}"))))
}

fn as_changes<K: Send + 'static>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
) -> BoxStream<'static, ()> {
    // `Init` also comes before each list that fails, as that of a kind which is not installed does.
    let is_change = |event: &Event<K>| !matches!(event, Event::Init);
    events.filter_map(move |event| std::future::ready(event.ok().filter(is_change).map(drop))).boxed()
}
