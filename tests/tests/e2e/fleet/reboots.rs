//! Reboots: rolling, for a repair, and by a person.

use sna_tests::{Host, wait_for};

use super::{Fleet, NAMES, hook_runs, set_hook};
use crate::support::replicas::{CLUSTER, Replica, leader_of};
use crate::support::*;

fn boots(host: &Host) -> usize {
    host.sh("wc -l </var/log/boots").parse().unwrap()
}

fn count_boots(host: &Host) {
    host.write("/etc/tmpfiles.d/boots.conf", "w+ /var/log/boots - - - - boot\\n");
    host.write("/var/log/boots", "");
}

pub fn roll_across_a_failover(fleet: &Fleet) {
    Replica::Second.start(fleet);
    for host in &fleet.hosts {
        count_boots(host);
        // As an upgrade of the agent's package would.
        set_hook(host, "before-reboot", "systemctl restart slurm-node-agent");
    }
    let job = fleet.start_job("n1");
    fleet.mark_log();
    let mut command =
        fleet.kube().within(std::time::Duration::from_secs(240)).spawn("slurm-node-agent reboot 'n[1-6]'");
    wait_for_progress(&command, "rebooting");
    leader_of(fleet, CLUSTER).signal(fleet, "KILL");
    fleet.boot_hosts_until("all but the busy host to reboot", || command.stdout().lines().count() == 5);
    wait_for_progress(&command, &format!("n1: waiting for job {}", job.id()));
    job.finish();
    fleet.boot_hosts_until("the reboots", || !command.is_running());
    let output = command.finish();
    assert!(output.success(), "{output}");
    assert_eq!(fleet.hosts.iter().map(boots).collect::<Vec<_>>(), [1; 6]);
    assert_eq!(hook_runs(fleet, "before-reboot"), NAMES);
    fleet.assert_within_budget();
}

fn boot_until(site: &Site, name: &str, what: &str, test: impl Fn(&serde_json::Value) -> bool) {
    wait_for(what, || {
        site.boot_hosts();
        Some(site.member(name)).filter(&test).map(drop).ok_or_else(|| site.member(name).to_string())
    });
}

fn wait_for_work(site: &Site, name: &str, field: &str, part: &str) {
    site.wait_for_member(name, part, |member| text(&member["status"]["agent"]["work"][field]).contains(part));
}

