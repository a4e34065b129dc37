//! Slinky's real operator and chart, from a stock release on. `make test-slinky` runs this.
//!
//! `n1` is the Kubernetes Node, and the other workers are bare hosts.

mod hosts;
mod key;
mod release;
mod scheduling;
mod setup;
mod sidecar;

use std::time::Instant;

use sna_tests::Lab;

use self::release::Release;
use crate::support::Site;

type Step = fn(&Release);

/// A job runs on `n2` through each of these, and another waits in the queue.
const UNDER_JOBS: [(&str, Step); 6] = [
    ("job", hosts::share_a_job_with_a_pod),
    ("partition", scheduling::a_partition_takes_jobs),
    ("topology", scheduling::topology_follows_the_cables),
    ("helm", setup::upgrades_change_nothing),
    ("no-proxy", hosts::work_without_the_service_proxy),
    ("sidecar", sidecar::a_hold_outlives_the_pod),
];

/// `SNA_STEPS="topology key"` runs only those steps, in a lab that has been through `setup` and `join`.
fn step(name: &str, run: impl FnOnce()) {
    if std::env::var("SNA_STEPS").map_or(true, |steps| steps.split(' ').any(|step| step == name)) {
        let started = Instant::now();
        run();
        eprintln!("step {name}: passed in {} s", started.elapsed().as_secs());
    }
}

#[test]
#[ignore = "needs SNA_SLINKY_MANAGER and SNA_SLINKY_CHART"]
fn a_stock_release_takes_hosts_and_loses_no_job() {
    let lab = Lab::with_slinky();
    step("setup", || setup::two_commands_prepare_a_stock_release(&lab));
    let release = Release(Site::in_lab(lab));
    step("join", || {
        release.replace_every_pod();
        hosts::join(&release);
        release.replace_every_pod();
    });
    for (name, run) in UNDER_JOBS {
        step(name, || {
            let running = release.start_job("n2");
            let queued = release.submit_job_with("--hold -w n2");
            run(&release);
            release.replace_every_pod();
            assert_eq!(running.state(), "RUNNING");
            running.finish();
            release.scontrol(&format!("release {}", queued.id()));
            queued.wait_until_running();
            queued.finish();
        });
    }
    step("key", || key::one_command_changes_it_everywhere(&release));
    step("scale-in", || sidecar::a_held_pod_can_be_scaled_in(&release));
}
