//! The Kubernetes Nodes of hosts under a DaemonSet: Slinky's annotation on them, and our labels.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call_opt};
use sna_api::topology::{SLINKY_ANNOTATION, TIER_LABEL_PREFIX};
use tokio::task::JoinSet;

use crate::shared::context::Context;
use crate::shared::watching;

const PAUSE_WHEN_DENIED: Duration = Duration::from_secs(120);

type LabelMap = BTreeMap<String, String>;

/// Watched only from the first such host on, since other clusters need not let us see their Nodes.
#[derive(Default)]
pub struct NodeCache {
    known: Option<Store<PartialObjectMeta<Node>>>,
    tasks: JoinSet<()>,
    denied_at: Cell<Option<Instant>>,
}

/// The merge patch that makes the tier labels `wanted`.
pub fn label_changes(present: &LabelMap, wanted: &LabelMap) -> BTreeMap<String, Option<String>> {
    let keys = present.keys().filter(|key| key.starts_with(TIER_LABEL_PREFIX)).chain(wanted.keys());
    let changed = keys.filter(|key| present.get(*key) != wanted.get(*key));
    changed.map(|key| (key.clone(), wanted.get(key).cloned())).collect()
}

impl NodeCache {
    /// `None` until the member's Node has been read.
    pub fn annotation(&mut self, context: &Context, member: &NodeSetMember) -> Option<Option<String>> {
        let Some(name) = member.kubernetes_node() else { return Some(None) };
        let known = self.known.get_or_insert_with(|| {
            let (known, writer) = reflector::store();
            let trim = |node: &mut PartialObjectMeta<Node>| {
                node.labels_mut().retain(|key, _| key.starts_with(TIER_LABEL_PREFIX));
                node.annotations_mut().retain(|key, _| key == SLINKY_ANNOTATION);
            };
            let events = watching::events(Api::all(context.client.clone()), watcher::Config::default());
            self.tasks.spawn(events.modify(trim).reflect(writer).for_each(|_| async {}));
            known
        });
        known.wait_until_ready().now_or_never()?.ok()?;
        let node = known.get(&ObjectRef::new(name));
        let annotation = node.and_then(|node| node.annotations().get(SLINKY_ANNOTATION).cloned());
        Some(annotation.filter(|annotation| !annotation.is_empty()))
    }

    pub fn labels_denied(&self) -> bool {
        self.denied_at.get().is_some_and(|at| at.elapsed() < PAUSE_WHEN_DENIED)
    }

    pub async fn label(
        &self,
        context: &Context,
        member: &NodeSetMember,
        wanted: &LabelMap,
    ) -> Result<(), KubeError> {
        let node = member.kubernetes_node().and_then(|name| self.known.as_ref()?.get(&ObjectRef::new(name)));
        let Some(node) = node else { return Ok(()) };
        let changes = label_changes(node.labels(), wanted);
        if !changes.is_empty() && !self.labels_denied() {
            let patch = Patch::Merge(json!({"metadata": {"labels": changes}}));
            let api = Api::<Node>::all(context.client.clone());
            match call_opt(api.patch_metadata(&node.name_any(), &PatchParams::default(), &patch)).await {
                Err(error) if error.code() == Some(403) => self.denied_at.set(Some(Instant::now())),
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}
