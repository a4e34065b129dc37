//! Outside calls under doctor's deadline.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::fmt::rfc2822;
use kube::api::GetParams;
use kube::{Api, Client};
use sna_api::client::KubeError;
use sna_api::names::bundle_object;

pub const DEADLINE: Duration = Duration::from_secs(5);

/// Gives a call doctor's deadline, which is shorter than the daemon's.
pub async fn within<T, E: std::fmt::Display>(call: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    in_time(call).await?.map_err(|error| format!("{error:#}"))
}

/// Fails only if `work` is late.
pub async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, String> {
    tokio::time::timeout(DEADLINE, work).await.map_err(|_| too_late())
}

/// Gives blocking work doctor's deadline.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    sna_hardware::deadline::run(DEADLINE, work).await.ok_or_else(too_late)
}

fn too_late() -> String {
    format!("no answer in {} s", DEADLINE.as_secs())
}

/// A Kubernetes call, under doctor's deadline.
pub async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, KubeError> {
    Ok(in_time(call).await.map_err(KubeError::Unreachable)??)
}

/// The ConfigMap and the Secret that are published for a pool.
pub async fn pool_objects(
    client: &Client,
    pool: &str,
) -> (Result<ConfigMap, KubeError>, Result<Secret, KubeError>) {
    let name = bundle_object(pool);
    let (maps, secrets): (Api<ConfigMap>, Api<Secret>) =
        (Api::default_namespaced(client.clone()), Api::default_namespaced(client.clone()));
    tokio::join!(ask(maps.get(&name)), ask(secrets.get(&name)))
}

/// The API server's clock in Unix seconds. It dates every reply, so this needs no right at all.
pub async fn server_time(client: &Client) -> Result<Option<i64>, KubeError> {
    let request = kube::core::Request::new("").get("version", &GetParams::default());
    let request = request.map_err(kube::Error::BuildRequest)?;
    let reply = ask(client.send(request.map(Into::into))).await?;
    if reply.status().is_server_error() {
        return Err(KubeError::Unreachable(format!("HTTP {}", reply.status())));
    }
    let date = reply.headers().get("date").map(|date| date.as_bytes());
    let time = date.and_then(|date| rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
    Ok(time.map(|time| time.as_second()))
}
