//! Kubernetes Events.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as k8s;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
pub use sna_plan::Event;

/// The API server takes notes of up to 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1000;

pub fn log(event: &Event, node: &str) {
    if event.warning {
        tracing::warn!(node, event = event.reason, "{}", event.text);
    } else {
        tracing::info!(node, event = event.reason, "{}", event.text);
    }
}

/// Events are a courtesy, so a failure is only logged. kube's recorder is not used because it
/// folds Events of one reason into a series and drops their differing texts.
pub async fn publish(event: Event, client: &Client, reporter: &str, regarding: ObjectReference) {
    let name = regarding.name.clone().unwrap_or_default();
    let mut note = sna_plan::one_line(&event.text, MAX_NOTE_BYTES);
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let event = k8s::Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        event_time: Timestamp::now().checked_sub(event.delay).ok().map(MicroTime),
        type_: Some(if event.warning { "Warning" } else { "Normal" }.to_owned()),
        reason: Some(event.reason.to_owned()),
        action: Some(event.reason.to_owned()),
        note: Some(note),
        reporting_controller: Some(format!("{}/{reporter}", crate::names::GROUP)),
        reporting_instance: Some(name),
        regarding: Some(regarding),
        ..k8s::Event::default()
    };
    let events = Api::default_namespaced(client.clone());
    if let Err(error) = crate::client::call(events.create(&PostParams::default(), &event)).await {
        tracing::debug!(%error, "an Event was not recorded");
    }
}
