//! A requested hold keeps jobs off until its requester lifts it, and lifts nobody else's drain.

use sna_tests::{Host, wait_for};

use crate::support::faults::*;
use crate::support::*;

/// The direct route is plain HTTP, so that writes can be stopped while reads pass.
fn stop_posts(host: &Host, verdict: &str) {
    // "POST", after a TCP header with timestamps.
    let rule = format!("tcp dport 6820 @th,256,32 0x504f5354 {verdict}");
    host.sh(format!("nft 'table ip lab {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}'"));
}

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

#[test]
fn a_drain_closes_the_node_of_an_agent_that_cannot_write_to_slurm() {
    let site = Site::only_by(Route::Direct);
    let host = site.join(1);
    stop_posts(&host, "reject with tcp reset");
    site.cli("drain n1 --reason 'replace DIMM'");
    site.wait_for_reservation("n1", "slurm-node-agent_n1_spec");
    site.wait_for_message("n1", "Ready", "replace DIMM");
    let job = site.submit_job("n1");

    // A new leader knows of the reservation only from Slurm, and must keep it too.
    site.restart_controller();
    site.wait_for_node("n1", "to show the reservation", |node| node.is("MAINTENANCE"));
    site.assert_kept_waiting(&job);
    host.sh("systemctl kill --signal=KILL slurm-node-agent; systemctl stop slurm-node-agent");
    site.assert_kept_waiting(&job);

    host.sh("nft delete table ip lab; systemctl start slurm-node-agent");
    site.wait_for_reason("n1", "replace DIMM");
    site.cli("resume n1");
    job.finish();
    site.wait_until_unreserved("n1");
}

#[test]
fn a_release_that_lands_late_does_not_lift_an_administrators_drain() {
    let site = Site::only_by(Route::Direct);
    let host = site.join(1);
    site.cli("drain n1 --reason ours --wait");
    let job = site.submit_job("n1");
    stop_posts(&host, "counter drop");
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
