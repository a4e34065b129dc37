//! Ways in which a sick host has taken jobs, or we have cost a job or undone what others did.

use sna_plan::node::{Action, ActionQueue, HostCommand, KubeContact, Leave};

use crate::events::Event::*;
use crate::execute::Mishap;
use crate::slurm::Stage;
use crate::story::{AGES, MINUTE, SETTLE, after, serving, usual};
use crate::world::Setup;

#[test]
fn a_resume_does_not_clear_a_fault_that_came_after_it() {
    for controller_is_down in [false, true] {
        let mut world = after(&[ControllerDown(controller_is_down), Xid(79), SETTLE, Submit(50)]);
        world.then(&[AdminResumes, Xid(48), MINUTE]);
        assert_eq!((world.latched(), world.jobs_started), (vec![48], 0));
    }
}

#[test]
fn a_drain_that_a_crash_takes_back_is_no_resume() {
    let world = after(&[Wait(100), Xid(79), Wait(1000), SlurmCrashes, SETTLE]);
    assert_eq!(world.latched(), [79]);
    assert!(world.node().drain && world.slurm.is_reserved());
}

#[test]
fn a_fault_outlasts_the_administrators_drain_that_it_came_under() {
    let mut world = after(&[AdminDrains(1), Submit(50), SETTLE, Xid(79), SETTLE]);
    assert_eq!(world.node().reason, "ticket 1");
    world.then(&[AdminResumes, SETTLE]);
    assert_eq!((world.latched(), world.jobs_started), (vec![79], 0));
}

#[test]
fn a_host_that_slurm_reboots_and_resumes_is_checked_first() {
    let mut world = after(&[AdminReboots(true), Submit(50), Wait(10_000), MountLost(true), MINUTE]);
    assert_eq!(world.jobs_started, 0);
    assert_ne!(world.then(&[MountLost(false), SETTLE]).jobs_started, 0);
}

#[test]
fn a_hold_set_while_the_host_is_off_holds_without_kubernetes() {
    let mut world = serving(Setup { return_to_service: 2, ..usual() });
    world.then(&[PowerCut, SpecHold(0, true), SETTLE, Kubernetes(KubeContact::Unreachable), Submit(50)]);
    assert_eq!(world.then(&[PowerOn, AGES]).jobs_started, 0);
}

#[test]
fn a_machine_whose_name_was_taken_stays_out() {
    for how in [Replaced, Cloned] {
        for contact in [KubeContact::Current, KubeContact::Unreachable, KubeContact::Rejected] {
            let mut world = after(&[PowerCut, how.clone(), Submit(1), Kubernetes(contact), PowerOn, MINUTE]);
            world.then(&[Local(HostCommand::Leave(Leave::Graceful)), SETTLE]);
            assert_eq!((world.count(&Action::StartSlurmd), world.writes()), (0, 0));
            assert!(world.host.has_left && world.slurm.jobs.len() == 1);
        }
    }
}

#[test]
fn a_new_board_under_the_same_disk_serves_and_is_recorded() {
    let mut world = serving(usual());
    assert!(world.then(&[PowerCut, NewBoard, PowerOn, MINUTE]).takes_jobs());
    assert!(world.announced.contains(&"MachineChanged"));
    assert!(world.node().attributes.instance_id.starts_with("machine1"));
}

#[test]
fn a_job_that_slurm_boots_the_node_for_runs() {
    for events in [&[SubmitWithReboot][..], &[PowerSave, AGES, Submit(1)]] {
        let mut world = serving(Setup { boots_nodes: true, ..usual() });
        world.then(events).then(&[MINUTE]);
        assert_eq!(world.slurm.jobs.iter().map(|job| job.stage).collect::<Vec<_>>(), [Stage::Running]);
    }
}

#[test]
fn a_reboot_by_slurm_ends_open() {
    for return_to_service in [0, 2] {
        let mut world = serving(Setup { return_to_service, ..usual() });
        assert!(world.then(&[AdminReboots(false), MINUTE]).takes_jobs());
        assert_eq!((world.host.boot, world.writes()), (2, 0));
    }
}

#[test]
fn a_new_key_waits_for_slurmctld() {
    let mut world = after(&[Submit(50), PoolKey(1), MINUTE, AgentRestarts, MINUTE]);
    assert!(world.takes_jobs() && world.count(&Action::RestartSlurmd) == 0);
    assert!(world.then(&[SlurmTakesKey, MINUTE]).takes_jobs());
    assert_eq!((world.on_disk.previous_key, world.slurm.jobs.len()), (None, 2));
}

#[test]
fn an_epilog_that_fails_while_we_hold_the_node_keeps_it_closed() {
    for hold in [SpecHold(0, true), MountLost(true), OrderReboot(0, false), ReservedMemory(512)] {
        let mut world = serving(Setup { runs_epilog: true, ..usual() });
        world.then(&[Submit(1), SETTLE, hold, SETTLE, EpilogFails, SETTLE]);
        world.then(&[SpecHold(0, false), MountLost(false), AGES]);
        assert!(world.node().drain && world.node().reason.starts_with("Epilog error"));
    }
}

#[test]
fn a_late_release_puts_back_the_drain_that_it_lifted() {
    for delay in [8000, 40_000] {
        let mut world = after(&[SpecHold(0, true), SETTLE, Submit(50)]);
        world.then(&[Next(ActionQueue::Write, Mishap::Delayed(delay)), SpecHold(0, false)]);
        world.then(&[Wait(1000), AdminDrains(1), AGES]);
        assert!(world.node().drain && world.node().reason == "ticket 1" && world.jobs_started == 0);
    }
}

#[test]
fn a_new_record_has_the_old_ones_comment_extra_and_weight() {
    let mut world = serving(usual());
    assert!(world.then(&[AdminNotes(5), ReservedMemory(512), MINUTE]).takes_jobs());
    let set = &world.node().attributes;
    assert_eq!((set.comment.as_str(), set.extra.as_str(), set.weight), ("comment 5", "extra 5", 5));
    assert_eq!(set.real_memory_mib, crate::host::MEMORY_MIB - 512);
}

#[test]
fn a_new_address_restarts_slurmd_and_keeps_the_job() {
    let mut world = serving(usual());
    assert!(world.then(&[Submit(1), SETTLE, AddressChanges, AGES]).takes_jobs());
    assert_eq!((world.count(&Action::RestartSlurmd), world.writes(), world.slurm.jobs.len()), (1, 0, 1));
}

#[test]
fn a_node_with_a_job_is_not_idle_even_if_it_is_suspended() {
    let mut world = serving(Setup { has_idle_scripts: true, ..usual() });
    let stages = [(Submit(1), false), (Suspend, false), (AgentRestarts, false), (JobsEnd, true)];
    for (event, is_idle) in stages {
        assert_eq!(world.then(&[event, SETTLE]).agent.as_ref().unwrap().idle, is_idle);
    }
}

#[test]
fn a_unit_that_stops_in_an_ordered_reboot_is_no_failure() {
    let mut world = serving(usual());
    assert!(world.then(&[OrderReboot(0, true), AGES]).takes_jobs());
    assert!(world.statuses.iter().all(|status| status.work.failure.is_none()));
    assert_eq!((world.host.boot, &world.kubernetes.member.grant), (2, &None));
}
