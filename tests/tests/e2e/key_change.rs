//! `rotate-key`. The test restarts slurmctld, which has no pod here; `slinky` has the real ones.

use std::time::Duration;

use sna_tests::{wait_for, wait_for_within};

use crate::support::*;

const KEY_IN_SECRET: &str =
    r"kubectl get secret slurm-auth-slurm -o 'jsonpath={.data.slurm\.key}' | base64 -d";

#[test]
fn the_key_changes_between_jobs_and_reaches_a_host_that_was_off() {
    let site = labs::with_quick_backfill(&[]);
    let [first, second] = site.join_all([1, 2]);
    let has_old_key = || site.kube().try_sh(format!("{KEY_IN_SECRET} | cmp - /lab/slurm.key")).success();
    let running = site.start_job("n1");

    let cancelled = site.kube().spawn("slurm-node-agent rotate-key");
    wait_for_progress(&cancelled, &format!("no new job starts: {}", running.id()));
    let queued = site.submit_job("n2");
    site.assert_kept_waiting(&queued);
    for command in ["doctor", "members"] {
        assert_has(&site.cli(&format!("{command} 2>&1")), &["while slurm.key is being changed"]);
    }
    assert_has(&site.cli("rotate-key --cancel"), &["cancelled"]);
    assert_error(&cancelled.finish(), &["cancelled"]);
    queued.finish();
    assert!(has_old_key());

    // Neither the command nor one controller has to last.
    site.cli("drain n1 --reason 'stays through the change'");
    second.poweroff();
    site.cli("rotate-key --no-wait");
    site.restart_controller();
    let mut change = site.kube().spawn("slurm-node-agent rotate-key");
    wait_for_progress(&change, "no new job starts");
    assert!(has_old_key());
    running.finish();
    wait_for_progress(&change, "to start with the new key");
    assert!(!has_old_key());
    assert_error(&site.kube().try_sh("slurm-node-agent rotate-key --cancel"), &["too late"]);
    site.kube().sh(format!("{KEY_IN_SECRET} >/lab/tmp/new.key"));
    site.ctl().sh(crate::settings::NEW_KEY_IN_SLURMCTLD);
    wait_for_within(Duration::from_secs(120), "the change to end", || {
        if change.is_running() { Err(change.stderr()) } else { Ok(()) }
    });
    assert_has(&change.finish().stdout, &["Slurm has the new key", "when they return: n2."]);
    assert_eq!(
        site.kubectl(
            "get resourcequota -o name; kubectl get secret sna-key-change-slurm -o 'jsonpath={.data}'"
        ),
        ""
    );

    first.sh("cmp /etc/slurm/slurm.key /lab/tmp/new.key");
    site.wait_for_reason("n1", "stays through the change");
    site.cli("resume n1 --wait");
    site.runs_a_job("n1");
    second.boot();
    wait_for("n2 to have the new key", || {
        let output = second.try_sh("cmp /etc/slurm/slurm.key /lab/tmp/new.key");
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
    site.runs_a_job("n2");
}
