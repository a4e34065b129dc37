//! A host's Lease, as others read it.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::Deserialize;

/// Has no time that the host can write: one that does not parse would end a watch for all.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Lease)]
pub struct HostLease {
    #[serde(deserialize_with = "crate::lenient::metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Timing,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Timing {
    pub lease_duration_seconds: Option<i32>,
    pub renew_time: Option<String>,
}
