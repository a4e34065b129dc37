//! Objects that this version did not write: a later release's bundle, and a member that an ill host spoils.

use serde_json::{Value, json};
use sna_tests::{Host, wait_for};

use crate::support::*;

#[test]
fn a_bad_member_and_a_newer_bundle_stop_nothing() {
    let site = Site::new();
    let host = one_bad_member_holds_up_no_other(&site);
    a_newer_bundle_leaves_the_last_good_one(&site, &host);
}

/// Returns n2, which joined beside the bad n1.
fn one_bad_member_holds_up_no_other(site: &Site) -> Host {
    // Its agent would mend the status.
    site.join(1).sh(
        "systemctl stop slurm-node-agent; cp /var/lib/slurm-node-agent/kubeconfig /lab/tmp/n1.kubeconfig",
    );
    let patch_as_host = |object: &str, patch: Value| {
        site.kube().write("/lab/tmp/patch.json", patch.to_string());
        site.kube().try_sh(format!(
            "kubectl --kubeconfig /lab/tmp/n1.kubeconfig patch {object} --type merge --patch-file /lab/tmp/patch.json"
        ))
    };
    let write_status =
        |status: &Value| patch_as_host("nsm n1 --subresource status", json!({"status": status}));

    let long = "x".repeat(100_000);
    for (status, field) in [
        (json!({"hardware": {"cpuModel": long}}), "status.hardware.cpuModel"),
        (json!({"agent": {"resources": {"gpus": {long.as_str(): 1}}}}), "a key is at most"),
    ] {
        let output = write_status(&status);
        assert!(!output.success() && output.stderr.contains(field), "{output}");
    }

    // A later release's CRD may let in what this version cannot read.
    let cpus =
        "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/hardware/properties/cpus";
    site.kubectl(&format!(
        r#"patch crd nodesetmembers.slurm-node-agent.io --type json -p '[{{"op":"remove","path":"{cpus}/minimum"}}]'"#
    ));
    wait_for("the API server to take the status", || {
        let output = write_status(&json!({"hardware": {"cpus": -1}}));
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });

    // Whoever may write an object may write its managedFields, with a date that our parser refuses.
    let far = |version: &str| {
        json!([{"manager": "far", "operation": "Apply", "apiVersion": version, "time": "9999-12-31T23:59:59Z",
                "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:far": {}}}}}])
    };
    let output = patch_as_host(
        "lease sna-host-n1",
        json!({"metadata": {"managedFields": far("coordination.k8s.io/v1")}}),
    );
    assert!(output.success(), "{output}");
    site.kube().sh("systemctl stop sna-controller");
    let version = "slurm-node-agent.io/v1alpha1";
    let request = json!({"apiVersion": version, "kind": "JoinRequest",
        "metadata": {"name": "far", "managedFields": far(version)}, "spec": {"node": "far", "pool": POOL}});
    let created = site.kubectl(&format!("create -o json --show-managed-fields -f - <<<'{request}'"));
    assert_has(&created, &["9999-12-31"]);

    // A controller that starts has to list them all.
    site.restart_controller();
    let host = site.join(2);
    site.cli("drain n2 --reason beside --wait");
    site.wait_for_member("n2", "to be mirrored", |member| {
        text(&member["status"]["slurm"]["reason"]).contains("beside")
    });
    let members = site.cli("members");
    assert!(members.lines().any(|line| line.starts_with("n1") && line.contains("Unknown")), "{members}");
    site.cli("resume n2 --wait");

    site.scontrol("update nodename=n1 state=drain reason=itself");
    site.wait_for_member("n1", "to be mirrored and found silent", |member| {
        member["status"]["slurm"]["reason"] == "itself"
            && condition(member, "Ready")["reason"] == "AgentSilent"
    });
    host
}

fn a_newer_bundle_leaves_the_last_good_one(site: &Site, host: &Host) {
    site.kube().sh("systemctl stop sna-controller");
    let publish = |change: &str| {
        site.kubectl(&format!(
            r#"get configmap sna-pool-{POOL} -o json | jq '.data["bundle.json"] |= (fromjson | {change} | tojson)' | kubectl replace -f -"#
        ))
    };
    let has_feature = |feature: &str| site.scontrol("show node n2").contains(feature);

    publish(
        r#".addedLater = {a: 1} | .health.checks.addedLater = "drain" | .node.features = ["from_format_1"]"#,
    );
    wait_for("the known fields to apply", || {
        has_feature("from_format_1").then_some(()).ok_or_else(String::new)
    });

    publish(r#".health.checks.gpu = "reset" | .node.features = ["too_new"]"#);
    site.wait_for_message("n2", "ConfigApplied", "`reset`): upgrade slurm-node-agent");
    publish(".format = 2 | .slurmctld = []");
    site.wait_for_message("n2", "ConfigApplied", "has format 2");

    host.sh("slurm-node-agent drain --reason fan --wait");
    site.wait_for_reason("n2", "admin@host: fan");
    host.sh("slurm-node-agent resume");
    let started = site.wait_until_open("n2").slurmd_start_time;

    host.reboot();
    site.wait_for_node("n2", "to return", |node| node.slurmd_start_time > started && node.is_available());
    wait_for_status(host, "to say that it needs an upgrade", |status| {
        text(&condition(status, "ConfigApplied")["message"]).contains("has format 2")
            && status["phase"] == "Ready"
    });
    site.runs_a_job("n2");
    assert!(has_feature("from_format_1") && !has_feature("too_new"));
}
