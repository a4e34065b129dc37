//! `setup`, and the Service that its values ask for. `slinky` has them with the real chart.

use serde_json::{Value, json};

use crate::support::*;

fn missing_values(site: &Site, options: &str) -> Value {
    serde_saphyr::from_str(&site.cli(&format!("setup {options}"))).unwrap()
}

#[track_caller]
fn merge(site: &Site, object: &str, patch: &Value) {
    site.kubectl(&format!("patch {object} --type merge -p '{patch}'"));
}

#[track_caller]
fn wait_for_address(site: &Site, reason: &str, part: &str) {
    site.wait_for_pool("AddressRoutable", |_, found| {
        found["reason"] == reason && text(&found["message"]).contains(part)
    });
}

#[test]
fn an_existing_service_becomes_a_load_balancer_only_if_that_is_private() {
    let site = Site::new();
    let service =
        || -> Value { serde_json::from_str(&site.kubectl("get service slurm-controller -o json")).unwrap() };
    let give_address = |address: &str| {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        merge(&site, "service slurm-controller --subresource status", &status);
    };
    let exposure = || {
        site.kube().try_sh("slurm-node-agent doctor -o json | jq -r '.checks[] | select(.name == \"exposure\") | .status'").stdout
    };
    give_address("203.0.113.7");
    assert_eq!(exposure(), "warning");
    assert!(missing_values(&site, "")["controller"]["service"].is_object());

    merge(&site, "service slurm-controller", &json!({"spec": {"type": "ClusterIP"}}));
    let public = json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}});
    merge(&site, "controller slurm", &json!({"spec": {"service": public}}));
    wait_for_address(&site, "ClusterAddressOnly", "never updates the Service");
    let before = service();
    assert_eq!(before["spec"]["type"], "ClusterIP");

    let wanted = missing_values(&site, "")["controller"]["service"].clone();
    merge(&site, "controller slurm", &json!({"spec": {"service": wanted}}));
    wait_for_address(&site, "LoadBalancerPending", "has no address yet");
    let after = service();
    assert_eq!(after["spec"]["clusterIP"], before["spec"]["clusterIP"]);
    assert_eq!(after["spec"]["loadBalancerSourceRanges"], wanted["spec"]["loadBalancerSourceRanges"]);
    assert_eq!(after["metadata"]["annotations"]["networking.gke.io/load-balancer-type"], "Internal");
    assert_eq!(missing_values(&site, "")["controller"]["service"], Value::Null);
    assert_eq!(exposure(), "ok");

    give_address("10.77.0.2");
    wait_for_address(&site, "Found", "10.77.0.2:6817");
    site.join(1);
    site.runs_a_job("n1");
    assert_eq!(
        missing_values(&site, "--nodeset cpu --nodeset big")["nodesets"],
        json!({"big": {"enabled": true, "replicas": 0, "partition": {"enabled": true}}})
    );
    assert_error(&site.kube().try_sh("slurm-node-agent setup --nodeset n1"), &["stands for a node"]);
    assert_error(&site.kube().try_sh("slurm-node-agent setup -n default"), &["no Controller", "-n"]);
}
