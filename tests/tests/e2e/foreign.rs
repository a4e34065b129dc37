//! Drains and DOWNs that others set, and Slurm's own.

use crate::support::*;

/// Scenarios 12 and 15.
#[test]
fn while_slurm_cannot_be_read_nothing_is_drained_overwritten_or_released() {
    let site = Site::only_by(Route::Proxy);
    let host = site.join(1);
    let job = site.start_job("n1");
    site.ctl().sh("systemctl stop slurmrestd; scontrol update nodename=n1 state=drain reason='bad cable'");
    let mut drain = site.kube().spawn("slurm-node-agent drain n1 --reason ours --wait");
    let member = site.wait_for_phase("n1", "Unknown");
    assert_eq!(condition(&member, "Drained")["status"], "Unknown");
    wait_for_progress(&drain, "Slurm cannot be read");
    assert!(drain.is_running());
    drop(drain);

    site.cli("resume n1");
    site.ctl().sh("systemctl start slurmrestd");
    site.wait_for_message("n1", "Ready", "bad cable");
    reconcile_now(&host);
    assert_eq!(site.wait_for_reason("n1", "bad").reason, "bad cable");
    job.finish();
}

#[test]
fn a_resume_in_slurm_is_answered_with_how_to_lift_the_hold() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    site.join(1);
    site.cli(&format!("drain {name} --requester ci --reason nightly --wait"));
    site.scontrol(&format!("update nodename={name} state=resume"));
    assert_has(
        &site.wait_for_event(name, "DrainedAgain"),
        &[&format!("slurm-node-agent resume {name} --requester ci")],
    );
    site.wait_for_reason(name, "ci: nightly");
    assert_has(&site.cli(&format!("resume {name}")), &["stays drained", "--requester ci"]);
    site.cli(&format!("resume {name} --requester ci --wait"));
    site.wait_until_open(name);
}

#[test]
fn a_deleted_record_comes_back_with_the_drain_that_it_had() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    site.join(1);
    site.scontrol(&format!("delete nodename={name}"));
    site.wait_until_open(name);
    site.wait_for_event(name, "RecordLost");

    site.scontrol(&format!("update nodename={name} state=drain reason='bad cable'"));
    site.wait_for_message(name, "Ready", "bad cable");
    site.scontrol(&format!("delete nodename={name}"));
    site.wait_for_event(name, "ForeignDrainKept");
    site.wait_for_reason(name, "bad cable");
    site.scontrol(&format!("update nodename={name} state=resume"));
    site.runs_a_job(name);
}

#[test]
fn an_administrators_down_survives_a_reboot_under_return_to_service_2() {
    let site = Site::new();
    site.set_slurm_conf(&[("ReturnToService", "2")]);
    site.wait_for_bundle(POOL, |bundle| bundle["returnToService"] == 2);
    let host = site.join(1);
    let before = site.node("n1").unwrap().slurmd_start_time;
    host.poweroff();
    // An answer of the node's that slurmctld has queued would lift the DOWN by itself.
    site.ctl().sh("systemctl restart slurmctld");
    site.scontrol("update nodename=n1 state=down reason='smells of smoke'");
    let job = site.submit_job("n1");
    host.boot();
    let node = site.wait_for_node("n1", "to register", |node| node.slurmd_start_time > before);
    assert!(node.is("DRAIN") && node.reason == "smells of smoke", "{node:?}");
    site.wait_for_phase("n1", "Drained");
    assert_eq!(job.state(), "PENDING");
    site.scontrol("update nodename=n1 state=resume");
    job.finish();
}

