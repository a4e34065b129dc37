//! What every crate's samples are held to. A sample is never edited: a new format gets a new file.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Every stored value must come back out; later releases may add to them.
#[track_caller]
pub fn assert_kept(path: &str, stored: &Value, saved: &Value) {
    match (stored, saved) {
        (Value::Object(fields), Value::Object(_)) => {
            for (key, value) in fields {
                assert_kept(&format!("{path}.{key}"), value, &saved[key]);
            }
        }
        (Value::Array(items), Value::Array(kept)) if items.len() == kept.len() => {
            for (item, kept) in items.iter().zip(kept) {
                assert_kept(&format!("{path}[]"), item, kept);
            }
        }
        _ => assert_eq!(stored, saved, "at {path}"),
    }
}

#[track_caller]
pub fn opens_whole<T: DeserializeOwned + Serialize>(sample: &str) -> T {
    let opened: T = serde_json::from_str(sample).unwrap();
    assert_kept("", &serde_json::from_str(sample).unwrap(), &serde_json::to_value(&opened).unwrap());
    opened
}
