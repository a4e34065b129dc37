//! Tells each member of its HostMaintenance.

use std::rc::Rc;
use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::maintenance::MaintenanceOrder;

use crate::shared::context::{Context, PARALLEL_WRITES};
use crate::shared::election::Leadership;
use crate::shared::maintenance::{ExpandedMaintenance, order};

pub async fn reconcile(
    context: &Context,
    led: &Leadership,
    windows: &[Rc<ExpandedMaintenance>],
    members: &[Arc<NodeSetMember>],
) {
    let now = sna_api::now();
    let orders = members.iter().map(|member| (member, order(windows, member, now)));
    let changed = orders.filter(|(member, order)| member.spec.maintenance() != order.as_ref());
    let send = async |(member, order): (&Arc<NodeSetMember>, Option<MaintenanceOrder>)| {
        // For the version that was read, since a second `began` would mean a second reboot.
        let metadata = json!({"resourceVersion": member.resource_version()});
        let patch = json!({"metadata": metadata, "spec": {"assigned": {"maintenance": order}}});
        let written = led.run_for_pool(member.pool(), context.patch(&**member, patch)).await;
        if let Some(error) = written.and_then(Result::err).filter(|error| error.code() != Some(409)) {
            tracing::warn!(node = member.name_any(), %error, "Cannot tell the host of its maintenance.");
        }
    };
    futures::stream::iter(changed).for_each_concurrent(PARALLEL_WRITES, &send).await;
}
