//! The power, against sushy-tools' Redfish emulator.

use std::time::Duration;

use sna_tests::{Host, wait_for, wait_for_within};

use super::wait_for_steps;
use crate::support::*;

/// The emulator takes up to 11 s for each change, and the host then has to boot.
const CYCLE: Duration = Duration::from_secs(120);

fn boot_id(host: &Host) -> String {
    host.sh("cat /proc/sys/kernel/random/boot_id")
}

/// The requests that the host's BMC has had to switch it.
fn switches(site: &Site, name: &str) -> usize {
    site.ctl().sh(format!("journalctl -u {name}-bmc | grep -c 'POST /redfish' || true")).parse().unwrap()
}

fn set_login(site: &Site, key: &str, value: &str) {
    site.kubectl(&format!(r#"patch secret bmcs -p '{{"stringData": {{"{key}": "{value}"}}}}'"#));
}

/// Scales the pool down by one. A host that is drained goes into standby first.
fn stand_by(site: &Site, name: &str) {
    site.cli(&format!("drain {name} --reason spare"));
    site.set_pool(r#"{"replicas": 1}"#);
    site.wait_for_member(name, "to stand by", |member| member["spec"]["assigned"]["standby"] == true);
    site.cli(&format!("resume {name}"));
}

fn wait_for_bmc(site: &Site, name: &str, reason: &str) -> String {
    let member = site.wait_for_member(name, reason, |member| member["status"]["bmc"]["reason"] == reason);
    text(&member["status"]["bmc"]["message"])
}

fn wait_for_power(site: &Site, name: &str, what: &str, test: impl Fn(&serde_json::Value) -> bool) {
    wait_for_within(CYCLE, what, || {
        Some(site.member(name)).filter(&test).map(drop).ok_or_else(|| site.member(name).to_string())
    });
}

fn with_bmcs() -> (Site, [Host; 2]) {
    let site = Site::new();
    site.set_slurm_conf(&[("SlurmdTimeout", "10"), QUICK_BACKFILL]);
    let hosts = site.join_all([1, 2]);
    hosts.iter().for_each(Host::add_bmc);
    site.set_pool(
        r#"{"bmc": {"secretName": "bmcs", "powerOffStandby": true}, "repair": {"powerCycle": true, "hungSeconds": 1}}"#,
    );
    (site, hosts)
}

#[test]
fn a_hung_host_is_cycled_and_standby_switches_one_off_and_on() {
    let (site, [hung, spare]) = with_bmcs();
    wait_for_bmc(&site, "n1", "Confirmed");
    site.wait_for_pool("BmcsUsable", |_, usable| usable["status"] == "True");

    let spares_job = site.start_job("n2");
    stand_by(&site, "n2");
    site.wait_for_phase("n2", "Draining");
    assert_eq!(switches(&site, "n2"), 0);
    spares_job.finish();
    wait_for_power(&site, "n2", "to be off", |member| member["spec"]["assigned"]["power"]["stage"] == "Off");
    spare.wait_until_off();
    assert_has(&site.cli("doctor n2"), &["switched the host off"]);

    // Only its agent is silent, so it may run a job.
    let (boot, job) = (boot_id(&hung), site.start_job("n1"));
    hung.sh("systemctl kill --signal STOP slurm-node-agent");
    site.wait_for_member("n1", "to be silent", |member| {
        condition(member, "Ready")["reason"] == "AgentSilent"
    });

    site.set_pool(r#"{"replicas": null}"#);
    wait_for_power(&site, "n2", "to be on", |member| member["status"]["phase"] == "Ready");

    job.finish();
    assert_eq!(switches(&site, "n1"), 0);
    hung.hang();
    wait_for_power(&site, "n1", "the order", |member| member["spec"]["assigned"]["power"]["cause"] == "Hung");
    for name in ["n1", "n2"] {
        wait_for_power(&site, name, "to return", |member| {
            member["status"]["phase"] == "Ready" && member["spec"]["assigned"]["power"].is_null()
        });
        site.runs_a_job(name);
        assert_eq!(switches(&site, name), 2);
    }
    assert_ne!(boot_id(&hung), boot);
    assert_eq!(wait_for_steps(&site, "n1", &["PowerCycle: done"])["faults"][0]["check"], "hung");
}

#[test]
fn a_bmc_that_cannot_be_trusted_or_used_switches_nothing() {
    let (site, [host, _]) = with_bmcs();
    wait_for_bmc(&site, "n1", "Confirmed");
    set_login(&site, "n1.password", "guessed-wrongly");
    wait_for_bmc(&site, "n1", "Unauthorized");
    // From here on the host asks to be switched off.
    stand_by(&site, "n1");
    site.wait_for_member("n1", "to ask", |member| {
        member["status"]["agent"]["work"]["wantsPower"] == "Standby"
    });
    let says = |reason: &str, part: &str| {
        assert_has(&wait_for_bmc(&site, "n1", reason), &[part]);
        site.wait_for_pool("BmcsUsable", |_, usable| {
            usable["status"] == "False"
                && ["n1", part].iter().all(|part| text(&usable["message"]).contains(part))
        });
    };
    says("Unauthorized", "refuses the username and password");

    set_login(&site, "n1.address", "n2-bmc");
    set_login(&site, "n1.password", "lab-bmc-password");
    says("WrongMachine", "another machine's");

    site.kube().sh("echo 10.77.0.201 impostor >>/etc/hosts");
    set_login(&site, "n1.address", "impostor");
    says("Untrusted", "is not trusted");

    site.ctl().sh("systemctl kill --signal STOP n1-bmc");
    set_login(&site, "n1.address", "n1-bmc");
    says("Unreachable", "has not answered in 15 s");
    assert_eq!((switches(&site, "n1"), switches(&site, "n2"), host.is_off()), (0, 0, false));

    let shown = site.kube().sh("kubectl get nsm,hostpools,events -o yaml; journalctl -u sna-controller");
    assert!(!shown.contains("guessed-wrongly") && !shown.contains("lab-bmc-password"));
    site.ctl().sh("systemctl kill --signal CONT n1-bmc");
    set_login(&site, "n1.address", "10.77.0.201");
    wait_for("the mended BMC to be used", || {
        (switches(&site, "n1") == 1).then_some(()).ok_or_else(String::new)
    });
}
