//! Kubernetes Nodes, with only their cordon and their metadata.

use kube::api::{ApiResource, NotUsed, Object};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use sna_api::member::DrainRequest;

use crate::shared::context::Context;

pub const HOSTNAME_OVERRIDE: &str = "nodeset.slinky.slurm.net/hostname-override";
pub const CORDON_REASON: &str = "nodeset.slinky.slurm.net/node-cordon-reason";
/// On a Node that the controller of that namespace has cordoned for a reboot.
pub const REBOOT_CORDON: &str = "slurm-node-agent.io/cordoned-for-reboot";
pub const NO_RIGHTS: &str = "The controller is not allowed to read Nodes. Enable a DaemonSet in the chart, \
     or give the controller the rights to get, list and watch nodes.";

/// Without the status, which is most of a Node.
pub type NodeCordon = Object<CordonSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CordonSpec {
    pub unschedulable: bool,
}

pub fn resource() -> ApiResource {
    ApiResource::erase::<k8s_openapi::api::core::v1::Node>(&())
}

pub fn api(context: &Context) -> Api<NodeCordon> {
    Api::all_with(context.client.clone(), &resource())
}

pub fn drain_request(node: &NodeCordon) -> Option<DrainRequest> {
    let given = node.annotations().get(CORDON_REASON).map(|reason| sna_plan::one_line(reason, 256));
    let is_ours = given.is_none() && node.annotations().contains_key(REBOOT_CORDON);
    let reason =
        given.filter(|reason| !reason.is_empty()).unwrap_or_else(|| "the Node is cordoned".to_owned());
    (node.spec.unschedulable && !is_ours).then_some(DrainRequest { reason })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_annotation_becomes_a_valid_reason() {
        let reason = |cordoned: bool, text: &str| {
            let node = json!({"metadata": {"annotations": {CORDON_REASON: text}}, "spec": {"unschedulable": cordoned}});
            drain_request(&serde_json::from_value(node).unwrap()).map(|request| request.reason)
        };
        assert_eq!(reason(false, "left over"), None);
        assert_eq!(reason(true, " \n").unwrap(), "the Node is cordoned");
        assert_eq!(reason(true, "kernel\r\n\"6.12\" 5%").unwrap(), "kernel \"6.12\" 5%");
        assert!(sna_api::names::check_reason(&reason(true, &"é\x7f".repeat(900)).unwrap()).is_ok());
    }
}
