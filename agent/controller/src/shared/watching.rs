//! How the controller watches.

use std::collections::HashSet;
use std::fmt::Debug;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Config, Event, ExponentialBackoff};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use sna_api::watch::{SHORT_PAUSES, with_pauses};

/// kube's own waits for up to a minute, which suits a fleet. One controller need not act that long on
/// what it knew before an outage.
pub fn backoff() -> ExponentialBackoff {
    SHORT_PAUSES.into()
}

/// Without managedFields, which would be most of each object's memory.
pub fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let trim = |object: &mut K| object.meta_mut().managed_fields = None;
    whole_events(api, config).modify(trim)
}

pub fn whole_events<K>(api: Api<K>, config: Config) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    with_pauses(watcher::watcher(api, config.page_size(100)), SHORT_PAUSES)
}

/// Fills a store that has an object for each host. kube's own reflector keeps the old list until the new one is
/// whole, which would double the controller's memory after every outage.
pub fn reflect_in_place<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    mut writer: Writer<K>,
) -> impl Stream<Item = watcher::Result<Event<K>>>
where
    K: Resource<DynamicType = ()> + Clone,
{
    let (store, mut is_filled, mut listed) = (writer.as_reader(), false, HashSet::new());
    events.inspect_ok(move |event| match event {
        Event::Init if is_filled => listed.clear(),
        Event::InitApply(object) if is_filled => {
            listed.insert(object.name_any());
            writer.apply_watcher_event(&Event::Apply(object.clone()));
        }
        Event::InitDone if is_filled => {
            let listed = std::mem::take(&mut listed);
            for gone in store.state().iter().filter(|object| !listed.contains(&object.name_any())) {
                writer.apply_watcher_event(&Event::Delete(K::clone(gone)));
            }
        }
        _ => {
            is_filled |= matches!(event, Event::InitDone);
            writer.apply_watcher_event(event);
        }
    })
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

#[cfg(test)]
mod tests {
    use kube::runtime::reflector;
    use sna_api::NodeSetMember;

    use super::*;

    #[tokio::test]
    async fn a_new_list_replaces_objects_as_it_comes_and_drops_the_others_at_its_end() {
        let listed = |name, version: &str| {
            let mut member = NodeSetMember::new(name, Default::default());
            member.metadata.resource_version = Some(version.to_owned());
            Event::InitApply(member)
        };
        let steps = [
            (Event::Init, ""),
            (listed("a", "1"), ""),
            (listed("b", "1"), ""),
            (Event::InitDone, "a1 b1"),
            (Event::Init, "a1 b1"),
            (listed("a", "2"), "a2 b1"),
            (Event::Init, "a2 b1"),
            (listed("b", "3"), "a2 b3"),
            (listed("c", "3"), "a2 b3 c3"),
            (Event::InitDone, "b3 c3"),
        ];
        let ((store, writer), events) =
            (reflector::store(), steps.iter().map(|(event, _)| Ok(event.clone())));
        let mut events = reflect_in_place(futures::stream::iter(events), writer);
        for (_, expected) in &steps {
            events.next().await;
            let mut held: Vec<_> =
                store.state().iter().map(|it| it.name_any() + &it.resource_version().unwrap()).collect();
            held.sort();
            assert_eq!(held.join(" "), *expected);
        }
    }
}
