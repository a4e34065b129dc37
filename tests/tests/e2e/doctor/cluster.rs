//! `doctor` with a kubeconfig.

use super::*;

#[test]
fn faults_of_members_are_named() {
    let site = Site::new();
    let (kube, [n1, n2, n3]) = (site.kube(), site.join_all([1, 2, 3]));
    finds(&kube, DOCTOR, &[]).passing(
        "kubernetes crds policy controller pool bundle slurmrestd credential agent uid clock versions to-slurmctld \
         address from-slurmctld node",
    );
    assert_has(&site.cli("doctor"), &["n[1-3] (3): renews its Lease"]);

    n1.sh(format!(
        "usermod -u 64030 slurm; mkdir /run/systemd/system/slurm-node-agent.service.d
        echo \"[Service]\nEnvironment={FAKETIME}\" >/run/systemd/system/slurm-node-agent.service.d/clock.conf
        systemctl daemon-reload; systemctl restart slurm-node-agent"
    ));
    n1.write("/etc/slurm-node-agent/config.toml", "node.name = 'other'");
    translate(&site, &n2);
    n3.sh("systemctl stop slurm-node-agent");
    block_slurmctlds_calls(&site, &n3);
    let on = |node| format!(r#""subjects":["{node}"]"#);
    let (on_n1, on_n2, on_n3) = (&*on("n1"), &*on("n2"), &*on("n3"));
    let faults =
        [("clock", on_n1), ("uid", on_n1), ("address", on_n2), ("agent", on_n3), ("from-slurmctld", on_n3)];
    let report = wait_for("doctor to find every fault", || {
        // Just after a join, Slurm can take one blocked call for answered, and would not call again for minutes.
        if !site.node("n3").unwrap().is("NOT_RESPONDING") {
            make_slurmctld_call(&site, "n3");
        }
        let report = Report::of(&kube, DOCTOR);
        if report.fails_only(&faults) { Ok(report) } else { Err(report.summary()) }
    });
    report.and("skipped", &[("health", on_n3)]);
    Report::of(&kube, &format!("{DOCTOR} n1")).and("warning", &[("settings", "node.name")]);
    Report::of(&kube, &format!("{DOCTOR} n2")).failing(&[("address", "10.77.0.99")]);
    assert_error(&kube.try_sh(format!("{DOCTOR} 'n[3-4]'")), &["no member n4"]);

    kube.sh(
        "systemctl stop sna-controller; kubectl delete rolebinding sna-hosts sna-host-n2 --ignore-not-found",
    );
    site.scontrol("delete nodename=n3");
    site.kubectl("delete serviceaccount sna-host-n3");
    site.declare("n9", "{nodeSet: slurm-worker-cpu}");
    let faults = [("credential", "ServiceAccount is gone"), ("to-slurmctld", "no record")];
    Report::of(&kube, &format!("{DOCTOR} n2")).and("failed", &[("credential", "RoleBinding is gone")]);
    finds(&kube, &format!("{DOCTOR} n3 n9"), &faults).and("warning", &[("agent", "no host has joined")]);
}

#[test]
fn faults_of_the_control_plane_are_named() {
    let site = Site::new();
    let kube = site.kube();
    finds(&kube, DOCTOR, &[]);
    Report::of(&kube, &format!("{DOCTOR} -n default"))
        .failing(&[("controller", "no controller has run")])
        .and("warning", &[("pool", "no HostPool")]);
    Report::of(&kube, &format!("{DOCTOR} --kubeconfig /nonexistent"))
        .failing(&[("kubernetes", "kubeconfig")]);
    block(&site.host(1), "output", "tcp dport 6443");
    Report::of(&site.host(1), &format!("KUBECONFIG=/lab/admin.kubeconfig {DOCTOR}"))
        .failing(&[("kubernetes", "cannot be reached")]);

    site.kubectl(r#"patch service slurm-controller --subresource status --type merge -p '{"status":{"loadBalancer":{"ingress":null}}}'"#);
    site.wait_for_pool("AddressRoutable", |_, routable| routable["status"] == "False");
    Report::of(&kube, DOCTOR).and("warning", &[("pool", "slurmctld")]);

    block(&site.ctl(), "input", "tcp dport 6820");
    site.kubectl("delete secret slurm-auth-jwt");
    finds(&kube, DOCTOR, &[("slurmrestd", "through the API server"), ("pool", "jwtKeyRef")]);
    unblock(&site.ctl());
    site.kubectl("delete restapis --all");
    finds(&kube, DOCTOR, &[("slurmrestd", "No RestApi"), ("pool", "jwtKeyRef")]);

    // The Lease is shortened, so that the test need not wait it out.
    kube.sh(format!(
        r#"systemctl stop sna-controller
        kubectl patch lease sna-controller --type merge -p '{{"spec": {{"leaseDurationSeconds": 1}}}}'
        kubectl delete configmap/sna-pool-{POOL} validatingadmissionpolicybinding/slurm-node-agent"#
    ));
    finds(&kube, DOCTOR, &[("controller", "stopped"), ("bundle", "missing"), ("policy", "missing")]);
    site.kubectl("delete crd joinrequests.slurm-node-agent.io");
    finds(&kube, DOCTOR, &[("crds", "not installed"), ("policy", "missing")]);
}
