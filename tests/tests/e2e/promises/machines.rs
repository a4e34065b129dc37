//! Only the machine that holds a name may register under it, or take it out of Slurm.

use std::time::Duration;

use sna_tests::{Host, Job, wait_for};

use crate::support::faults::*;
use crate::support::*;

#[test]
fn a_replaced_machine_leaves_its_successor_alone() {
    let site = &Site::shared(&labs::FOR_DUPLICATE_NAMES);
    boot_after_its_successor(site, "readmit");
}

#[test]
fn a_replaced_machine_leaves_its_successor_alone_without_kubernetes() {
    let site = &Site::shared(&labs::FOR_DUPLICATE_NAMES);
    boot_without_kubernetes(&site.host(1));
    boot_after_its_successor(site, "readmit");
}

#[test]
fn a_removed_machine_leaves_its_successor_alone() {
    let site = &Site::shared(&labs::FOR_DUPLICATE_NAMES);
    boot_after_its_successor(site, "remove");
}

#[test]
fn a_removed_machine_leaves_its_successor_alone_without_kubernetes() {
    let site = &Site::shared(&labs::FOR_DUPLICATE_NAMES);
    boot_without_kubernetes(&site.host(1));
    boot_after_its_successor(site, "remove");
}

fn boot_after_its_successor(site: &Site, command: &str) {
    let (old, new, name) = (site.prepare(1), site.prepare(2), site.name(1));
    let before = snapshot(&old);
    site.join(1).poweroff();
    site.wait_for_phase(name, "Unknown");
    site.cli(&format!("{command} {name}"));
    new.sh(format!("{JOIN} --name {name}"));
    let job = site.start_job(name);
    assert_stands_aside(site, &old, &new, &job, || old.boot());
    assert_restored(&old, &before);
}

#[test]
fn a_clone_leaves_the_original_alone() {
    boot_a_clone(&Site::shared(&labs::FOR_DUPLICATE_NAMES));
}

#[test]
fn a_clone_leaves_the_original_alone_without_kubernetes() {
    let site = &Site::shared(&labs::FOR_DUPLICATE_NAMES);
    // The original does not boot again, so this reaches only the clone.
    boot_without_kubernetes(&site.host(1));
    boot_a_clone(site);
}

#[test]
fn a_clone_leaves_the_name_to_an_original_whose_slurmd_is_stopped() {
    let site = Site::new();
    site.prepare(1).write("/etc/slurm-node-agent/conf.d/01.toml", "kubernetes.heartbeat_seconds = 10");
    let (original, clone) = (site.host(1), site.host(2));
    original.sh(format!("{JOIN}; systemctl mask --now --runtime slurmd"));
    let says = |text: &str| {
        wait_for(&format!("the clone to say {text:?}"), || {
            let said = clone.try_sh("slurm-node-agent status").to_string();
            let has_read =
                clone.try_sh("journalctl -u slurm-node-agent -g 'connected to Kubernetes'").success();
            if has_read && said.contains(text) { Ok(()) } else { Err(said) }
        })
    };
    clone.boot_clone_of(&original);
    says("has stopped renewing its Lease");
    original.sh("systemctl unmask --runtime slurmd; systemctl start slurmd");
    says("belongs to another machine");
    assert_eq!(clone.sh("systemctl show slurmd -P ExecMainStartTimestampMonotonic"), "0");
    site.runs_a_job("n1");
}

fn boot_a_clone(site: &Site) {
    let (original, clone) = (site.join(1), site.host(2));
    let job = site.start_job(site.name(1));
    assert_stands_aside(site, &clone, &original, &job, || clone.boot_clone_of(&original));
}

/// `stranger` boots with the files of a name under which `holder` runs `job`, and then leaves.
fn assert_stands_aside(site: &Site, stranger: &Host, holder: &Host, job: &Job, boot: impl FnOnce()) {
    let name = site.name(1);
    let record =
        || site.node(name).map(|node| (node.address, node.state, node.reason, node.slurmd_start_time));
    let member = || {
        let member = site.member(name);
        ["uid", "generation", "deletionTimestamp"].map(|key| member["metadata"][key].clone())
    };
    site.wait_for_node(name, "to be free of flags", |node| !node.is("MAINTENANCE") && !node.is("RESERVED"));
    let before = (record(), member());
    // The holder would soon write over the stranger's status, so every version is kept.
    let versions =
        site.kube().within(Duration::from_secs(240)).spawn(format!("kubectl get nsm {name} --watch -o json"));
    wait_for("the watch", || {
        versions.stdout().contains("uid").then_some(()).ok_or_else(|| versions.stderr())
    });
    let assert_untouched = || {
        assert_eq!((record(), member()), before);
        assert_eq!(site.reservations(name), [""; 0]);
        assert_eq!(job.state(), "RUNNING");
        let written = versions.stdout();
        assert!(!written.to_lowercase().contains("another machine"), "{written}");
    };

    boot();
    wait_for("the stranger to see that the name is taken", || {
        assert_eq!(slurmd_pid(stranger), "0", "a second slurmd runs as {name}");
        let said = stranger.try_sh("slurm-node-agent status").to_string();
        if said.to_lowercase().contains("another machine") { Ok(()) } else { Err(said) }
    });
    assert_eq!(stranger.sh("systemctl show slurmd -P ExecMainStartTimestampMonotonic"), "0");
    assert_untouched();
    assert_has(&site.scontrol(&format!("show node {name}")), &["InstanceId=", ".slurm-node-agent"]);

    stranger.sh("slurm-node-agent leave");
    stranger.sh(format!("test ! -e {STATE}/state.json -a ! -e /etc/slurm/slurm.key"));
    assert_untouched();
    job.finish();
    // The holder's credential still works.
    site.cli(&format!("drain {name} --reason still-ours"));
    wait_for_status(holder, "to follow its member", |report| report["phase"] == "Drained");
}

#[test]
fn a_swapped_board_rejoins_and_is_recorded() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let host = swap_board(site);
    site.wait_for_event(host.name(), "MachineChanged");
    assert_recognised_after_a_reinstall(site, &host);
}

#[test]
fn a_swapped_board_rejoins_without_kubernetes() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    boot_without_kubernetes(&site.host(1));
    let host = swap_board(site);
    end_outage(&host);
    site.wait_for_event(host.name(), "MachineChanged");
    assert_recognised_after_a_reinstall(site, &host);
}

fn swap_board(site: &Site) -> Host {
    let (host, name) = (site.join(1), site.name(1));
    let before = site.node(name).unwrap();
    host.swap_board();
    site.wait_for_new_slurmd(&before);
    site.wait_until_open(name);
    site.runs_a_job(name);
    host
}

fn assert_recognised_after_a_reinstall(site: &Site, host: &Host) {
    let name = host.name();
    let uid = site.wait_for_phase(name, "Ready")["metadata"]["uid"].clone();
    host.reset();
    site.wait_for_phase(name, "Unknown");
    site.join(1);
    assert_eq!(site.member(name)["metadata"]["uid"], uid);
    site.runs_a_job(name);
}
