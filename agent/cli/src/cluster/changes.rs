//! The changes of members that a command has just read or written.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use kube::runtime::watcher::{self, Config, Event};
use kube::{Client, ResourceExt};
use sna_api::NodeSetMember;
use sna_api::watch::{SHORT_PAUSES, with_pauses};

use super::members;
use crate::output::StatusLines;

/// A little longer than the API server is asked to keep a watch.
const WATCH_DEADLINE: Duration = Duration::from_secs(300);

/// Begins with each member's state as it is known, or as it now is if one has no `resourceVersion`.
pub fn of(
    client: &Client,
    known: &[NodeSetMember],
) -> BoxStream<'static, watcher::Result<Event<NodeSetMember>>> {
    let listed = |config| with_pauses(watcher::watcher(members::api(client), config), SHORT_PAUSES);
    if let [one] = known {
        return listed(Config::default().fields(&format!("metadata.name={}", one.name_any()))).boxed();
    }
    let Some(oldest) = known.iter().map(version).min().flatten() else {
        return listed(Config::default()).boxed();
    };
    // A list has the whole fleet, so it is left until this watch ends.
    let (api, versions) =
        (members::api(client), known.iter().map(|it| (it.name_any(), version(it))).collect());
    let watch = stream::once(async move { api.watch(&WatchParams::default(), &oldest.to_string()).await });
    let later = newer_than(versions, watch.try_flatten()).take_until(tokio::time::sleep(WATCH_DEADLINE));
    stream::iter(known.to_vec())
        .map(Event::Apply)
        .chain(later)
        .map(Ok)
        .chain(listed(Config::default()))
        .boxed()
}

/// Says when a watch fails, and when it works again.
pub fn show_contact(lines: &mut StatusLines, event: &watcher::Result<Event<NodeSetMember>>) {
    const SUBJECT: &str = "Kubernetes";
    match event {
        // The API server only asks for a new list.
        Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
        Err(error) => lines.show(SUBJECT, &format!("{} (trying again)", sna_api::client::root_cause(error))),
        Ok(Event::Init) => {}
        Ok(_) if lines.has_shown(SUBJECT) => lines.show(SUBJECT, "connected again"),
        Ok(_) => {}
    }
}

fn version(member: &NodeSetMember) -> Option<u64> {
    member.metadata.resource_version.as_ref()?.parse().ok()
}

/// Ends at the first error, such as that the version is too old to watch from.
fn newer_than(
    versions: BTreeMap<String, Option<u64>>,
    events: impl Stream<Item = kube::Result<WatchEvent<NodeSetMember>>>,
) -> impl Stream<Item = Event<NodeSetMember>> {
    let is_news = move |member: &NodeSetMember| {
        versions.get(&member.name_any()).is_some_and(|known| version(member) > *known)
    };
    events.take_while(|event| ready(!matches!(event, Err(_) | Ok(WatchEvent::Error(_))))).filter_map(
        move |event| {
            ready(match event {
                Ok(WatchEvent::Added(member) | WatchEvent::Modified(member)) if is_news(&member) => {
                    Some(Event::Apply(member))
                }
                Ok(WatchEvent::Deleted(member)) if is_news(&member) => Some(Event::Delete(member)),
                _ => None,
            })
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_what_is_newer_than_a_known_member_is_shown() {
        let member = |name, version: u64| {
            let mut member = NodeSetMember::new(name, Default::default());
            member.metadata.resource_version = Some(version.to_string());
            member
        };
        let events = [
            WatchEvent::Modified(member("a", 9)),
            WatchEvent::Deleted(member("b", 9)),
            WatchEvent::Modified(member("b", 10)),
            WatchEvent::Modified(member("other", 11)),
            WatchEvent::Deleted(member("b", 12)),
            WatchEvent::Error(Box::default()),
            WatchEvent::Modified(member("a", 13)),
        ];
        let versions = BTreeMap::from([("a".to_owned(), Some(8)), ("b".to_owned(), Some(10))]);
        let shown: Vec<_> = newer_than(versions, stream::iter(events.map(Ok))).collect().await;
        let [Event::Apply(changed), Event::Delete(deleted)] = &shown[..] else { panic!("{shown:?}") };
        assert_eq!([changed, deleted].map(version), [Some(9), Some(12)]);
    }
}