#[test]
fn a_reboot_waits_for_its_window_its_hook_and_a_usable_slurmd() {
    let site = Site::new();
    let host = site.prepare(1);
    let pretend = |version: &str| {
        host.write(
            "/run/slurmd",
            format!(
                "#!/bin/sh\n[ \"$1\" != -V ] || exec echo slurm {version}\nexec /usr/sbin/slurmd \"$@\"\n"
            ),
        );
        host.sh("install /run/slurmd /usr/local/sbin/new; mv /usr/local/sbin/new /usr/local/sbin/slurmd");
        site.wait_for_member("n1", version, |member| member["status"]["agent"]["installedSlurmd"] == version);
    };
    host.sh("ln -s /usr/sbin/slurmd /usr/local/sbin/slurmd");
    site.join(1);
    count_boots(&host);

    pretend("24.11.5");
    assert_has(
        &site.wait_for_pool("VersionsSupported", |_, found| found["reason"] == "AtWindowEdge"),
        &["n1", "24.11"],
    );
    pretend("27.05.0");
    site.wait_for_pool("VersionsSupported", |_, found| found["reason"] == "OutsideWindow");
    assert_has(&site.cli("members"), &["26.05.", "27.05.0"]);
    assert_error(
        &site.kube().try_sh("slurm-node-agent restart n1"),
        &["nothing was changed", "newer than slurmctld"],
    );
    let now = site.kube().sh("date -u +%FT%TZ");
    site.set_pool(&format!(r#"{{"rollout": {{"restartAt": "{now}"}}}}"#));
    site.wait_for_message("n1", "ConfigApplied", "the restart is refused: slurmd 27.05 is newer");
    let pid = slurmd_pid(&host);
    pretend("26.05.9");
    site.wait_for_member("n1", "to restart", |member| {
        member["status"]["agent"]["work"]["restartedFor"] == now && member["status"]["phase"] == "Ready"
    });
    assert_ne!(slurmd_pid(&host), pid);
    let on_terminal = "TERM=xterm socat -u 'EXEC:slurm-node-agent restart n1,pty,stderr' - || true";
    assert_has(&site.kube().sh(on_terminal), &["0 of 1 hosts", "n1 has restarted slurmd", "1 of 1 hosts"]);

    // The file outlives the reboot, and must cause no second one.
    let day = site.kube().sh("LC_ALL=C date -ud '3 days' +%a");
    site.set_pool(&format!(r#"{{"rollout": {{"rebootRequiredFile": "/etc/reboot-required", "rebootWindows": [{{"days": ["{day}"], "start": "01:00", "end": "02:00"}}]}}}}"#));
    set_hook(&host, "before-reboot", "exit 1");
    host.sh("touch /etc/reboot-required");
    wait_for_work(&site, "n1", "message", "waiting for a reboot window");
    assert!(site.node("n1").unwrap().is_available());
    site.set_pool(r#"{"rollout": {"rebootWindows": null}}"#);
    let halted = site.wait_for_pool("RolloutHealthy", |_, healthy| healthy["status"] == "False");
    assert_has(&halted, &["before-reboot failed", "logs NAME --hook before-reboot"]);
    assert_eq!(
        (site.node("n1").unwrap().reason, boots(&host)),
        ("rebooting [slurm-node-agent]".to_owned(), 0)
    );
    for (machine, command) in [(site.kube(), "members"), (site.kube(), "status n1"), (host.clone(), "status")]
    {
        assert_has(&machine.sh(format!("slurm-node-agent {command}")), &["before-reboot failed"]);
    }
    for machine in [site.kube(), host.clone()] {
        let output = machine.try_sh("slurm-node-agent doctor");
        assert!(!output.success() && output.stdout.contains("before-reboot failed"), "{output}");
    }
    set_hook(&host, "before-reboot", "");
    boot_until(&site, "n1", "the reboot", |member| {
        member["status"]["phase"] == "Ready" && member["status"]["agent"]["work"]["pending"].is_null()
    });
    assert_eq!((boots(&host), hook_runs(&site, "before-reboot").len()), (1, 2));
}

/// Scenario 16.
#[test]
fn repair_gives_up_and_a_clean_shutdown_drains_first() {
    let site = Site::new();
    site.set_pool(r#"{"rollout": {"repairReboots": 2}, "health": {"resumeAfterOutage": false}}"#);
    let (sick, other) = (site.prepare(1), site.join(2));
    sick.write("/var/log/kmsg", "");
    sick.write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/var/log/kmsg'");
    site.join(1);
    count_boots(&sick);
    let job = site.start_job("n1");
    sick.write(
        "/etc/tmpfiles.d/xid.conf",
        "w+ /var/log/kmsg - - - - NVRM: Xid (PCI:0000:12:00): 79, pid=1, stand-in\\n",
    );
    sick.sh("systemd-tmpfiles --create xid.conf");
    wait_for_work(&site, "n1", "message", "waiting for jobs to end, and will then reboot for a repair");
    job.finish();

    other.sh("systemctl restart slurm-node-agent");
    assert!(site.node("n2").unwrap().is_available(), "the agent's own restart drained the node");
    other.try_sh("systemctl poweroff");
    site.wait_for_reason("n2", "shutting down [slurm-node-agent]");

    boot_until(&site, "n1", "the repairs", |member| {
        text(&condition(member, "Ready")["message"]).contains("no repair that the pool allows has mended")
    });
    assert_eq!(boots(&sick), 2);
    site.runs_a_job("n2");
    sick.sh("slurm-node-agent repaired --wait; systemctl restart slurm-node-agent");
    site.runs_a_job("n1");
    assert_eq!(boots(&sick), 2);
}
