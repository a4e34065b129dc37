//! slurmd serves while the agent waits for something else, or has lost its memory.

use sna_tests::wait_for;

use crate::support::faults::*;
use crate::support::*;

#[test]
fn an_xid_does_not_wait_for_a_slow_script_after_a_restart() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.host(1), site.name(1));
    host.write(CONFIG, "health.script_timeout_seconds = 300");
    install_script(
        &host,
        &format!("{CHECKS}/slow"),
        "[ ! -e /run/slow ] || { echo >>/run/began; sleep 290; }",
    );
    site.join_with_kernel_log(1);
    host.sh("systemctl stop slurm-node-agent; touch /run/slow; systemctl start --no-block slurm-node-agent");
    wait_for("the script to begin", || {
        (count_lines(&host, "/run/began") > 0).then_some(()).ok_or_else(String::new)
    });

    log_xid_on(&host, 2, 79);
    site.wait_for_reason(name, "Xid 79");
    site.wait_until_reserved(name);
}

#[test]
fn a_fault_closes_the_host_while_packets_to_kubernetes_are_dropped() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join_with_kernel_log(1), site.name(1));
    assert_eq!(status(&host)["route"], "proxy");
    drop_packets_to_kubernetes(&host);
    log_xid_on(&host, 2, 79);
    site.wait_for_reason(name, "Xid 79");
    site.wait_until_reserved(name);

    end_outage(&host);
    site.wait_for_message(name, "Healthy", "Xid 79");
}

/// The lost state may have held a fault, and no check runs any more.
#[test]
fn a_host_whose_state_is_damaged_is_closed() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join(1), site.name(1));
    let (running, slurmd) = (site.start_job(name), slurmd_pid(&host));
    host.sh(format!(
        "systemctl stop slurm-node-agent; truncate -s 90 {STATE}/{{,spare/}}state.json
        systemctl start --no-block slurm-node-agent"
    ));
    site.wait_until_reserved(name);
    site.assert_kept_waiting(&site.submit_job(name));
    assert_eq!(slurmd_pid(&host), slurmd);
    running.finish();
}

/// The saved state has only a fault that has since been mended, so it seems to account for the reservation.
#[test]
fn a_hold_that_could_not_be_saved_outlasts_the_agent() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.host(1), site.name(1));
    host.write(CONFIG, "health = {units = ['sssd'], damping_seconds = 0}");
    add_sssd(&host);
    site.join(1).sh("systemctl stop sssd");
    site.wait_until_reserved(name);
    reconcile_now(&host);
    host.sh(format!("mount --bind -o ro {STATE} {STATE}"));
    site.cli(&format!("drain {name} --reason unsaved"));
    site.wait_for_member(name, "to say that it cannot save", |member| {
        condition(member, "ConfigApplied")["reason"] == "StateNotSaved"
    });

    drop_packets_to_kubernetes(&host);
    host.sh(format!("systemctl stop slurm-node-agent; umount -l {STATE}; systemctl start sssd"));
    site.scontrol(&format!("update nodename={name} state=resume"));
    host.sh("systemctl start slurm-node-agent");
    wait_for_status(&host, "to pass its checks, and give Kubernetes up", |report| {
        condition(report, "Healthy")["status"] == "True"
            && text(&report["kubernetes"]).contains("cannot be reached")
    });
    reconcile_now(&host);
    site.wait_until_reserved(name);

    end_outage(&host);
    site.wait_for_reason(name, "unsaved");
}