/// Scenario 14.
#[test]
fn an_unexpected_reboot_stays_down_where_the_policy_says_so() {
    let site = &Site::shared(&labs::FOR_BOOTS_AND_PACKAGES);
    let (site, name) = (site.in_own_pool(), site.name(1));
    site.set_pool(r#"{"health": {"resumeAfterOutage": false}}"#);
    let host = site.join(1);
    site.reboot_unexpectedly(&host);
    site.wait_for_message(name, "Ready", "Node unexpectedly rebooted");
    reconcile_now(&host);
    assert!(site.node(name).unwrap().is("DOWN"));
    site.set_pool(r#"{"health": null}"#);
    site.wait_until_open(name);
}

/// Needs a short SlurmdTimeout.
#[test]
fn a_drained_host_that_slurm_set_down_for_silence_is_resumed_when_released() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let name = site.name(1);
    let host = site.join(1);
    site.cli(&format!("drain {name} --reason 'replace DIMM' --wait"));
    host.poweroff();
    site.wait_for_node(name, "to go down", |node| {
        node.is("DOWN") && node.reason.ends_with(" : Not responding")
    });
    host.boot();
    wait_for_status(&host, "to register", |report| condition(report, "Registered")["status"] == "True");
    assert_has(&site.node(name).unwrap().reason, &["replace DIMM"]);
    site.cli(&format!("resume {name}"));
    site.wait_until_open(name);
}

/// Scenario 16.
#[test]
fn restarting_the_agent_repeats_no_action() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    // A short Lease could end during the restart, and that changes the status.
    site.host(1).write("/etc/slurm-node-agent/conf.d/10-lease.toml", "kubernetes.heartbeat_seconds = 30");
    let host = site.join(1);
    site.cli(&format!("drain {name} --reason repair --wait"));
    site.cli(&format!("resume {name} --wait"));
    let (job, slurmd) = (site.start_job(name), slurmd_pid(&host));
    let writes = || site.ctl().sh(format!("journalctl -u slurmctld | grep update_node | grep -cw {name}"));
    // Slurm shows MAINT for some seconds after the reservation has gone, and the controller copies that.
    let member = site.wait_for_member(name, "to be busy and no longer reserved", |member| {
        member["status"]["slurm"]["state"] == serde_json::json!(["MIXED", "DYNAMIC_NORM"])
    });
    let before = writes();
    host.sh("systemctl restart slurm-node-agent");
    wait_for_status(&host, "to be ready", |report| report["phase"] == "Ready");
    reconcile_now(&host);
    assert_eq!((writes(), slurmd_pid(&host)), (before, slurmd));
    // Not even its status is written again.
    assert_eq!(site.member(name), member);
    job.finish();
}

/// Needs CR_Core: where memory is scheduled, a suspended job still shows.
#[test]
fn a_suspended_job_keeps_the_node_from_counting_as_drained() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    site.join(1);
    let job = site.start_job(name);
    site.scontrol(&format!("suspend {}", job.id()));
    site.cli(&format!("drain {name} --reason x"));
    site.wait_for_node(name, "to look drained", |node| node.is("IDLE") && node.is("DRAIN"));
    assert_eq!(condition(&site.wait_for_phase(name, "Draining"), "Drained")["status"], "False");
    site.scontrol(&format!("resume {}", job.id()));
    job.finish();
    site.wait_for_phase(name, "Drained");
}

#[test]
fn no_record_is_made_anew_while_a_drain_that_it_has_cannot_be_saved() {
    let site = Site::new();
    let host = site.join(1);
    let old_memory = site.node("n1").unwrap().real_memory;
    host.sh(format!("mount --bind -o ro {STATE} {STATE}"));
    site.scontrol("update nodename=n1 state=drain reason=ticket");
    site.set_pool(r#"{"reserved": {"memoryMiB": 2048}}"#);
    site.wait_for_message("n1", "Ready", "cannot re-register while the state cannot be saved");
    assert_eq!(site.node("n1").unwrap().real_memory, old_memory);

    host.sh(format!("umount -l {STATE}"));
    site.wait_for_node("n1", "to be made anew", |node| {
        node.real_memory < old_memory && node.reason == "ticket"
    });
}
