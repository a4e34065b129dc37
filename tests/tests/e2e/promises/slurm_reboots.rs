//! Reboots and power cycles that Slurm orders.

use std::time::Duration;

use sna_tests::{Host, Job, wait_for_within};

use crate::support::faults::*;
use crate::support::labs::{REBOOT_PROGRAM, with_quick_backfill};
use crate::support::*;

fn join(site: &Site) -> Host {
    install_script(&site.host(1), REBOOT_PROGRAM, "exec systemctl reboot");
    site.join(1)
}

#[test]
fn a_job_that_asks_for_a_reboot_runs_after_it() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let (host, name) = (join(site), site.name(1));
    let job = site.submit_job_with(&format!("--reboot --no-requeue -w {name}"));
    host.wait_until_off();
    assert_eq!(job.state(), "CONFIGURING");
    host.boot();
    wait_for_launch(&job);
    job.finish();
    site.wait_until_open(name);
}

#[test]
fn a_host_that_slurm_resumes_without_its_mount_takes_no_job() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    site.host(1).sh(MOUNT_SCRATCH);
    site.host(1).write(CONFIG, format!("{EAGER}health.mounts = ['/scratch']"));
    let (host, name) = (join(site), site.name(1));
    let before = site.node(name).unwrap();
    site.scontrol(&format!("reboot ASAP nextstate=resume {name}"));
    host.wait_until_off();
    let job = site.submit_job(name);
    host.boot();
    site.wait_for_new_slurmd(&before);
    site.assert_kept_waiting(&job);

    site.wait_for_reason(name, "/scratch");
    site.wait_until_reserved(name);
    site.assert_kept_waiting(&job);
    host.sh(MOUNT_SCRATCH);
    job.finish();
}

#[test]
fn a_plain_reboot_ends_open_under_return_to_service_2() {
    let site = with_quick_backfill(&[("RebootProgram", REBOOT_PROGRAM), ("ReturnToService", "2")]);
    site.wait_for_bundle(POOL, |bundle| bundle["returnToService"] == 2);
    let host = join(&site);
    let before = site.node("n1").unwrap();
    site.scontrol("reboot n1");
    host.wait_until_off();
    host.boot();
    site.wait_for_new_slurmd(&before);
    site.wait_until_open("n1");
    site.runs_a_job("n1");
}

/// The test does the work of the two programs.
#[test]
fn a_host_that_power_saving_turned_off_is_woken_for_a_job() {
    let site = with_quick_backfill(&[
        ("SuspendProgram", "/bin/true"),
        ("ResumeProgram", "/bin/true"),
        ("SuspendTime", "3600"),
        ("SuspendTimeout", "10"),
        ("ResumeTimeout", "300"),
        ("SlurmctldParameters", "enable_configless,reconfig_on_restart,power_save_interval=1"),
    ]);
    let host = site.join(1);
    site.scontrol("update nodename=n1 state=power_down");
    site.wait_for_node("n1", "to be sent off", |node| node.is("POWERING_DOWN"));
    host.try_sh("systemctl poweroff");
    host.wait_until_off();
    site.wait_for_node("n1", "to count as off", |node| node.is("POWERED_DOWN"));

    let job = site.submit_job_with("--no-requeue -w n1");
    site.wait_for_node("n1", "to be woken", |node| node.is("POWERING_UP"));
    host.boot();
    wait_for_launch(&job);
    job.finish();
}

/// Slurm looks for jobs whose nodes have booted only every 30 s.
#[track_caller]
fn wait_for_launch(job: &Job) {
    wait_for_within(Duration::from_secs(90), "Slurm to launch the job", || {
        Some(job.state()).filter(|state| state != "CONFIGURING").ok_or_else(|| "CONFIGURING".to_owned())
    });
}
