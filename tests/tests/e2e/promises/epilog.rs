//! Slurm's drain for a failed epilog does nothing on a drained node, and must not be lost under ours.

use sna_tests::{Host, Job, SlurmNode, wait_for};

use crate::support::faults::*;
use crate::support::labs::{EPILOG, REBOOT_PROGRAM};
use crate::support::*;

fn busy_host(site: &Site) -> (Host, Job) {
    install_script(&site.host(1), EPILOG, "[ ! -e /run/epilog-fails ]");
    (site.join(1), site.start_job(site.name(1)))
}

#[track_caller]
fn wait_until_listed(site: &Site, name: &str, reason: &str) -> SlurmNode {
    site.wait_for_node(name, &format!("to be closed for {reason:?}"), |node| {
        (node.is("FAIL") || node.is("DRAIN")) && node.reason.contains(reason)
    })
}

#[track_caller]
fn end_with_a_failed_epilog(site: &Site, host: &Host, job: &Job) {
    host.sh("touch /run/epilog-fails");
    job.finish();
    site.wait_for_node(host.name(), "to end the epilog", |node| !node.is("COMPLETING"));
    host.sh("rm /run/epilog-fails");
}

/// With no hold of ours left, the node stays drained until an administrator resumes it.
#[track_caller]
fn assert_left_to_the_administrator(site: &Site, host: &Host) {
    let name = host.name();
    site.wait_until_unreserved(name);
    site.wait_for_node(name, "to be drained for the epilog alone", |node| {
        node.is("DRAIN") && node.reason.contains("Epilog error") && !node.reason.contains("slurm-node-agent")
    });
    let job = site.submit_job(name);
    reconcile_now(host);
    site.assert_kept_waiting(&job);
    site.scontrol(&format!("update nodename={name} state=resume"));
    job.finish();
}

#[test]
fn a_failure_outlasts_planned_work() {
    let site = &Site::shared(&labs::WITH_EPILOG);
    let ((host, job), name) = (busy_host(site), site.name(1));
    let memory = site.node(name).unwrap().real_memory;
    // With a time limit, the node would stay open until the job's end.
    site.scontrol(&format!("update job {} TimeLimit=UNLIMITED", job.id()));
    host.write(CONFIG, "reserved.memory_mib = 2048");
    wait_for("the work to close the node", || {
        let node = site.node(name).unwrap();
        if node.is("DRAIN") || !site.reservations(name).is_empty() {
            Ok(())
        } else {
            Err(format!("{node:?}"))
        }
    });
    end_with_a_failed_epilog(site, &host, &job);
    site.wait_for_node(name, "to be made anew", |node| node.real_memory < memory);
    assert_left_to_the_administrator(site, &host);
}

#[test]
fn a_failure_outlasts_a_fault_that_mends_itself() {
    let site = &Site::shared(&labs::WITH_EPILOG);
    add_sssd(&site.host(1));
    site.host(1).write(CONFIG, format!("{EAGER}health.units = ['sssd']"));
    let (host, job) = busy_host(site);
    host.sh("systemctl stop sssd");
    wait_until_listed(site, host.name(), "sssd");
    end_with_a_failed_epilog(site, &host, &job);
    host.sh("systemctl start sssd");
    assert_left_to_the_administrator(site, &host);
}

#[test]
fn a_failure_outlasts_a_hold_that_is_lifted() {
    let site = &Site::shared(&labs::WITH_EPILOG);
    let ((host, job), name) = (busy_host(site), site.name(1));
    site.cli(&format!("drain {name} --reason nightly"));
    wait_until_listed(site, name, "nightly");
    end_with_a_failed_epilog(site, &host, &job);
    site.cli(&format!("resume {name}"));
    assert_left_to_the_administrator(site, &host);
}

#[test]
fn a_hold_shows_as_fail_under_a_job_and_as_drain_after_it() {
    let site = &Site::shared(&labs::WITH_EPILOG);
    let ((_, job), name) = (busy_host(site), site.name(1));
    site.cli(&format!("drain {name} --reason nightly"));
    let node = wait_until_listed(site, name, "nightly");
    assert!(node.is("FAIL") && !node.is("DRAIN"), "{node:?}");
    assert_has(&site.ctl().sh(format!("sinfo -Rh -n {name} -o %E")), &["admin: nightly [slurm-node-agent]"]);
    site.wait_until_reserved(name);

    job.finish();
    assert_eq!(site.wait_for_reason(name, "nightly").reason, "admin: nightly [slurm-node-agent]");
    site.cli(&format!("resume {name}"));
    site.runs_a_job(name);
}

#[test]
fn the_agents_fail_is_still_its_own_after_a_cancelled_reboot_has_erased_the_reason() {
    let site = &Site::new();
    site.set_slurm_conf(&[("Epilog", EPILOG), ("RebootProgram", REBOOT_PROGRAM)]);
    let (host, job) = busy_host(site);
    site.cli("drain n1 --reason nightly");
    wait_until_listed(site, "n1", "nightly");
    reconcile_now(&host);
    site.scontrol("reboot ASAP n1");
    site.scontrol("cancel_reboot n1");
    reconcile_now(&host);
    wait_until_listed(site, "n1", "nightly");
    site.cli("resume n1");
    site.wait_for_node("n1", "to be open under its job", |node| !node.is("FAIL") && !node.is("DRAIN"));
    job.finish();
    site.runs_a_job("n1");
}
