//! A requested hold keeps jobs off until its requester lifts it, and lifts nobody else's drain.

use sna_tests::wait_for;

use crate::support::faults::*;
use crate::support::*;

#[test]
fn a_resume_in_slurm_never_lets_a_job_onto_a_held_node() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let name = site.name(1);
    site.join(1);
    site.cli(&format!("drain {name} --reason 'replace DIMM' --wait"));
    let job = site.submit_job(name);
    for _ in 0..3 {
        site.scontrol(&format!("update nodename={name} state=resume"));
        site.assert_kept_waiting(&job);
        site.wait_for_reason(name, "replace DIMM");
    }
    site.cli(&format!("resume {name}"));
    job.finish();
    site.wait_until_unreserved(name);
}

#[test]
fn a_deleted_reservation_comes_back_while_the_hold_stands() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let name = site.name(1);
    site.join(1).sh("slurm-node-agent drain --reason fan --wait");
    site.wait_until_reserved(name);
    site.scontrol(&format!("delete reservation=slurm-node-agent_{name}"));
    site.wait_until_reserved(name);
}

#[test]
fn a_host_drained_while_off_takes_no_job_after_a_boot_without_kubernetes() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let (host, name) = (site.join(1), site.name(1));
    let before = site.node(name).unwrap();
    boot_without_kubernetes(&host);
    host.poweroff();
    site.cli(&format!("drain {name} --reason 'replace DIMM'"));
    site.wait_for_reservation(name, &format!("slurm-node-agent_{name}_spec"));

    let job = site.submit_job(name);
    host.boot();
    site.wait_for_new_slurmd(&before);
    reconcile_now(&host);
    site.assert_kept_waiting(&job);

    end_outage(&host);
    site.wait_for_reason(name, "replace DIMM");
    site.wait_until_reserved(name);
    site.assert_kept_waiting(&job);
    site.cli(&format!("resume {name}"));
    job.finish();
    site.wait_until_unreserved(name);
}

/// The direct route is plain HTTP, so that the write can be held back while the read before it passes.
#[test]
fn a_release_that_lands_late_does_not_lift_an_administrators_drain() {
    let site = Site::only_by(Route::Direct);
    let host = site.join(1);
    site.cli("drain n1 --reason ours --wait");
    let job = site.submit_job("n1");
    // "POST", after a TCP header with timestamps.
    host.sh("nft 'table ip lab { chain out { type filter hook output priority 0; tcp dport 6820 @th,256,32 0x504f5354 counter drop; }; }'");
    site.cli("resume n1");
    wait_for("the release to be under way", || {
        let rules = host.sh("nft list table ip lab");
        if rules.contains("packets 0 ") { Err(rules) } else { Ok(()) }
    });
    site.scontrol("update nodename=n1 state=drain reason='bad cable'");
    site.wait_for_member("n1", "to show the drain", |member| {
        member["status"]["slurm"]["reason"] == "bad cable"
    });

    host.sh("nft delete table ip lab");
    wait_for("the release to arrive", || {
        let sockets = host.sh("ss -Htn dport = :6820");
        let is_sent = |socket: &str| socket.split_whitespace().nth(2) == Some("0");
        if sockets.lines().all(is_sent) { Ok(()) } else { Err(sockets) }
    });
    reconcile_now(&host);
    site.assert_kept_waiting(&job);
    assert_eq!(site.wait_for_reason("n1", "bad cable").reason, "bad cable");
    site.wait_until_unreserved("n1");
    site.assert_kept_waiting(&job);
    site.scontrol("update nodename=n1 state=resume");
    job.finish();
}

#[test]
fn a_users_socket_does_not_pass_for_a_job() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join(1), site.name(1));
    // The kernel goes on listing the socket under a path that now leads into slurmd's folder.
    host.sh(format!(
        "as_user='setpriv --reuid 65534 --regid 65534 --clear-groups'
        $as_user mkdir /tmp/spool
        systemd-run --quiet --uid 65534 socat UNIX-LISTEN:/tmp/spool/{name}_999999.0,fork /dev/null
        until [ -S /tmp/spool/{name}_999999.0 ]; do sleep 0.05; done
        $as_user mv /tmp/spool /tmp/moved
        $as_user ln -s /var/spool/slurmd /tmp/spool"
    ));
    site.cli(&format!("drain {name} --reason x"));
    site.wait_for_phase(name, "Drained");
    assert_has(&host.sh("cat /proc/net/unix"), &[&format!("/tmp/spool/{name}_999999.0")]);
}
