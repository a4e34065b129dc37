//! The values that Helm has stored for a release.

use std::io::Read;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client};
use serde::Deserialize;
use sna_api::client::call;

/// Far above a release, which has to fit into a Secret once it is compressed.
const MAX_BYTES: u64 = 64 << 20;

/// Only what we need is kept, since the values may hold passwords.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredRelease {
    config: Option<StoredValues>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredValues {
    controller: Option<StoredControllerValues>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StoredControllerValues {
    extra_conf: Option<String>,
}

/// The value `controller.extraConf`. `None` if Helm has no record of the release, as under Argo CD.
pub async fn extra_conf(client: &Client, release: &str, namespace: &str) -> anyhow::Result<Option<String>> {
    let deployed = ListParams::default().labels(&format!("owner=helm,status=deployed,name={release}"));
    let secrets = call(Api::<Secret>::namespaced(client.clone(), namespace).list(&deployed)).await;
    let secrets = secrets.with_context(|| format!("cannot read Helm's record of the release {release}"))?;
    let Some(record) = secrets.into_iter().find_map(|secret| secret.data?.remove("release")) else {
        return Ok(None);
    };
    // Neither error is shown, since it could quote the values.
    let stored = STANDARD.decode(record.0).ok().and_then(|packed| {
        let json = std::io::BufReader::new(flate2::read::GzDecoder::new(&packed[..]).take(MAX_BYTES));
        serde_json::from_reader::<_, StoredRelease>(json).ok()
    });
    let stored = stored.with_context(|| {
        format!(
            "Helm's record of the release {release} is damaged: check it with `helm get values {release}`"
        )
    })?;
    Ok(Some(stored.config.and_then(|values| values.controller?.extra_conf).unwrap_or_default()))
}
