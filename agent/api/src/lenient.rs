//! Reading objects that others write. A list or a watch fails whole if one object in it does, so a
//! value that our types cannot take must cost no more than itself.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Metadata without `managedFields`, in which whoever may create or patch an object can put a date
/// or a nesting that Kubernetes takes and our parser does not.
#[derive(Deserialize)]
#[serde(remote = "ObjectMeta", rename_all = "camelCase")]
pub struct PlainMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    #[serde(skip)]
    generate_name: Option<String>,
    #[serde(skip)]
    deletion_grace_period_seconds: Option<i64>,
    #[serde(skip)]
    self_link: Option<String>,
    #[serde(skip)]
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
}

/// A field that is `None` if it cannot be read as a `T`.
///
/// It is buffered as text, which serde_json skips over at any depth. Buffering it as a tree, as kube's
/// `DeserializeGuard` does, fails the whole list for a value that is nested over 128 deep.
pub struct Attempt<T>(pub Option<T>);

impl<T: Default> Default for Attempt<T> {
    fn default() -> Self {
        Self(Some(T::default()))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Attempt<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(serde_json::from_str(Box::<RawValue>::deserialize(deserializer)?.get()).ok()))
    }
}
