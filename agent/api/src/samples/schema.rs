//! The CRDs let nothing in that our types cannot read, and bound what a host can store.

use serde_json::{Value, json};

use crate::{HostHistory, HostPool, JoinRequest, NodeSetMember, Partition};

fn schema_of(kind: &str) -> Value {
    let crds = crate::manifests::crds().unwrap();
    let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone()
}

/// A value at the edge of what the schema allows. `turn` picks the edge, and the word of an enum.
fn extreme(schema: &Value, turn: usize) -> Value {
    let high = turn.is_multiple_of(2);
    if let Some(words) = schema["enum"].as_array() {
        return words[turn % words.len()].clone();
    }
    match schema["type"].as_str() {
        // No type is an integer or a string.
        None => json!(i64::MAX),
        Some("integer") if high => json!(schema["maximum"].as_f64().map_or(i64::MAX, |most| most as i64)),
        Some("integer") => json!(schema["minimum"].as_f64().map_or(i64::MIN, |least| least as i64)),
        Some("boolean") => json!(high),
        Some("array") => json!([extreme(&schema["items"], turn)]),
        Some("string") if schema["format"] == "date-time" => {
            json!(if high { "2999-12-31T23:59:59Z" } else { "2000-01-01T00:00:00Z" })
        }
        Some("string") if high || schema["pattern"].is_string() => {
            json!("a".repeat(schema["maxLength"].as_u64().unwrap_or(1) as usize))
        }
        Some("string") => json!(""),
        _ => {
            let required =
                |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields = fields.filter(|(name, _)| turn > 0 || required(name));
            let entry =
                schema.get("additionalProperties").map(|values| ("key".to_owned(), extreme(values, turn)));
            fields.map(|(name, field)| (name.clone(), extreme(field, turn))).chain(entry).collect()
        }
    }
}

#[test]
fn the_edges_of_each_schema_can_be_read() {
    for turn in 0..12 {
        let object = |kind: &str| {
            let mut object = extreme(&schema_of(kind), turn);
            (object["apiVersion"], object["kind"], object["metadata"]) =
                (json!("a/b"), json!(kind), json!({}));
            object.to_string()
        };
        let member: NodeSetMember = serde_json::from_str(&object("NodeSetMember")).unwrap();
        assert!(member.condition(sna_plan::ConditionType::Ready).is_none());
        assert!(turn == 0 || member.mirror().is_some());
        serde_json::from_str::<HostPool>(&object("HostPool")).unwrap();
        serde_json::from_str::<JoinRequest>(&object("JoinRequest")).unwrap();
        serde_json::from_str::<HostHistory>(&object("HostHistory")).unwrap();
        serde_json::from_str::<crate::HostMaintenance>(&object("HostMaintenance")).unwrap();
        serde_json::from_str::<Partition>(&object("Partition")).unwrap();
    }
}

/// The most characters of text that a value can hold.
fn capacity(path: &str, schema: &Value) -> u64 {
    let limit = |keyword: &str| schema[keyword].as_u64().unwrap_or_else(|| panic!("{path} has no {keyword}"));
    match schema["type"].as_str() {
        Some("string") if schema["enum"].is_null() && schema["format"].is_null() => limit("maxLength"),
        Some("array") => limit("maxItems") * capacity(path, &schema["items"]),
        Some("object") if schema["properties"].is_null() => {
            assert_eq!(schema["x-kubernetes-validations"][0]["rule"], "self.all(key, size(key) <= 256)");
            limit("maxProperties") * (256 + capacity(path, &schema["additionalProperties"]))
        }
        Some("object") => {
            let fields =
                schema["properties"].as_object().unwrap().iter().filter(|(name, _)| *name != "slurm");
            fields.map(|(name, field)| capacity(&format!("{path}.{name}"), field)).sum()
        }
        _ => 20,
    }
}

#[test]
fn what_a_host_can_store_in_its_status_is_bounded() {
    let characters = capacity("status", &schema_of("NodeSetMember")["properties"]["status"]);
    assert!(characters < 160_000, "{characters}");
}

#[test]
fn what_a_host_can_store_in_its_history_is_bounded() {
    let characters = capacity("spec", &schema_of("HostHistory")["properties"]["spec"]);
    assert!(characters < 320_000, "{characters}");
}
