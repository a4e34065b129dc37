//! `doctor` on a host. The agent mends much by itself, so it is often stopped first.

use super::*;
use crate::support::gpu_host::INCLUDE;

const STOPPED: (&str, &str) = ("agent", "not running");

#[test]
fn faults_in_the_hosts_files_are_named() {
    let site = Site::new();
    Report::of(&site.host(1), DOCTOR).failing(&[("state", "has not joined")]);
    let host = site.join(1);
    let before = snapshot(&host);
    finds(&host, DOCTOR, &[]).passing(
        "state kubernetes bundle slurmrestd credential agent settings key uid clock versions cgroup names \
         to-slurmctld slurmd address from-slurmctld slurm-conf node",
    );
    let plain = host.sh(DOCTOR);
    assert!(plain.contains("No check failed") && !plain.contains('\x1b'), "{plain}");
    let on_terminal = |setting| host.sh(format!("socat -u 'SYSTEM:{setting} {DOCTOR},pty' -"));
    assert!(on_terminal("TERM=xterm").contains('\x1b') && !on_terminal("NO_COLOR=1").contains('\x1b'));
    assert_eq!(snapshot(&host), before);
    assert_error(&host.try_sh(format!("setpriv --reuid 65534 {DOCTOR}")), &["needs root"]);
    finds(&host, &format!("{FAKETIME} {DOCTOR}"), &[("clock", "ahead of")]);

    // No fault hides another.
    host.sh("systemctl stop slurm-node-agent
        cp -a /etc/slurm/slurm.key /etc/hosts /var/spool/slurmd/conf-cache/cgroup.conf /root/
        chmod 644 /etc/slurm/slurm.key
        usermod -u 64030 slurm
        sed -i '/ slurm-controller.slurm$/d' /etc/hosts
        echo ClusterName=old >/etc/slurm/slurm.conf
        echo CgroupPlugin=cgroup/v1 >/var/spool/slurmd/conf-cache/cgroup.conf
        echo 'node.wieght = 1' >/etc/slurm-node-agent/config.toml
        printf '#!/bin/sh\\necho slurm 99.05.0\\n' >/usr/local/sbin/slurmd; chmod +x /usr/local/sbin/slurmd");
    Report::of(&host, DOCTOR).failing(&[
        STOPPED,
        ("key", "chmod 600"),
        ("uid", "usermod -u 401"),
        ("names", "does not resolve"),
        ("slurm-conf", "another cluster (old)"),
        ("cgroup", "cgroup/v1"),
        ("settings", "wieght"),
        ("versions", "newer than slurmctld"),
    ]);
    host.sh("rm /usr/local/sbin/slurmd /etc/slurm-node-agent/config.toml /etc/slurm/slurm.key
        userdel slurm
        cp /root/cgroup.conf /var/spool/slurmd/conf-cache/
        echo ClusterName=slurm_slurm >/etc/slurm/slurm.conf
        echo 10.77.0.1 slurm-controller.slurm >>/etc/hosts");
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED, ("key", "missing"), ("uid", "useradd"), ("names", "leads to 10.77.0.1")])
        .and("warning", &[("slurm-conf", "does not get changes to the cluster's configuration")]);
    host.sh("useradd --system -u 401 slurm; cp /root/hosts /etc/; rm /etc/slurm/slurm.conf
        (umask 077; echo a-key-of-another-cluster >/etc/slurm/slurm.key)");
    let report = Report::of(&host, DOCTOR).failing(&[STOPPED, ("key", "differs from the cluster's")]);
    assert!(!report.output.stdout.contains("a-key-of"));
    host.sh(format!(
        "cp /etc/slurm/slurm.key {STATE}/slurm.key.previous
        printf '#!/bin/sh\\necho %s.99\\n' \"$(slurmd -V | cut -d. -f1,2)\" >/usr/local/sbin/slurmd; chmod +x /usr/local/sbin/slurmd"
    ));
    Report::of(&host, DOCTOR)
        .and("warning", &[("key", "has not taken the new key"), ("versions", ".99 is installed")]);
    host.sh(format!(
        "rm {STATE}/slurm.key.previous /usr/local/sbin/slurmd; cp -a /root/slurm.key /etc/slurm/; chown 1234 /etc/slurm/slurm.key"
    ));
    Report::of(&host, DOCTOR).and("warning", &[("key", "belongs to uid 1234")]);
    host.sh("chown 401 /etc/slurm/slurm.key; touch /etc/slurm/slurm.jwks");
    Report::of(&host, DOCTOR).and("warning", &[("key", "slurm.jwks")]);

    // With the state file and its spare damaged, the other links are still tested.
    host.sh(format!(
        "rm /etc/slurm/slurm.jwks; cp -a {STATE} /root/state; truncate -s 90 {STATE}/{{,spare/}}state.json"
    ));
    Report::of(&host, DOCTOR)
        .failing(&[("state", "damaged")])
        .passing("credential key slurmd from-slurmctld");
    host.sh(format!("cp /root/state/state.json {STATE}/; echo '{{' | tee {STATE}/{{,spare/}}bundle.json"));
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED, ("bundle", "malformed")])
        .and("skipped", &[("key", "bundle")]);
    host.sh(format!("cp /root/state/bundle.json {STATE}/; systemctl stop slurmd"));
    Report::of(&host, DOCTOR).failing(&[STOPPED, ("slurmd", "not running")]);

    // A sidecar's slurmd and key are not ours to judge.
    let set_mode =
        |mode| host.sh(format!(r#"sed -i 's/"mode": "[a-z]*"/"mode": "{mode}"/' {STATE}/state.json"#));
    set_mode("child");
    Report::of(&host, DOCTOR).failing(&[("agent", "container"), ("slurmd", "not running")]);
    set_mode("external");
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED])
        .and("skipped", &[("key", "operator"), ("slurmd", "operator")]);
    set_mode("systemd");
    host.sh("systemctl start slurm-node-agent");
    finds(&host, DOCTOR, &[]);

    let container = site.prepare(2);
    let _agent = container.spawn(
        "mkdir -p /var/container/run
        exec unshare --pid --fork --mount-proc --kill-child sh -c \
            'mount --bind /var/container/run /run; exec slurm-node-agent run --token-file /lab/tmp/token'",
    );
    site.wait_until_open("n2");
    finds(&container, &format!("nsenter -t $(pgrep -xo slurm-node-agen) -p -m {DOCTOR}"), &[])
        .passing("agent key slurmd to-slurmctld from-slurmctld");

    // slurmctld runs with a key that Kubernetes does not have.
    site.ctl().sh("head -c 1024 /dev/urandom >/etc/slurm/slurm.key; systemctl restart slurmctld");
    finds(&host, DOCTOR, &[("to-slurmctld", "another key")]).passing("key");
}

