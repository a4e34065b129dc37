//! A Lease that a host may have written.

use k8s_openapi::api::coordination::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::{Deserialize, Serialize};

/// Its times stay text: one that does not parse would end a watch for all.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = v1::Lease)]
pub struct Lease {
    #[serde(deserialize_with = "crate::lenient::metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Holding,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Holding {
    pub holder_identity: Option<String>,
    pub lease_duration_seconds: Option<i32>,
    pub renew_time: Option<String>,
}
