//! Removing hosts that are dead, busy or named by pending work.

use crate::support::*;

#[test]
fn a_dead_host_is_removed_and_does_not_come_back_to_take_jobs() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.join(1);
    site.scontrol(&format!(
        "create reservation=course starttime=now+2hours duration=60 users=root nodes={name}"
    ));
    host.poweroff();
    let remove = site.kube().spawn(format!("slurm-node-agent remove {name}"));
    wait_for_progress(&remove, "reservation course");
    site.scontrol("delete reservation=course");
    assert_eq!(remove.finish().stdout.trim(), format!("{name} is removed."));
    site.assert_gone(name);

    host.boot();
    wait_for_status(&host, "to learn of it", |report| {
        text(&condition(report, "Ready")["message"]).contains("revoked")
    });
    reconcile_now(&host);
    assert!(site.node(name).is_none_or(|node| node.is("DRAIN")));

    // A hold must not hide the cause.
    host.sh("slurm-node-agent drain --reason dead");
    wait_for_status(&host, "to name both", |report| {
        let message = text(&condition(report, "Ready")["message"]);
        message.contains("revoked") && message.contains("dead")
    });
    host.sh("slurm-node-agent leave");
    assert_eq!(site.node(name), None);
}

#[test]
fn with_only_the_agent_dead_removal_still_waits_for_the_job() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.join(1);
    let job = site.start_job(name);
    host.sh("systemctl stop slurm-node-agent");
    let remove = site.kube().spawn(format!("slurm-node-agent remove {name}"));
    wait_for_progress(&remove, &format!("job {}", job.id()));
    job.finish();
    assert!(remove.finish().success());
    site.assert_gone(name);
}

#[test]
fn leaving_waits_for_a_pending_job_that_names_the_node_and_can_be_cancelled() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.join(1);
    site.cli(&format!("drain {name} --reason x --wait"));
    let job = site.submit_job(name);
    host.sh("slurm-node-agent leave --no-wait");
    site.wait_for_message(name, "Ready", &format!("job {}, which names the node", job.id()));
    host.sh("slurm-node-agent leave --cancel");
    site.cli(&format!("resume {name}"));
    job.finish();
}

#[test]
fn force_kills_the_job() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.prepare(1);
    let before = snapshot(&host);
    site.join(1);
    let job = site.start_job(name);
    site.cli(&format!("remove {name} --force"));
    site.assert_gone(name);
    assert_ne!(job.state(), "RUNNING");
    assert_restored(&host, &before);
    sna_tests::wait_for("the job's processes to end", || {
        let left = host.sh("pgrep -a 'slurmstepd|slurm_script' || true");
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
}

#[test]
fn a_declared_member_is_joined_as_declared_and_deleting_an_unjoined_one_touches_no_node() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let (name, other) = (site.name(1), site.name(2));
    site.host(2).join_by_hand();
    site.declare(other, "{nodeSet: slurm-worker-cpu}");
    site.wait_for_message(other, "Ready", "No host has joined");
    site.cli(&format!("remove {other}"));
    assert!(site.node(other).unwrap().is_available());

    site.declare(name, "{nodeSet: slurm-worker-cpu, features: [rack7], drain: {git: {reason: burn-in}}}");
    assert_has(&site.host(1).sh(JOIN), &["takes no job yet", "git: burn-in"]);
    assert!(site.wait_for_reason(name, "git: burn-in").features.contains(&"rack7".to_owned()));
    assert_eq!(site.events(name, "Resumed"), [""; 0]);

    // An order that was copied in with a manifest is no order.
    let uid = text(&site.member(name)["metadata"]["uid"]);
    site.kubectl(&format!(r#"patch nsm {name} --type merge -p '{{"spec":{{"assigned":{{"leave":{{"uid":"{uid}","force":true}}}}}}}}'"#));
    site.wait_for_phase(name, "Drained");
}

#[test]
fn hostlists_and_selectors_choose_members() {
    let site = Site::new();
    site.join_all([1, 2, 3]);
    site.kubectl("label nsm n2 n3 rack=7");
    assert_eq!(site.cli("drain 'n[1-2]' --reason x --wait | sort"), "n1 is drained.\nn2 is drained.");
    assert_eq!(site.cli("resume -l rack=7 --wait | sort"), "n2 takes jobs.\nn3 takes jobs.");
    assert!(site.node("n1").unwrap().is("DRAIN"));
    site.cli("remove -l rack=7");
    assert_eq!(site.nodes().len(), 1);
}

#[test]
fn a_host_removed_while_cut_off_from_kubernetes_takes_no_job() {
    let site = &Site::shared_by(Route::Direct);
    let name = site.name(1);
    let host = site.join(1);
    host.sh("nft 'table ip lab { chain out { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }; }'");
    site.cli(&format!("remove {name}"));
    wait_for_status(&host, "to lose contact", |report| report["kubernetes"] != "connected");
    reconcile_now(&host);
    wait_for_status(&host, "to hold back", |report| {
        text(&condition(report, "Ready")["message"]).contains("was not removed")
    });
    assert!(site.node(name).unwrap().is("DRAIN"));
    sna_tests::wait_for("the journal to say why", || {
        let journal = host.sh("journalctl -u slurm-node-agent -o cat");
        if journal.contains("only once Kubernetes confirms") { Ok(()) } else { Err(journal) }
    });
}

#[test]
fn a_leave_that_cannot_undo_a_file_says_so_and_finishes_after_a_reboot() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.prepare(1);
    let before = snapshot(&host);
    site.join(1);
    host.sh("mount --bind -o ro /etc/slurm /etc/slurm");
    assert_error(&host.try_sh("slurm-node-agent leave"), &["out of Slurm", "/etc/slurm/slurm.key"]);
    host.reboot();
    host.sh("slurm-node-agent leave");
    assert_restored(&host, &before);
    site.assert_gone(name);
}