#[test]
fn faults_between_the_host_and_the_cluster_are_named() {
    let site = Site::new();
    let host = site.join(1);
    host.sh("systemctl kill --signal STOP slurm-node-agent slurmd");
    Report::of(&host, DOCTOR).failing(&[("agent", "does not answer"), ("slurmd", "does not answer")]);
    host.sh("systemctl kill --signal CONT slurm-node-agent slurmd; systemctl stop slurm-node-agent");
    block(&host, "output", "tcp dport 6443");
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED, ("kubernetes", "cannot be reached")])
        .and("skipped", &[("credential", ""), ("clock", ""), ("bundle", ""), ("slurmrestd", "kubernetes")])
        .passing("key slurmd from-slurmctld");
    unblock(&host);
    block(&host, "output", "tcp dport 6817");
    block(&host, "input", "tcp dport 6818");
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED, ("to-slurmctld", "10.77.0.2:6817"), ("from-slurmctld", "10.77.0.11:6818")])
        .passing("names slurmrestd");
    unblock(&host);
    block(&site.ctl(), "input", "tcp dport 6820");
    host.sh("echo AccountingStorageHost=slurm-accounting >>/var/spool/slurmd/conf-cache/slurm.conf");
    Report::of(&host, DOCTOR)
        .failing(&[STOPPED, ("slurmrestd", "through the API server")])
        .and("warning", &[("slurmdbd", "slurm-accounting does not resolve")]);
    unblock(&site.ctl());
    host.sh("echo 10.77.0.2 slurm-accounting >>/etc/hosts");
    Report::of(&host, DOCTOR).and("warning", &[("slurmdbd", "leads to 10.77.0.2")]);
    site.ctl().sh("systemd-run --quiet --unit dbd socat TCP-LISTEN:6819,fork,reuseaddr /dev/null
        until : </dev/tcp/10.77.0.2/6819; do :; done 2>/dev/null");
    Report::of(&host, DOCTOR).passing("slurmdbd");

    host.sh(format!("cp {STATE}/slurm.jwt /root/; sed -i 's/....$/AAAA/' {STATE}/{{,spare/}}slurm.jwt"));
    Report::of(&host, DOCTOR).failing(&[STOPPED, ("slurmrestd", "rejected the credential")]);
    host.sh(format!("cp /root/slurm.jwt {STATE}/; cp /root/slurm.jwt {STATE}/spare/"));
    block_slurmctlds_calls(&site, &host);
    Report::of(&host, DOCTOR).failing(&[STOPPED, ("from-slurmctld", "NOT_RESPONDING")]);
    unblock(&host);
    // A call that was blocked may still arrive, and have slurmd register again.
    let without_record = sna_tests::wait_for("the record to stay deleted", || {
        site.scontrol("delete nodename=n1");
        let report = Report::of(&host, DOCTOR);
        site.node("n1").map_or(Ok(report), |node| Err(format!("{node:?}")))
    });
    without_record.failing(&[STOPPED, ("slurmd", "no record")]);
    translate(&site, &host);
    finds(&host, DOCTOR, &[STOPPED, ("address", "10.77.0.99")]);

    // Credentials stay out of the report wherever somebody has pasted them.
    host.sh(format!(
        r#"scontrol update nodename=n1 state=drain reason="$(cat {STATE}/slurm.jwt)"
        echo "node.address = '$(cat /lab/tmp/token)'" >/etc/slurm-node-agent/config.toml"#
    ));
    // The controller would put a silent host's binding back.
    site.kube().sh(
        "systemctl stop sna-controller; kubectl delete rolebinding sna-hosts sna-host-n1 --ignore-not-found",
    );
    let report =
        finds(&host, DOCTOR, &[STOPPED, ("address", ""), ("settings", ""), ("credential", "revoked")])
            .and("warning", &[("node", "[redacted]")]);
    let secrets = host.sh(format!(
        r#"cd {STATE}; base64 -w0 slurm.key | head -c 24; echo; od -An -tx1 -N12 slurm.key | tr -d ' '
        cut -d. -f3 slurm.jwt; grep '"token"' kubeconfig | cut -d. -f3 | head -c 24; echo; cut -c 40-64 /lab/tmp/token"#
    ));
    assert_eq!(secrets.lines().filter(|secret| secret.len() > 20).count(), 5);
    assert!(secrets.lines().all(|secret| !report.output.stdout.contains(secret)));
}

