//! The NodeSets with no pods, for which Slinky's operator writes our partitions into slurm.conf.
//!
//! The operator may write slurm.conf after any one of our writes, so each write leaves it valid. The NodeSets
//! have no owner: nothing but the deletion of a Partition removes its partition.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Patch};
use serde_json::{Value, json};
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{COMPONENT_LABEL, MANAGER_LABEL, PRODUCT};
use sna_plan::partition::{NODE_SET_PROBE, NodeSetDefinition, PartitionTable, TableEntry};

use crate::shared::context::{Context, apply_params};
use crate::shared::partitions::{NODE_SET_FINALIZER, node_set_api, own_node_sets, release_node_set};
use crate::shared::slinky;

/// The partition's name and its entry in the ledger.
const ENTRY_ANNOTATION: &str = "slurm-node-agent.io/partition";
/// Slinky makes a label of the object's name, and a label holds 63 characters.
const MAX_READABLE_CHARS: usize = 40;

/// Ours for one Controller, as they were read.
pub struct OwnNodeSets {
    controller: String,
    stored: Vec<DynamicObject>,
}

pub fn controller_of(set: &DynamicObject) -> &str {
    set.data.pointer("/spec/controllerRef/name").and_then(Value::as_str).unwrap_or_default()
}

/// Whether `whole` has every field of `part`, with the same value.
fn has_fields(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => {
            fields.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| has_fields(whole, part)))
        }
        Value::Array(items) => {
            whole.as_array().is_some_and(|whole| items.iter().all(|item| whole.contains(item)))
        }
        _ => whole == part,
    }
}

impl OwnNodeSets {
    pub async fn read(context: &Context, controller: &str) -> Result<Self, KubeError> {
        let mut stored = own_node_sets(&context.client).await?;
        stored.retain(|set| controller_of(set) == controller);
        Ok(Self { controller: controller.to_owned(), stored })
    }

    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    /// The copies of the ledger's entries.
    pub fn entries(&self) -> Result<Vec<(String, TableEntry)>, String> {
        let entry = |set: &DynamicObject| {
            let entry = serde_json::from_str(set.annotations().get(ENTRY_ANNOTATION)?);
            Some(entry.map_err(|error| {
                format!(
                    "The annotation {ENTRY_ANNOTATION} of the NodeSet {} cannot be read: {error}. No \
                     partition is changed until you upgrade the controller or remove the annotation.",
                    set.name_any()
                )
            }))
        };
        self.stored.iter().filter_map(entry).collect()
    }

    /// Stops at the first that cannot be written, since a later one may name it.
    pub async fn write(
        &self,
        context: &Context,
        definitions: &[NodeSetDefinition],
        table: &PartitionTable,
    ) -> Result<(), KubeError> {
        let api = node_set_api(&context.client);
        for definition in definitions {
            let name = self.object_name(definition);
            let object = self.object(&name, definition, table);
            let stored = self.stored.iter().find(|set| set.name_any() == name);
            if !stored.is_some_and(|stored| has_fields(&json!(stored), &object)) {
                call(api.patch(&name, &apply_params(), &Patch::Apply(&object))).await?;
                tracing::info!(node_set = name, "Wrote a NodeSet for the partitions.");
            }
        }
        Ok(())
    }

    /// The partitions go before the NodeSets that they name. One that `known` lacks stays, and so do those.
    pub async fn delete_others(
        &self,
        context: &Context,
        kept: &[NodeSetDefinition],
        known: &PartitionTable,
    ) -> Result<(), KubeError> {
        let kept: Vec<String> = kept.iter().map(|definition| self.object_name(definition)).collect();
        let others = self.stored.iter().filter(|set| !kept.contains(&set.name_any()));
        let (partitions, sets): (Vec<_>, Vec<_>) =
            others.partition(|set| set.data.pointer("/spec/partition/enabled") == Some(&Value::Bool(true)));
        let (partitions, unknown): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|set| {
            let name = set.data.pointer("/spec/template/spec/hostname").and_then(Value::as_str);
            name.is_some_and(|name| name == NODE_SET_PROBE || known.entries.contains_key(name))
        });
        for set in partitions.into_iter().chain(sets.into_iter().filter(|_| unknown.is_empty())) {
            release_node_set(&context.client, set).await?;
            call_opt(node_set_api(&context.client).delete(&set.name_any(), &DeleteParams::default())).await?;
            tracing::info!(node_set = set.name_any(), "Deleted a NodeSet that no partition needs.");
        }
        Ok(())
    }

    /// For when the Controller is gone, and no slurm.conf is written from them.
    pub async fn release_deleted(&self, context: &Context) -> Result<(), KubeError> {
        for set in self.stored.iter().filter(|set| set.metadata.deletion_timestamp.is_some()) {
            release_node_set(&context.client, set).await?;
        }
        Ok(())
    }

    fn object_name(&self, definition: &NodeSetDefinition) -> String {
        let kind = if definition.partition.is_some() { "partition" } else { "set" };
        let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let name = definition.name.trim_start_matches("sna-");
        let readable: String = name.chars().map(letter).take(MAX_READABLE_CHARS).collect();
        let hash = sna_api::seal::fingerprint(&[self.controller.as_bytes(), definition.name.as_bytes()]);
        format!("sna-{kind}-{readable}-{hash:.8}")
    }

    fn object(&self, name: &str, definition: &NodeSetDefinition, table: &PartitionTable) -> Value {
        let entry = table.entries.get_key_value(&definition.name).filter(|_| definition.partition.is_some());
        let mut metadata = BTreeMap::from([
            ("name", json!(name)),
            ("labels", json!({MANAGER_LABEL: PRODUCT, COMPONENT_LABEL: "partitions"})),
            ("finalizers", json!([NODE_SET_FINALIZER])),
        ]);
        if let Some((name, TableEntry { definition, stage, .. })) = entry {
            let copy = TableEntry { definition: definition.clone(), stage: *stage, ..TableEntry::default() };
            metadata.insert("annotations", json!({ENTRY_ANNOTATION: json!((name, copy)).to_string()}));
        }
        let partition = match &definition.partition {
            Some(config) => json!({"enabled": true, "config": config}),
            None => json!({"enabled": false}),
        };
        let resource = slinky::resource(slinky::NODE_SET);
        json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": metadata,
            "spec": {
                "controllerRef": {"name": self.controller},
                "replicas": 0,
                // Slinky 1.0's webhook wants one.
                "updateStrategy": {"type": "OnDelete"},
                "partition": partition,
                "template": {"spec": {"hostname": definition.name}},
            },
        })
    }
}
