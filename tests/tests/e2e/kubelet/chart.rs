//! The release's life, with bare hosts.

use serde_json::json;

use super::{CONTROLLER, CRDS, Cluster, POLICY};
use crate::support::credentials::wait_for_bindings;
use crate::support::{POOL, slurmd_pid, wait_for_status};

const FIRST: &str = "
pools:
  slurm-worker-cpu:
    spec: {features: [ib]}
    members:
      n2: {spec: {features: [rack7], drain: {git: {reason: burn-in}}}}";

const SECOND: &str = "
controller: {podLabels: {revision: second}}
pools:
  slurm-worker-cpu:
    spec: {features: [ib]}
    members:
      n2: {spec: {features: [rack8]}}";

const HOSTPOOLS: &str = "crd/hostpools.slurm-node-agent.io";

pub fn installs_with_pools_and_members(cluster: &Cluster) {
    cluster.kubectl("label namespace slurm pod-security.kubernetes.io/enforce=restricted");
    cluster.helm("install", FIRST);
    cluster.wait_for_pool("Ready", |_, ready| ready["status"] == "True");
    assert_eq!(cluster.member("n2")["spec"]["nodeSet"], POOL);
    cluster.wait_until_none("jobs,clusterroles,clusterrolebindings -l app.kubernetes.io/component=crds");

    let controller = "--as system:serviceaccount:slurm:slurm-node-agent-controller";
    for right in ["get secrets -n kube-system", "list nodes", "create pods", "patch crds", "escalate roles"] {
        let answer = cluster.kube().try_sh(format!("kubectl auth can-i {right} {controller}"));
        assert_eq!(answer.stdout, "no", "{right}");
    }
}

pub fn serves_a_bare_host(cluster: &Cluster) {
    cluster.new_token("cpu");
    cluster.join(3);
    cluster.runs_a_job("n3");
    wait_for_bindings(cluster, &["sna-hosts"]);
    cluster.cli("drain n3 --reason 'replace DIMM' --wait");
    cluster.wait_for_reason("n3", "replace DIMM");
    cluster.cli("remove n3");
    cluster.assert_gone("n3");
    cluster.assert_controller_had_its_rights();
}

pub fn upgrades_and_uninstalls_under_a_job(cluster: &Cluster) {
    let host = cluster.join(2);
    cluster.wait_for_reason("n2", "burn-in");
    cluster.cli("drain n2 --reason 'by command'");
    let pid = slurmd_pid(&host);

    // As if an older release had installed the CRD.
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/weight";
    cluster
        .kubectl(&format!("patch {HOSTPOOLS} --type json -p '{}'", json!([{"op": "remove", "path": field}])));
    cluster.helm("upgrade", &SECOND.replace("[ib]", "[ib], weight: 7"));
    cluster.ready_pod(&format!("{CONTROLLER},revision=second"));
    cluster.wait_for_node("n2", "to follow the new values", |node| {
        node.weight == 7 && node.features.contains(&"rack8".to_owned())
    });
    assert_eq!(cluster.member("n2")["spec"]["drain"], json!({"admin": {"reason": "by command"}}));
    cluster.cli("resume n2 --wait");

    let job = cluster.start_job("n2");
    let uid = cluster.member("n2")["metadata"]["uid"].clone();
    let unharmed = || {
        let member = cluster.wait_for_phase("n2", "Ready");
        assert_eq!(member["metadata"]["uid"], uid);
        assert!(member["metadata"]["deletionTimestamp"].is_null(), "{member}");
        assert_eq!((job.state().as_str(), slurmd_pid(&host)), ("RUNNING", pid.clone()));
    };
    cluster.helm("upgrade", "pools: {slurm-worker-cpu: {}}");
    unharmed();
    cluster.assert_controller_had_its_rights();
    cluster.uninstall();
    cluster.kubectl(&format!("get {CRDS} {POLICY}"));
    unharmed();

    cluster.cli("drain n2 --reason 'without the chart'");
    cluster.wait_for_reason("n2", "without the chart");
    cluster.cli("resume n2");
    cluster.wait_for_phase("n2", "Ready");
    cluster.kubectl(&format!("delete {CRDS} --timeout 30s"));
    cluster.helm("install", SECOND);
    cluster.wait_for_phase("n2", "Ready");
    wait_for_status(&host, "to be ready", |status| status["phase"] == "Ready");
    job.finish();
    assert_eq!(slurmd_pid(&host), pid);
    cluster.assert_controller_had_its_rights();
}

pub fn the_documented_removal_leaves_nothing(cluster: &Cluster) {
    const GUIDE: &str = include_str!("../../../../docs/guides/remove.md");
    let block = GUIDE.split("```").find(|block| block.contains("helm -n slurm uninstall")).unwrap();
    let script = block.trim_start_matches("sh").replace("uninstall slurm-node-agent", "uninstall agent");
    cluster.cli("maintenance create power n2 --start 'tomorrow 23:00' --duration 1h");
    cluster.kube().sh(script);
    let kinds = "all,configmaps,secrets,serviceaccounts,roles,rolebindings,leases,nodesets,clusterroles,clusterrolebindings,\
                 crds,namespaces,flowschemas,prioritylevelconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings";
    sna_tests::wait_for("everything to go", || {
        let all = cluster.kubectl(&format!("get {kinds} -o name"));
        let ours: Vec<_> =
            all.lines().filter(|name| name.contains("/sna-") || name.contains("slurm-node-agent")).collect();
        if ours.is_empty() { Ok(()) } else { Err(ours.join(" ")) }
    });
    assert_eq!(
        (cluster.nodes().len(), cluster.scontrol("show reservation").contains("slurm-node-agent")),
        (0, false)
    );
}
