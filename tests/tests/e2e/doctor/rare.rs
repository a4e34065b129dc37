//! Faults that take some doing.

use super::*;

#[test]
fn rare_faults_are_named() {
    let site = Site::new();
    let (kube, [n1, _], n3) = (site.kube(), site.join_all([1, 2]), site.prepare(3));
    let names = |host: &Host, status: &str, name: &str, part: &str| {
        wait_for(&format!("{name} to be {status} with {part:?}"), || {
            let report = Report::of(host, DOCTOR);
            if report.has(status, name, part) { Ok(()) } else { Err(report.summary()) }
        });
    };

    n3.sh("echo 'join.token_file = \"/nowhere\"' >/etc/slurm-node-agent/config.toml; systemctl start slurm-node-agent");
    names(&n3, "failed", "state", "/nowhere does not exist");

    site.ctl().sh("mkdir /tmp/bin; ln -s /usr/bin/{sbatch,scancel,scontrol,sinfo,squeue} /tmp/bin/");
    Report::of(&site.ctl(), "PATH=/tmp/bin /usr/bin/slurm-node-agent doctor --job --user root n1")
        .failing(&[("srun", "does not run")]);

    site.host(2).sh("systemctl stop slurm-node-agent");
    site.scontrol("update nodename=n2 nodeaddr=10.77.0.11");
    names(&kube, "failed", "address", "for several hosts");

    site.kubectl("delete restapis --all");
    names(&n1, "failed", "slurmrestd", "no RestApi");

    kube.sh(format!(
        r#"systemctl stop sna-controller
        kubectl patch hostpool {POOL} --type merge -p '{{"spec": {{"weight": 5}}}}'
        kubectl patch configmap sna-pool-{POOL} -p '{{"data": {{"bundle.json": "["}}}}'
        kubectl patch validatingadmissionpolicybinding slurm-node-agent --type merge -p '{{"spec": {{"validationActions": ["Warn"]}}}}'"#
    ));
    Report::of(&kube, DOCTOR)
        .and("failed", &[("bundle", "malformed"), ("policy", "denies nothing")])
        .and("warning", &[("pool", "has not yet checked")]);
    // The next test's apply would add to its actions, not replace them.
    site.kubectl("delete validatingadmissionpolicybinding slurm-node-agent");
    site.kubectl(&format!("delete hostpool {POOL}"));
    names(&kube, "warning", "pool", "does not exist");

    n1.sh(r#"systemctl stop slurm-node-agent dbus.socket dbus.service; mv /usr/sbin/slurmd /root/
        sed -i 's/"joined": true/"joined": false/' /var/lib/slurm-node-agent/state.json"#);
    Report::of(&n1, DOCTOR)
        .and("failed", &[("bundle", "cluster's bundle"), ("versions", "not installed"), ("slurmd", "D-Bus")])
        .and("warning", &[("state", "cut short")]);
}
