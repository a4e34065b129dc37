//! Login hosts: sackd and the key, and no node.

use serde_json::Value;
use sna_tests::{Host, wait_for};

use crate::support::*;

const JOIN_AS_LOGIN: &str = "slurm-node-agent join --role login --token-file /lab/tmp/token";

/// See "Failed lookups" in docs/lab.md.
fn spare_slurmctld_the_lookup(site: &Site, host: &Host) {
    site.ctl().sh(format!("echo 127.0.0.2 {} >>/etc/hosts", host.name()));
}

#[track_caller]
pub fn join_login_host(site: &Site, number: usize) -> Host {
    let host = site.host(number);
    spare_slurmctld_the_lookup(site, &host);
    host.write("/etc/slurm-node-agent/conf.d/00-lab.toml", "kubernetes.heartbeat_seconds = 1\n");
    assert_has(&host.sh(JOIN_AS_LOGIN), &["as a login host", "Users can submit jobs"]);
    host
}

/// The checks of a `doctor` command that have this status, each as `name: message`.
#[track_caller]
pub fn doctor_finds(host: &Host, arguments: &str, status: &str) -> Vec<String> {
    let output = host.try_sh(format!("slurm-node-agent doctor {arguments} -o json"));
    let report: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("no report: {output}"));
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == status);
    checks.map(|check| format!("{}: {}", text(&check["name"]), text(&check["message"]))).collect()
}

