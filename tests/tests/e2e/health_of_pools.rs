//! Faults that show only when a host is compared with the others.

use sna_tests::wait_for;

use crate::support::faults::install_script;
use crate::support::*;

#[test]
fn a_black_hole_closes_and_an_odd_host_is_named() {
    let site = &Site::new();
    for (number, speed) in [(1, 4800), (2, 4800), (3, 3200)] {
        let record = format!("E:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS={speed}\n");
        site.host(number).write("/run/udev/data/+dmi:id", record);
    }
    let hosts = site.join_all([1, 2, 3]);
    let odd = site.wait_for_pool("HostsAlike", |_, alike| alike["status"] == "False");
    assert_has(&odd, &["n3 has memory speed 3200 MT/s, where most hosts of its model have 4800 MT/s."]);
    site.wait_until_open("n3");

    for host in hosts.iter().chain([&site.ctl()]) {
        host.sh("for id in 1 2 3; do useradd --uid 200$id user$id; done");
    }
    // The program that the jobs run is missing on n1.
    install_script(&hosts[1], "/usr/local/bin/train", "true");
    let run = |node: &str, users: &str| {
        let job =
            format!("setpriv --reuid user$id --regid user$id --clear-groups srun -D /tmp -w {node} train");
        site.ctl().sh(format!("for id in {users}; do {job} || true; done"));
    };
    run("n2", "1 2");
    run("n1", "1 2 3 1 2");
    site.wait_for_reason("n1", "fails several users' jobs at launch");
    let report = hosts[0].try_sh("slurm-node-agent check");
    assert!(!report.success(), "{report}");
    assert_has(&report.stdout, &["FAULT", "5 jobs in a row of 3 users failed", "Faults: launch."]);
    assert!(hosts[1].sh("slurm-node-agent check").contains("No check found a fault."));

    install_script(&hosts[0], "/usr/local/bin/train", "true");
    site.scontrol("update nodename=n1 state=resume");
    site.runs_a_job("n1");
    wait_for("the controller to see n1 recover", || {
        let seen = &site.member("n1")["status"]["slurm"]["failedLaunches"];
        if seen.is_null() { Ok(()) } else { Err(seen.to_string()) }
    });
}
