//! From a fault on the host to a drain in Slurm, and back.

use serde_json::json;
use sna_tests::{Host, wait_for};

use crate::support::gpu_host::*;
use crate::support::*;

fn joined_gpu_host(site: &Site) -> Host {
    let host = site.gpu_host(1);
    host.sh(JOIN);
    host
}

fn restart_agent(host: &Host) {
    host.sh("systemctl restart slurm-node-agent");
    wait_for_status(host, "to have checked", |report| {
        condition(report, "Healthy")["status"].as_str().is_some_and(|status| status != "Unknown")
    });
    reconcile_now(host);
}

/// With scenario 16.
#[test]
fn xid_79_drains_and_xid_13_does_not_and_a_restart_forgets_and_repeats_nothing() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = joined_gpu_host(site);
    let job = site.start_job(name);
    log_xid(&host, 13);
    assert_has(&site.wait_for_event(name, "HealthWarning"), &["Xid 13", "0000:12:00"]);
    reconcile_now(&host);
    assert!(!site.node(name).unwrap().is("DRAIN"));

    log_xid(&host, 79);
    let shown = ["Xid 79", "0000:12:00", "resume"];
    assert_has(&site.wait_for_reason(name, "Xid 79").reason, &shown);
    let member = site.wait_for_phase(name, "Draining");
    assert_eq!(condition(&member, "Healthy")["status"], "False");
    assert_has(&text(&condition(&member, "Healthy")["message"]), &shown);
    assert_has(&site.wait_for_event(name, "FaultFound"), &shown);
    assert_has(&host.sh("slurm-node-agent status"), &shown);

    restart_agent(&host);
    assert_has(&site.node(name).unwrap().reason, &["Xid 79"]);
    assert_has(&site.cli(&format!("resume {name}")), &["stays drained", "Xid 79"]);
    job.finish();

    site.scontrol(&format!("update nodename={name} state=resume"));
    site.wait_for_phase(name, "Ready");
    restart_agent(&host);
    site.wait_until_open(name);
    assert_eq!(site.events(name, "FaultFound").len(), 1);
    assert_eq!(site.events(name, "Draining").len(), 1);
}

/// Scenario 20.
#[test]
fn a_fault_from_before_the_agent_started_counts_once_and_a_clean_reboot_ends_it() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = site.gpu_host(1);
    host.sh("rm /run/kmsg; echo '4,2210,91234567,-;NVRM: Xid (PCI:0000:12:00): 79, GPU has fallen off the bus.' >/run/kmsg");
    let output = host.try_sh(JOIN);
    assert!(output.code == 3 && output.stdout.contains("Xid 79"), "{output}");
    assert_eq!(site.events(name, "Resumed"), [""; 0]);

    host.sh("slurm-node-agent resume --wait");
    restart_agent(&host);
    site.wait_until_open(name);

    host.sh("echo '4,2211,99234567,-;NVRM: Xid (PCI:0000:12:00): 48, DBE' >>/run/kmsg");
    let started = site.wait_for_reason(name, "Xid 48").slurmd_start_time;
    host.reboot();
    site.wait_for_node(name, "to return", |node| node.slurmd_start_time > started && node.is_available());
}

/// Scenario 13, with the setting under which Slurm itself would open the node at once.
#[test]
fn a_host_that_boots_without_a_required_mount_takes_no_job() {
    let site = Site::new();
    site.set_slurm_conf(&[("ReturnToService", "2")]);
    site.set_pool(r#"{"health": {"mounts": ["/scratch"], "intervalSeconds": 1, "dampingSeconds": 0}}"#);
    let mount = "mkdir -p /scratch; mount -t tmpfs tmpfs /scratch";
    site.host(1).sh(mount);
    let host = site.join(1);

    site.kube().sh("systemctl stop kube-apiserver");
    let before = site.node("n1").unwrap();
    host.reboot();
    site.wait_for_new_slurmd(&before);
    assert_eq!(site.reservations("n1").len(), 1, "slurmd registered before the node was reserved");
    site.wait_for_reason("n1", "/scratch");
    let job = site.submit_job("n1");
    site.assert_kept_waiting(&job);

    site.restart_api_server();
    host.sh(mount);
    job.finish();
}

/// Scenario 19.
#[test]
fn a_driver_mismatch_drains_with_that_reason_and_keeps_the_gpus_and_the_job() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = joined_gpu_host(site);
    let job = site.start_job(name);
    set_nvml(&host, &json!({"init": "versionMismatch"}));
    assert_has(&site.wait_for_reason(name, "version mismatch").gres, &[":4"]);
    assert_eq!(site.wait_for_phase(name, "Draining")["status"]["hardware"]["gpus"], 4);
    job.finish();
    set_nvml(&host, &nvml_gpus());
    site.wait_until_open(name);
}

