//! Mounts, units and disks close their host whatever the budget and Kubernetes do.

use std::time::Duration;

use sna_tests::wait_for_within;

use crate::support::faults::*;
use crate::support::*;

const QUEUED: usize = 50;

#[test]
fn a_mount_lost_on_every_host_fails_no_job() {
    lose_a_mount_under_a_queue(true);
}

#[test]
fn a_mount_lost_on_every_host_fails_no_job_without_kubernetes() {
    lose_a_mount_under_a_queue(false);
}

/// With default settings, under which the budget is one host, and a poll and its damping outlast the wait.
fn lose_a_mount_under_a_queue(with_kubernetes: bool) {
    let site = Site::new();
    site.set_pool(r#"{"health": {"mounts": ["/scratch"]}}"#);
    for number in 1..=3 {
        site.host(number).sh(MOUNT_SCRATCH);
    }
    let hosts = site.join_all([1, 2, 3]);
    // These fill the hosts, so that no job is in the middle of starting when the mount goes.
    let running =
        hosts.each_ref().map(|host| site.submit_job_with(&format!("--exclusive -w {}", host.name())));
    running.iter().for_each(|job| job.wait_until_running());
    site.ctl().sh(format!(
        "for _ in $(seq {QUEUED}); do sbatch -Q -J queued --mem 1 -t 5 -D /tmp -o /dev/null --wrap 'cat /scratch/input'; done"
    ));
    let queue = || site.ctl().sh("squeue -h -t all -n queued -O State,RestartCnt");
    let count = |queue: &str, state: &str| {
        queue.lines().filter(|job| job.split_whitespace().eq([state, "0"])).count()
    };
    if !with_kubernetes {
        site.kube().sh("systemctl stop kube-apiserver");
    }

    for host in &hosts {
        host.sh("umount /scratch");
    }
    for host in &hosts {
        site.wait_for_reason(host.name(), "/scratch");
        site.wait_until_reserved(host.name());
    }
    running.iter().for_each(|job| job.finish());
    site.let_slurm_schedule();
    assert_eq!(count(&queue(), "PENDING"), QUEUED, "{}", queue());

    for host in &hosts {
        host.sh(MOUNT_SCRATCH);
        // The other test sits out the damping.
        if !with_kubernetes {
            host.write(CONFIG, EAGER);
        }
    }
    wait_for_within(Duration::from_secs(150), "the queue to complete", || {
        let queue = queue();
        assert!(!queue.contains("FAIL"), "{queue}");
        if count(&queue, "COMPLETED") == QUEUED { Ok(()) } else { Err(queue) }
    });
}

/// With the default poll and damping, which together outlast the wait.
#[test]
fn a_stopped_unit_closes_its_host_at_once() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.host(1), site.name(1));
    add_sssd(&host);
    host.write(CONFIG, "health.units = ['sssd']");
    site.join(1);
    host.sh("systemctl stop sssd");
    site.wait_for_reason(name, "sssd");
    site.wait_until_reserved(name);

    let job = site.submit_job(name);
    site.assert_kept_waiting(&job);
    host.write(CONFIG, format!("{EAGER}health.units = ['sssd']"));
    host.sh("systemctl start sssd");
    job.finish();
}

#[test]
fn a_full_disk_closes_its_host_by_default() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.host(1), site.name(1));
    host.sh("mkdir /data; mount -t tmpfs -o size=1m tmpfs /data");
    host.write(CONFIG, format!("{EAGER}health.disks = [{{path = '/data'}}]"));
    site.join(1);
    host.sh("fallocate -l 1M /data/core");
    wait_for_finding(&host, "/data");
    site.wait_for_reason(name, "/data");
    site.wait_until_reserved(name);

    let job = site.submit_job(name);
    site.assert_kept_waiting(&job);
    host.sh("rm /data/core");
    job.finish();
}