#[test]
fn faults_of_gpus_are_named() {
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    let host = site.gpu_host(1);
    host.sh(JOIN);
    finds(&host, DOCTOR, &[]).and("ok", &[("gres", "all 4 GPUs")]);
    gpu_host::log_xid(&host, 79);
    finds(&host, DOCTOR, &[("health", "79")]).and("warning", &[("node", "drained")]);
    host.sh("systemctl stop slurm-node-agent; mv /etc/slurm/gres.local /root/");
    Report::of(&host, DOCTOR).failing(&[STOPPED, ("gres", "includes /etc/slurm/gres.local")]);
    host.sh("mv /root/gres.local /etc/slurm/; mv /dev/nvidia3 /dev/away");
    Report::of(&host, DOCTOR).failing(&[STOPPED, ("gres", "no driver or device file")]);
    host.sh("mv /dev/away /dev/nvidia3");

    // A record made while the cluster lacks GresTypes silently has no GPU.
    host.sh("systemctl stop slurmd");
    // Slurm refuses to delete a node that is reserved, as this one is for its Xid.
    site.scontrol("delete reservation=slurm-node-agent_n1");
    site.scontrol("delete nodename=n1");
    site.set_slurm_conf(&[("GresTypes", "")]);
    host.sh("systemctl start slurmd");
    finds(&host, DOCTOR, &[STOPPED, ("gres", "GresTypes=gpu")]).and("warning", &[("bundle", "newest")]);
    finds(&site.kube(), DOCTOR, &[("agent", "Lease"), ("gres", "has 0 GPUs, and the host offers 4")]);
}
