//! How the controller watches.

use std::fmt::Debug;
use std::time::Duration;

use backon::ExponentialBuilder;
use futures::Stream;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event, ExponentialBackoff};
use kube::{Api, Resource};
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
