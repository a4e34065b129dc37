//! The one Role that all hosts share, and what takes its place when it would not be safe.

use sna_tests::{requests_of_n1, wait_for};

use crate::election::{SECOND_POOL, add_second_cluster};
use crate::support::credentials::*;
use crate::support::*;

const SHARED: [&str; 1] = ["sna-hosts"];
const OWN: [&str; 2] = ["sna-host-n1", "sna-host-n2"];
const WRITES_FOR_N2: [&str; 2] = [
    r#"patch lease sna-host-n2 --type merge -p '{"spec":{"holderIdentity":"x"}}'"#,
    r#"patch nsm n2 --subresource status --type merge -p '{"status":{"phase":"Ready"}}'"#,
];

#[test]
fn hosts_share_one_binding_only_under_their_policy_and_in_one_slurm_cluster() {
    let site = Site::new();
    site.join_all([1, 2]);
    let (as_host, job) = (keep_credential(&site), site.start_job("n1"));
    let assert_confined = || WRITES_FOR_N2.iter().for_each(|write| assert_forbidden(&site, &as_host, write));
    let assert_served = || {
        site.cli("drain n2 --reason heard --wait");
        site.cli("resume n2 --wait");
    };
    let restore_policy = || site.kube().sh("slurm-node-agent crds | kubectl apply --server-side -f -");
    wait_for_bindings(&site, &SHARED);
    assert_confined();

    site.cli("settings n1");
    wait_for_bindings(&site, &SHARED);
    site.kubectl("delete role,rolebinding sna-hosts");
    wait_for_bindings(&site, &SHARED);
    assert_served();

    for kind in ["validatingadmissionpolicy", "validatingadmissionpolicybinding"] {
        site.kube()
            .sh(format!("systemctl stop sna-controller; kubectl delete {kind} slurm-node-agent-hosts"));
        wait_for_revocation(&site, &as_host);
        assert_confined();
        site.restart_controller();
        wait_for_bindings(&site, &OWN);
        assert_served();
        assert_confined();
        assert_forbidden(&site, &as_host, "get nsm n2");
        assert_has(&site.kube().try_sh("slurm-node-agent doctor").stdout, &["slurm-node-agent-hosts"]);
        restore_policy();
        wait_for_bindings(&site, &SHARED);
        assert_confined();
    }

    add_second_cluster(&site);
    assert_forbidden(&site, &as_host, &format!("get secret sna-pool-{SECOND_POOL}"));
    wait_for_bindings(&site, &OWN);
    assert_served();
    job.finish();
}

#[test]
fn a_host_answers_a_command_although_it_is_refused_after_it_has_read_the_request() {
    let site = Site::new();
    site.join(1);
    wait_for_bindings(&site, &SHARED);
    site.kube().sh("systemctl stop sna-controller
        kubectl create role read --verb get --resource configmaps --resource-name sna-mailbox-n1
        kubectl create rolebinding read --role read --serviceaccount sna-hosts-slurm:sna-host-n1");
    let asked = site.kube().spawn("slurm-node-agent settings n1");
    wait_for("the host to try to answer", || {
        let requests = requests_of_n1(&site);
        let has_tried = requests.iter().any(|it| it.is_write() && it.path.contains("sna-mailbox-n1"));
        has_tried.then_some(()).ok_or_else(String::new)
    });
    site.restart_controller();
    assert_has(&asked.finish().stdout, &["host.root"]);
}

#[test]
fn a_host_of_a_large_fleet_beats_slowly_until_slurm_misses_it() {
    let site = Site::new();
    let host = site.join(1);
    site.wait_for_member("n1", "to be mirrored", |member| member["status"]["slurm"]["record"] == "Found");
    // The controller would find the fleet small, and the node well.
    site.kube().sh(format!(
        r#"systemctl stop sna-controller
        kubectl get configmap sna-pool-{POOL} -o json |
            jq '.data |= map_values(fromjson | .heartbeatSeconds = 240 | tojson)' | kubectl replace -f -"#
    ));
    let lease_lasts = |wanted: &str| {
        wait_for(&format!("a Lease of {wanted}"), || {
            let found = site.kubectl(
                "get lease sna-host-n1 -o 'jsonpath={.spec.leaseDurationSeconds}{.metadata.annotations}'",
            );
            if found == wanted { Ok(()) } else { Err(found) }
        })
    };
    wait_for("the bundle", || {
        host.try_sh("grep -rq heartbeatSeconds /var/lib/slurm-node-agent")
            .success()
            .then_some(())
            .ok_or_else(String::new)
    });
    host.sh("sed -i /heartbeat_seconds/d /etc/slurm-node-agent/conf.d/00-lab.toml");
    lease_lasts(r#"720{"slurm-node-agent.io/paced":"true"}"#);
    let missed = r#"{"status": {"slurm": {"state": ["IDLE", "NOT_RESPONDING"]}}}"#;
    site.kubectl(&format!("patch nsm n1 --subresource status --type merge -p '{missed}'"));
    lease_lasts("90");
}
