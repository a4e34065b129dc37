//! What the controller reads from Slinky's objects, and what it says is missing.

use crate::support::*;

#[track_caller]
fn lacks(site: &Site, kind: &str, reason: &str, parts: &[&str]) {
    assert_has(
        &site.wait_for_pool(kind, |_, found| found["status"] == "False" && found["reason"] == reason),
        parts,
    );
}

#[test]
fn the_designs_example_objects_apply_and_are_explained() {
    let site = Site::new();
    site.set_pool(
        r#"{"features": ["ib"], "reserved": {"cores": 2, "memoryMiB": 8192}, "expect": {"gpus": 8}, "health": {},
            "maxUnavailable": "10%", "replicas": 12, "slurmctld": {"address": ""}, "restApi": {"url": ""}}"#,
    );
    site.declare("gpu01", "{nodeSet: slurm-worker-gpu, drain: {admin: {reason: replace DIMM}}, features: [rack7], topology: 'tree:root:leaf7'}");
    assert_has(&site.kubectl("explain nsm.spec.drain"), &["by requester"]);
    assert_has(&site.kubectl("get hostpool"), &["READY", "True", "cpu"]);
}

#[test]
fn the_pool_names_a_missing_address_and_its_setting() {
    let site = Site::new();
    site.kubectl(r#"patch controller slurm --type merge -p '{"spec":{"service":null}}'"#);
    site.kubectl(r#"patch service slurm-controller --type merge -p '{"spec":{"type":"ClusterIP"}}'"#);
    lacks(
        &site,
        "AddressRoutable",
        "ClusterAddressOnly",
        &["controller.service.spec", "spec.slurmctld.address"],
    );
    site.refuses(&site.host(1), JOIN, &["cannot be reached at 10.96.", "LoadBalancer"]);
    site.kubectl("delete service slurm-controller");
    lacks(&site, "Ready", "NoAddress", &["spec.slurmctld.address"]);
    site.set_pool(r#"{"slurmctld": {"address": "10.77.0.2"}}"#);
    site.join(1);
}

#[test]
fn the_pool_names_a_missing_rest_api_and_a_full_cluster() {
    let site = Site::new();
    site.set_slurm_conf(&[("MaxNodeCount", "1")]);
    site.join(1);
    lacks(&site, "RoomForNodes", "MaxNodeCountReached", &["MaxNodeCount=1", "Slinky's values"]);
    site.refuses(&site.host(2), JOIN, &["MaxNodeCount=1 is used up"]);

    site.kubectl("delete restapi slurm");
    lacks(&site, "RestApiReachable", "NoRestApi", &["spec.restApi.url"]);
    site.refuses(&site.host(2), JOIN, &["No RestApi"]);
    site.cli("drain n1 --reason 'by scontrol'");
    site.wait_for_reason("n1", "by scontrol");
}

#[test]
fn slinky_1_0_objects_work() {
    let site = Site::new();
    site.kubectl(r#"patch controller slurm --type merge -p '{"spec":{"jwtKeyRef":null,"jwtHs256KeyRef":{"name":"slurm-auth-jwt","key":"jwt.key"}}}'"#);
    site.set_slurm_conf(&[
        ("SlurmctldAddr", ""),
        ("SlurmctldHost", "slurm-controller-0(slurm-controller.slurm)"),
        ("ReturnToService", "2"),
    ]);
    site.kubectl(&format!("delete secret,configmap sna-pool-{POOL}"));
    site.set_pool(r#"{"features": ["old"]}"#);
    assert!(!site.join(1).sh("cat /etc/hosts").contains("internal"));
    site.runs_a_job("n1");
}

#[test]
fn an_external_controller_works() {
    let site = Site::new();
    site.kubectl("delete service/slurm-controller configmap/slurm-config restapi/slurm");
    site.kubectl(r#"patch controller slurm --type merge -p '{"spec":{"external":true,"externalConfig":{"host":"slurm-controller.slurm","port":6817}}}'"#);
    site.set_pool(r#"{"restApi": {"url": "http://10.77.0.2:6820"}}"#);
    // Such a controller's names are the site's own.
    site.host(1).sh("echo 10.77.0.2 slurm-controller.slurm slurm-controller-0.slurm-controller-internal.slurm >>/etc/hosts");
    assert!(!site.join(1).sh("cat /etc/hosts").contains("BEGIN"));
    site.runs_a_job("n1");
}

#[test]
fn the_direct_route_works_over_https_with_a_given_ca() {
    let site = Site::new();
    site.kube().sh(
        "systemd-run --quiet --collect --unit sna-tls socat OPENSSL-LISTEN:6821,fork,reuseaddr,verify=0,cert=/lab/api.crt,key=/lab/api.key TCP:10.77.0.2:6820",
    );
    site.set_pool(r#"{"restApi": {"url": "https://10.77.0.1:6821"}}"#);
    site.wait_for_pool("RestApiReachable", |_, found| found["status"] == "False");
    site.set_pool(&format!(r#"{{"restApi": {{"ca": {}}}}}"#, site.kube().sh("jq -Rs . /lab/ca.crt")));
    site.wait_for_pool("Ready", |_, ready| ready["status"] == "True");
    assert_eq!(status(&site.join(1))["route"], "direct");
}

#[test]
fn a_new_jwt_key_reaches_the_hosts() {
    let site = Site::only_by(Route::Proxy);
    site.join(1);
    site.kube().sh(r#"head -c 64 /dev/urandom >/lab/tmp/jwt.key
        kubectl patch secret slurm-auth-jwt -p "{\"data\":{\"jwt.key\":\"$(base64 -w0 /lab/tmp/jwt.key)\"}}""#);
    site.ctl().sh("cat /lab/tmp/jwt.key >/etc/slurm/jwt.key; systemctl restart slurmctld");
    site.cli("drain n1 --reason rotated --wait");
}