/// Scenario 17.
#[test]
fn a_hung_driver_is_a_fault_and_hangs_only_one_child() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = joined_gpu_host(site);
    host.write("/etc/slurm-node-agent/config.toml", "health.gpu_timeout_seconds = 5");
    reconcile_now(&host);
    set_nvml(&host, &json!({"init": "hang"}));
    site.cli(&format!("drain {name} --reason 'still listening' --wait"));
    site.cli(&format!("resume {name}"));
    wait_for("the timeout to count", || {
        assert!(host.sh("pgrep -fc 'read-[n]vml' || true").parse::<u32>().unwrap() <= 1);
        site.node(name).filter(|node| node.reason.contains("did not answer NVML")).ok_or_else(String::new)
    });
}

#[test]
fn a_latched_fault_survives_a_reinstall_with_the_baseline() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = joined_gpu_host(site);
    let mut sick = nvml_gpus();
    sick["gpus"][1]["remappedRows"] = json!({"failed": true});
    set_nvml(&host, &sick);
    site.wait_for_member(name, "to keep it", |member| {
        member["status"]["agent"]["health"]["latched"][0].is_object()
    });
    assert!(site.kubectl(&format!("get nsm {name} -o json | jq -c .")).len() < 8192);

    host.sh("systemctl stop slurm-node-agent; rm -r /var/lib/slurm-node-agent");
    set_nvml(&host, &nvml_gpus());
    site.wait_for_phase(name, "Unknown");
    assert_has(&host.try_sh(format!("{JOIN} --migrate")).stdout, &["failed to remap"]);
    site.wait_for_reason(name, "failed to remap");
}

#[test]
fn site_scripts_units_users_and_expectations_drain_and_recover() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let (site, name) = (site.in_own_pool(), site.name(1));
    let host = site.join(1);
    site.set_pool(r#"{"health": {"intervalSeconds": 1, "dampingSeconds": 0, "scriptIntervalSeconds": 1}}"#);
    let script = "/etc/slurm-node-agent/checks.d/fans";
    let faults = [
        (
            format!("install -D /dev/stdin {script} <<<$'#!/bin/sh\\necho fan 3 stopped; exit 2'"),
            "{}",
            "fan 3 stopped",
            format!("rm {script}"),
        ),
        (
            ":".to_owned(),
            r#"{"health": {"units": ["sssd"]}}"#,
            "sssd",
            "systemd-run --quiet --unit sssd sleep 600".to_owned(),
        ),
        (":".to_owned(), r#"{"health": {"users": ["alice"]}}"#, "alice", "useradd alice".to_owned()),
    ];
    for (cause, policy, reason, mend) in faults {
        host.sh(cause);
        site.set_pool(policy);
        site.wait_for_reason(name, reason);
        host.sh(mend);
        site.wait_until_open(name);
    }
    site.set_pool(r#"{"expect": {"gpus": 8}}"#);
    site.wait_for_reason(name, "0 instead of 8");
}

#[test]
fn a_slurm_uid_that_changes_after_the_join_drains() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    let host = site.join(1);
    host.sh("usermod -u 64030 slurm; systemctl restart slurm-node-agent");
    site.wait_for_reason(name, "usermod -u 401 slurm");
}
