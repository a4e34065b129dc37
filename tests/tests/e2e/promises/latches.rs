//! A latched fault ends only when somebody who could have seen it says that it is fixed.

use sna_tests::Host;

use crate::support::faults::*;
use crate::support::*;

/// Once the agent has read Slurm, the fault still closes the node. A resume then ends it.
#[track_caller]
fn assert_latched(site: &Site, host: &Host, fault: &str) {
    let name = host.name();
    reconcile_now(host);
    assert_has(&status(host)["findings"].to_string(), &[fault]);
    site.wait_for_reason(name, fault);
    site.wait_until_reserved(name);
    let job = site.submit_job(name);
    site.assert_kept_waiting(&job);
    site.scontrol(&format!("update nodename={name} state=resume"));
    reconcile_now(host);
    job.finish();
}

#[test]
fn a_resume_does_not_clear_a_fault_that_came_after_it() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join_with_kernel_log(1), site.name(1));
    log_xid_on(&host, 2, 79);
    site.wait_for_reason(name, "Xid 79");
    reconcile_now(&host);
    // So that the agent learns of both at once.
    host.sh("systemctl kill --kill-whom main --signal STOP slurm-node-agent");
    site.scontrol(&format!("update nodename={name} state=resume"));
    log_xid_on(&host, 3, 48);
    host.sh("systemctl kill --kill-whom main --signal CONT slurm-node-agent");
    site.wait_for_reason(name, "Xid 48");
    assert_latched(site, &host, "Xid 48");
}

/// Without the controller, nothing tells the agent of the resume before the new fault does.
#[test]
fn a_resume_does_not_clear_a_later_fault_while_the_controller_is_down() {
    let site = Site::new();
    let host = site.join_with_kernel_log(1);
    site.kube().sh("systemctl stop sna-controller");
    log_xid_on(&host, 2, 79);
    site.wait_for_reason("n1", "Xid 79");
    reconcile_now(&host);
    site.scontrol("update nodename=n1 state=resume");
    log_xid_on(&host, 3, 48);
    site.wait_for_reason("n1", "Xid 48");
    assert_latched(&site, &host, "Xid 48");
}

/// slurmctld saves each of its files some seconds late. Putting back older ones makes the loss certain.
#[test]
fn a_drain_that_slurmctld_lost_in_a_crash_is_not_taken_for_a_resume() {
    let site = Site::new();
    let host = site.join_with_kernel_log(1);
    for (gpu, lost) in [(2, "node_state resv_state"), (3, "node_state")] {
        site.wait_until_open("n1");
        site.ctl().sh(
            "systemctl stop slurmctld; cp -aT /var/spool/slurmctld/slurm_slurm /run/saved; systemctl start slurmctld",
        );
        log_xid_on(&host, gpu, 79);
        site.wait_for_reason("n1", "Xid 79");
        reconcile_now(&host);
        site.ctl().sh(format!(
            "systemctl kill --signal KILL slurmctld; systemctl stop slurmctld
            cd /run/saved; cp -a {lost} /var/spool/slurmctld/slurm_slurm/
            systemctl start slurmctld; until scontrol ping; do sleep 0.1; done"
        ));
        assert_latched(&site, &host, "Xid 79");
    }
}

#[test]
fn an_xid_under_an_administrators_drain_outlasts_that_drain() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join_with_kernel_log(1), site.name(1));
    site.scontrol(&format!("update nodename={name} state=drain reason='bad cable'"));
    let job = site.submit_job(name);
    log_xid_on(&host, 2, 79);
    wait_for_finding(&host, "Xid 79");
    reconcile_now(&host);
    assert_eq!(site.node(name).unwrap().reason, "bad cable");

    site.scontrol(&format!("update nodename={name} state=resume"));
    site.assert_kept_waiting(&job);
    site.wait_for_reason(name, "Xid 79");
    assert_latched(site, &host, "Xid 79");
    job.finish();
}

#[test]
fn a_fault_that_needs_a_new_part_outlives_a_power_cut() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let (host, name) = (site.join_with_kernel_log(1), site.name(1));
    log_xid_on(&host, 2, 64);
    let before = site.wait_for_reason(name, "Xid 64");
    host.reboot();
    site.wait_for_new_slurmd(&before);
    assert_latched(site, &host, "Xid 64");
}
