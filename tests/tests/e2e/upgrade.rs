//! A cluster of the last release is upgraded under its jobs. `make released` builds that release.

use sna_tests::Lab;

use crate::support::faults::*;
use crate::support::*;

fn site_of_the_last_release() -> Site {
    let folder = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("released");
    let binary = folder.join("slurm-node-agent");
    assert!(binary.exists(), "{} is missing: run `make released`", binary.display());
    Site::in_lab(Lab::with_build(&binary, &folder.join("slurm-node-agent.service")))
}

#[test]
fn jobs_holds_and_latches_survive_an_upgrade_from_the_last_release() {
    let site = site_of_the_last_release();
    site.set_slurm_conf(&[QUICK_BACKFILL]);
    let latched = site.join_with_kernel_log(3);
    let [_, held_on_host, _, _] = site.join_all([1, 2, 4, 5]);
    let hosts = [1, 2, 3, 4, 5].map(|number| site.host(number));
    let running = ["n1", "n3", "n4", "n5"].map(|name| site.start_job(name));
    site.cli("drain n1 --reason 'replace DIMM'");
    held_on_host.sh("slurm-node-agent drain --requester fans --reason 'fan 3'");
    log_xid_on(&latched, 2, 79);
    site.scontrol("update nodename=n4 state=drain reason='bad cable'");
    let closed =
        [("n1", "admin: replace DIMM"), ("n2", "fans@host: fan 3"), ("n3", "Xid 79"), ("n4", "bad cable")];
    let queued = closed.map(|(name, reason)| {
        site.wait_for_reason(name, reason);
        site.submit_job(name)
    });
    let slurmds = hosts.each_ref().map(slurmd_pid);
    let log_of_n5 = || {
        site.ctl().sh("journalctl --sync; journalctl -u slurmctld -o cat | grep -E 'update_node|[Rr]eservation' | grep -w n5 || true")
    };
    let before = log_of_n5();
    let assert_as_before = || {
        hosts.iter().for_each(reconcile_now);
        queued.iter().for_each(|job| site.assert_kept_waiting(job));
        for (name, reason) in closed {
            assert_has(&site.node(name).unwrap().reason, &[reason]);
        }
        assert!(running.iter().all(|job| job.state() == "RUNNING"));
        assert_eq!(hosts.each_ref().map(slurmd_pid), slurmds);
        site.runs_a_job("n5");
        assert_eq!(log_of_n5(), before, "the healthy host was closed");
    };

    site.kube().install();
    // An edit proves that the new controller leads, and that the old agents follow it.
    site.set_pool(r#"{"maxUnavailable": 2}"#);
    site.wait_for_phase("n5", "Ready");
    assert_as_before();

    for host in &hosts {
        host.install();
        host.sh("systemctl daemon-reload; systemctl restart slurm-node-agent");
        wait_for_status(host, "to have checked", |report| {
            condition(report, "Healthy")["status"].as_str().is_some_and(|status| status != "Unknown")
        });
    }
    assert_as_before();
    for name in ["n1", "n2", "n3"] {
        site.wait_until_reserved(name);
    }
    for name in ["n4", "n5"] {
        assert_eq!(site.reservations(name), [""; 0]);
    }

    running.iter().for_each(|job| job.finish());
    site.cli("resume n1");
    held_on_host.sh("slurm-node-agent resume --requester fans");
    site.scontrol("update nodename=n3,n4 state=resume");
    queued.iter().for_each(|job| job.finish());
    for host in &hosts {
        site.wait_for_phase(host.name(), "Ready");
        site.wait_until_unreserved(host.name());
    }
}
