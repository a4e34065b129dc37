//! Adds or drops one of our finalizers, and leaves others' alone.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sna_api::client::call_opt;

use crate::shared::context::{NamespacedObject, Written};

/// Merges `annotations` in the same write, which fails if the object has changed since it was read.
pub async fn set<K: NamespacedObject>(
    client: &Client,
    object: &K,
    finalizer: &str,
    present: bool,
    annotations: Value,
) -> Written<K> {
    let others = object.finalizers().iter().map(String::as_str).filter(|other| *other != finalizer);
    let (finalizers, version) =
        (Vec::from_iter(others.chain(present.then_some(finalizer))), object.resource_version());
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers, "annotations": annotations}});
    let api = Api::default_namespaced(client.clone());
    call_opt(api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await
}
