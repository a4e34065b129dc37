//! The Lease by which `doctor` tells that a controller is at work. The namespace's leader renews it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use sna_api::client::call;
use sna_api::names::{CONTROLLER_LEASE, MANAGER_LABEL, PRODUCT};

use crate::context::ControllerContext;
use crate::election::Scope;

const INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i32 = 30;

pub async fn run(context: &ControllerContext) {
    let mut leadership = context.leadership.subscribe();
    let labels = [(MANAGER_LABEL.to_owned(), PRODUCT.to_owned())];
    let metadata = ObjectMeta {
        name: Some(CONTROLLER_LEASE.to_owned()),
        labels: Some(labels.into()),
        ..ObjectMeta::default()
    };
    loop {
        let spec = LeaseSpec {
            holder_identity: Some(context.replica.name.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        let lease = Patch::Apply(Lease { metadata: metadata.clone(), spec: Some(spec) });
        let (api, params) = (context.api::<Lease>(), PatchParams::apply(PRODUCT).force());
        let renew = call(api.patch(CONTROLLER_LEASE, &params, &lease));
        if let Some(Err(error)) = context.led().run(&Scope::Namespace, renew).await {
            tracing::warn!(%error, "the controller's Lease was not renewed");
        }
        let _ = tokio::time::timeout(INTERVAL, leadership.changed()).await;
    }
}
