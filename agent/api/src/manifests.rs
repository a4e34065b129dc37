//! What `slurm-node-agent crds` prints.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::{Condition, conditions::is_crd_established};
use kube::{Api, Client, CustomResourceExt};
use tokio::time::{Instant, sleep};

use crate::client::call;
use crate::history::HistoryDefinition;
use crate::request::RequestDefinition;
use crate::{HostMaintenance, HostPool, NodeSetMember, Partition};

pub const NOT_INSTALLED: &str =
    "the CRDs are not installed: run `slurm-node-agent crds | kubectl apply --server-side -f -`";
const POLICY: &str = include_str!("policy.yaml");
/// Under another field manager, a later `helm install` would find its CRDs in conflict.
const HELM: &str = "helm";
const ESTABLISH_DEADLINE: Duration = Duration::from_secs(60);

type Error = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn crds() -> serde_json::Result<Vec<serde_json::Value>> {
    let adjust = |crd| {
        let mut crd = serde_json::to_value(crd)?;
        let kind = crd.pointer("/spec/names/kind").cloned().unwrap_or_default();
        let (is_member, is_history) = (kind == "NodeSetMember", kind == "HostHistory");
        // The title would otherwise be the Rust type's name.
        if let Some(title) = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/title") {
            *title = kind;
        }
        let status = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties");
        let parts =
            status.filter(|_| is_member).and_then(|parts| parts.as_object_mut()).into_iter().flatten();
        parts.filter(|(name, _)| *name != "slurm").for_each(|(name, part)| bound(name, part));
        let spec = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec");
        spec.filter(|_| is_history).into_iter().for_each(|spec| bound("spec", spec));
        if let Some(schema) = crd.pointer_mut("/spec/versions/0/schema") {
            use_kubernetes_formats(schema);
        }
        Ok(crd)
    };
    let crds = [
        HostPool::crd(),
        NodeSetMember::crd(),
        RequestDefinition::crd(),
        Partition::crd(),
        HistoryDefinition::crd(),
        HostMaintenance::crd(),
    ];
    crds.into_iter().map(adjust).collect()
}

/// The CRDs and the admission policies, as one YAML stream.
pub fn render() -> Result<String, Error> {
    let mut stream = String::new();
    for crd in crds()? {
        stream.push_str("---\n");
        stream.push_str(&serde_saphyr::to_string(&crd)?);
    }
    Ok(stream + "---\n" + POLICY)
}

/// Whether the binding refuses what its policy forbids, and does not only warn of it.
pub fn denies(binding: &ValidatingAdmissionPolicyBinding) -> bool {
    let actions = binding.spec.iter().flat_map(|spec| &spec.validation_actions);
    actions.flatten().any(|action| action == "Deny")
}

/// Installs or upgrades the CRDs, which Helm does not do, and waits until they are served. Returns whether
/// any has changed.
pub async fn apply_crds(client: &Client) -> Result<bool, Error> {
    let (api, mut has_changed) = (Api::<CustomResourceDefinition>::all(client.clone()), false);
    for crd in crds()? {
        let name =
            &crd.pointer("/metadata/name").and_then(|name| name.as_str()).unwrap_or_default().to_owned();
        let old = crate::client::call_opt(api.get_metadata(name)).await?;
        let mut live = call(api.patch(name, &PatchParams::apply(HELM).force(), &Patch::Apply(crd))).await?;
        has_changed |= old.is_none_or(|old| old.metadata.generation != live.metadata.generation);
        let deadline = Instant::now() + ESTABLISH_DEADLINE;
        while !is_crd_established().matches_object(Some(&live)) {
            if Instant::now() > deadline {
                let message = format!("the CRD {name} is not established: see `kubectl describe crd {name}`");
                return Err(message.into());
            }
            sleep(Duration::from_millis(100)).await;
            live = call(api.get(name)).await?;
        }
    }
    Ok(has_changed)
}

/// Limits whatever has no limit of its own in a part that hosts write. Each limit is
/// well above what any agent writes.
fn bound(name: &str, schema: &mut serde_json::Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    let is_free = !fields.contains_key("enum") && !fields.contains_key("format");
    let limit = match fields.get("type").and_then(|kind| kind.as_str()) {
        Some("string") if is_free && name == "message" => Some(("maxLength", 1024)),
        Some("string") if is_free && name == "reason" => Some(("maxLength", 512)),
        Some("string") if is_free => Some(("maxLength", 256)),
        Some("array") => Some(("maxItems", 64)),
        Some("object") if fields.contains_key("additionalProperties") => {
            let rule = serde_json::json!({
                "rule": "self.all(key, size(key) <= 256)",
                "message": "a key is at most 256 characters",
            });
            fields.insert("x-kubernetes-validations".to_owned(), vec![rule].into());
            Some(("maxProperties", 64))
        }
        _ => None,
    };
    if let Some((keyword, limit)) = limit {
        fields.entry(keyword).or_insert(limit.into());
    }
    if let Some(items) = fields.get_mut("items") {
        bound(name, items);
    }
    let properties = fields.get_mut("properties").and_then(|properties| properties.as_object_mut());
    properties.into_iter().flatten().for_each(|(name, field)| bound(name, field));
}

/// Kubernetes warns about the unsigned formats that schemars emits, and does not bound them. One
/// value out of range would make a whole list unreadable, so each gets an explicit maximum.
fn use_kubernetes_formats(schema: &mut serde_json::Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    let maximum = match fields.get("format").and_then(|format| format.as_str()) {
        Some("uint32") => Some(u64::from(u32::MAX)),
        Some("uint64") => Some(1 << 53),
        _ => None,
    };
    if let Some(maximum) = maximum {
        fields.insert("format".to_owned(), "int64".into());
        fields.entry("maximum").or_insert(maximum.into());
    }
    // Kubernetes takes dates that our parser does not.
    if fields.get("format").is_some_and(|format| format == "date-time") {
        fields.insert("pattern".to_owned(), r"^2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ$".into());
    }
    fields.values_mut().for_each(use_kubernetes_formats);
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            for inner in [field, &field["items"], &field["additionalProperties"]] {
                undescribed(&path, inner, found);
            }
        }
    }

    #[test]
    fn kubectl_explain_describes_every_field() {
        let documents: Vec<Value> = serde_saphyr::from_str_multiple(&render().unwrap()).unwrap();
        assert_eq!(documents.len(), 10);
        let mut found = Vec::new();
        for crd in &documents[..6] {
            let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            undescribed(crd["spec"]["names"]["kind"].as_str().unwrap(), schema, &mut found);
        }
        assert_eq!(found, Vec::<String>::new());
    }
}