#[track_caller]
fn wait_until_succeeds(host: &Host, script: &str) {
    wait_for(&format!("`{script}` on {}", host.name()), || {
        let output = host.try_sh(script);
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
}

#[test]
fn a_login_host_submits_jobs_counts_as_no_node_and_leaves_no_trace() {
    let site = Site::new();
    let (node, login) = (site.join(1), site.prepare(2));
    login.sh("echo 'an older key' >/etc/slurm/slurm.key; printf 'ClusterName=old\\nSlurmctldHost=old\\n' >/etc/slurm/slurm.conf
        usermod -u 64030 slurm; mv /usr/sbin/sackd /root/");
    site.refuses(&login, JOIN_AS_LOGIN, &["sackd is not installed", "--migrate", "--fix"]);
    login.sh("mv /root/sackd /usr/sbin/");
    let (before, join) = (snapshot(&login), format!("{JOIN_AS_LOGIN} --migrate --fix"));
    site.refuses(&login, &format!("{join} --name n1"), &["n1 is a compute host"]);
    assert_error(&node.try_sh(JOIN_AS_LOGIN), &["has joined as a compute host"]);
    assert_has(
        &login.sh(format!("{join} --dry-run")),
        &[
            "create the NodeSetMember n2 as a login host",
            "from 64030 to 401",
            "move /etc/slurm/slurm.conf",
            "write /etc/slurm/slurm.key",
            "10.77.0.2 slurm-controller.slurm",
            "enable and start sackd.service",
        ],
    );
    assert_restored(&login, &before);

    spare_slurmctld_the_lookup(&site, &login);
    login.sh(&join);
    assert_eq!(login.sh("srun hostname"), "n1");
    assert_eq!(login.sh("setpriv --reuid 65534 --regid 65534 --clear-groups sinfo -hN -o %N"), "n1");
    assert_has(&login.sh(&join), &["Users can submit jobs"]);
    assert_error(&login.try_sh(JOIN), &["--role login"]);
    assert_has(&login.sh("slurm-node-agent status"), &["Login host:", "Ready", "connected"]);
    assert_eq!(status(&login)["role"], "login");

    let member = site.wait_for_phase("n2", "Ready");
    assert_has(&site.cli("members n2"), &["Ready", "login host"]);
    site.set_pool(r#"{"replicas": 1}"#);
    site.wait_for_pool("ConfigApplied", |pool, applied| {
        applied["status"] == "True"
            && applied["observedGeneration"] == pool["metadata"]["generation"]
            && ["hosts", "readyHosts", "replicas"].iter().all(|count| pool["status"][count] == 1)
    });
    assert!(member["status"]["slurm"].is_null() && site.node("n1").unwrap().is_available());
    for host in [&login, &site.kube()] {
        assert_eq!([doctor_finds(host, "", "failed"), doctor_finds(host, "", "warning")].concat(), [""; 0]);
    }
    assert_has(
        &doctor_finds(&login, "", "ok").join("\n"),
        &["sackd: running", "slurmctld answers", "paths:"],
    );

    for command in ["drain n2 --reason x", "resume n2", "reboot n2", "restart n2"] {
        assert_error(&site.kube().try_sh(format!("slurm-node-agent {command}")), &["n2 is a login host"]);
    }
    assert_error(&login.try_sh("slurm-node-agent drain --reason x"), &["this is a login host"]);
    let patch = r#"kubectl patch nsm n2 --type merge -p '{"spec": {"drain": {"x": {"reason": "y"}}}}'"#;
    assert_has(&site.kube().try_sh(patch).stderr, &["a login host is no Slurm node"]);
    assert_eq!(site.cli("drain --all --reason x --wait"), "n1 is drained.");

    assert_has(&login.sh("slurm-node-agent leave"), &["n2 has left"]);
    site.assert_gone("n2");
    assert_restored(&login, &before);
    login.sh(&join);
    assert_eq!(site.cli("remove n2"), "n2 is removed.");
    site.assert_gone("n2");
    assert_restored(&login, &before);
    assert_eq!(login.try_sh("systemctl is-active sackd").stdout.trim(), "inactive");
}

#[test]
fn a_login_host_follows_the_cluster_and_boots_without_kubernetes() {
    const ANSWERS: &str = "scontrol ping";
    let site = Site::new();
    let (login, ctl) = (join_login_host(&site, 1), site.ctl());
    site.set_slurm_conf(&[("KillWait", "17")]);
    wait_until_succeeds(&login, "grep -x KillWait=17 /run/slurm/conf/slurm.conf");

    // The Secret changes first, and slurmctld only at its restart.
    site.kube().sh(
        r#"head -c 1024 /dev/urandom >/lab/tmp/new.key
        kubectl patch secret slurm-auth-slurm -p "{\"data\": {\"slurm.key\": \"$(base64 -w0 /lab/tmp/new.key)\"}}""#,
    );
    site.wait_for_message("n1", "ConfigApplied", "has a new slurm.key");
    login.sh(format!(
        "systemctl restart slurm-node-agent; cmp /lab/slurm.key /etc/slurm/slurm.key; {ANSWERS}"
    ));
    assert_has(&doctor_finds(&login, "", "warning").join("\n"), &["sackd keeps the previous one"]);
    ctl.sh("cat /lab/tmp/new.key >/etc/slurm/slurm.key; systemctl restart slurmctld");
    site.wait_for_message("n1", "ConfigApplied", "in force");
    login.sh(format!("cmp /lab/tmp/new.key /etc/slurm/slurm.key; {ANSWERS}"));

    site.set_pool(r#"{"slurmctld": {"address": "10.77.0.3"}}"#);
    site.wait_for_message("n1", "ConfigApplied", "sackd stays with slurmctld at 10.77.0.2");
    login.sh(ANSWERS);
    ctl.sh("ip address add 10.77.0.3/24 dev eth0");
    site.wait_for_message("n1", "ConfigApplied", "in force");
    login.sh(
        "nft 'table ip lab { chain out { type filter hook output priority 0; ip daddr 10.77.0.2 drop; }; }'",
    );
    wait_until_succeeds(&login, &format!("pgrep -f 'sackd.*10.77.0.[3]' && {ANSWERS}"));

    login.sh("systemctl stop slurm-node-agent sackd");
    assert_has(&doctor_finds(&login, "", "failed").join("\n"), &["sackd is not running"]);
    login.sh("systemctl start slurm-node-agent");
    wait_until_succeeds(&login, ANSWERS);

    site.kube().sh("systemctl stop kube-apiserver");
    login.reboot();
    let report = wait_for_status(&login, "to be ready", |report| report["phase"] == "Ready");
    assert_ne!(report["kubernetes"], "connected");
    login.sh(format!("{ANSWERS}; systemctl disable slurm-node-agent"));
    login.reboot();
    wait_until_succeeds(&login, ANSWERS);
}
