//! Adds or drops one of our finalizers, and leaves others' alone.

use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::shared::context::{NamespacedObject, Written, merge};

/// Merges `annotations` in the same write, which fails if the object has changed since it was read.
pub async fn set<K: NamespacedObject>(
    client: &Client,
    object: &K,
    finalizer: &str,
    present: bool,
    annotations: Value,
) -> Written<K> {
    let others = object.finalizers().iter().map(String::as_str).filter(|other| *other != finalizer);
    let finalizers = Vec::from_iter(others.chain(present.then_some(finalizer)));
    let version = object.resource_version();
    let metadata = json!({"resourceVersion": version, "finalizers": finalizers, "annotations": annotations});
    merge(client, &object.name_any(), json!({"metadata": metadata})).await
}
