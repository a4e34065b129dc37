//! What the random runs have found.

use sna_plan::node::{Action, ActionQueue, HostCommand, KubeContact, Leave, Mode, Phase};

use crate::events::Event::*;
use crate::execute::Mishap;
use crate::story::{AGES, MINUTE, SETTLE, after, serving, usual};
use crate::world::Setup;

/// One test for each set-up and its events, after which the run must come to rest.
macro_rules! ends_at_rest {
    ($($name:ident: $setup:expr, $events:expr;)*) => {$(
        #[test]
        fn $name() {
            serving($setup).then(&$events).ends_at_rest();
        }
    )*};
}

ends_at_rest! {
    a_new_part_that_fails_at_once_keeps_its_fault:
        usual(),
        [Xid(64), SETTLE, PowerCut, NewGpu, PowerOn, Xid(64), MINUTE];
    a_late_drain_gives_an_administrators_down_its_reason_back:
        usual(),
        [Next(ActionQueue::Write, Mishap::Delayed(8000)), MountLost(true), Wait(500), AdminSetsDown(1)];
    an_epilog_that_fails_just_after_a_resume_keeps_its_drain:
        Setup { runs_epilog: true, keeps_reason_after_resume: true, ..usual() },
        [Submit(1), SETTLE, MountLost(true), SETTLE, AdminResumes, EpilogFails];
    planned_work_does_not_keep_out_a_host_that_slurm_thinks_is_off:
        Setup { can_reserve: false, boots_nodes: true, ..usual() },
        [AdminPowersDown, Wait(3000), SpecHold(0, true), ReservedMemory(1024)];
    jobs_hear_of_a_new_cause_of_an_old_incident_once_slurm_is_back:
        usual(),
        [MountLost(true), Wait(4_000_000), SlurmAway(true), Xid(64), Wait(500)];
    one_reading_has_both_the_claims_and_the_other_slurmd:
        Setup { id_from_firmware: false, ..usual() },
        [Local(HostCommand::AcceptHardware), SlurmAway(true), MINUTE, AddressChanges];
    a_new_record_during_a_reboot_by_slurm_keeps_an_administrators_drain:
        usual(),
        [Submit(1), SETTLE, AdminReboots(false), AdminDrains(1), ReservedMemory(512), SETTLE, JobsEnd];
    a_displaced_host_answers_commands_and_comes_to_rest:
        usual(),
        [Xid(64), Wait(500), PowerCut, Cloned, PowerOn, Local(HostCommand::AcceptHardware)];
    a_copy_with_the_same_id_waits_until_it_can_read_slurm:
        Setup { id_from_firmware: false, ..usual() },
        [PowerCut, Cloned, RoutesCut(true), PowerOn, MINUTE];
    a_reservation_deleted_without_a_reply_leaves_the_agent_quiet:
        usual(),
        [MountLost(true), SETTLE, Next(ActionQueue::Reservation, Mishap::ReplyLost), MountLost(false),
         SETTLE];
    a_copy_that_cannot_list_its_addresses_stays_out:
        Setup { id_from_firmware: false, ..usual() },
        [PowerCut, Cloned, AddressesUnreadable(true), PowerOn, MINUTE];
    a_copy_of_a_container_without_a_firmware_id_waits_until_it_can_read_slurm:
        Setup { mode: Mode::Child, id_from_firmware: false, ..usual() },
        [PowerCut, Cloned, RoutesCut(true), PowerOn, MINUTE];
    a_displaced_host_without_scontrol_stops_testing_the_key:
        Setup { lacks_scontrol: true, ..usual() },
        [PowerCut, Replaced, PoolKey(1), PowerOn];
    a_refused_step_is_forgotten_once_it_is_not_wanted:
        usual(),
        [SystemdRefuses(true), Standby(true), SETTLE, Standby(false), SystemdRefuses(false)];
    a_host_that_slurm_has_turned_off_gets_its_new_record_without_a_reservation:
        Setup { can_reserve: false, boots_nodes: true, ..usual() },
        [ClaimsUnreadable(true), ReservedMemory(512), SETTLE, AdminPowersDown, MINUTE];
    a_faulty_host_that_slurm_has_turned_off_waits_quietly_without_a_reservation:
        Setup { can_reserve: false, boots_nodes: true, ..usual() },
        [PowerSave, MINUTE, MountLost(true)];
}

#[test]
fn a_reservation_that_goes_before_the_record_shows_it_is_made_again() {
    let mut world = after(&[Xid(79), SETTLE, AdminDeletesReservation, Wait(4500)]);
    assert!(world.then(&[AdminDeletesReservation, Wait(8000)]).slurm.is_reserved());
}

#[test]
fn slurmd_stays_stopped_until_its_record_is_deleted() {
    for (event, starts) in [(Local(HostCommand::Leave(Leave::Graceful)), 0), (ReservedMemory(512), 1)] {
        let world = after(&[MINUTE, event, MINUTE]);
        assert_eq!((world.count(&Action::StopSlurmd), world.count(&Action::StartSlurmd)), (1, starts));
    }
}

#[test]
fn a_drain_waits_quietly_for_a_reservation_that_hangs() {
    let mut world = serving(Setup { boots_nodes: true, ..usual() });
    world.then(&[Next(ActionQueue::Reservation, Mishap::Delayed(8000)), Xid(79), Wait(7000)]);
    assert!(world.actions.len() < 20);
    assert!(world.then(&[SETTLE]).node().drain);
}

#[test]
fn a_host_behind_nat_starts_slurmd_under_an_administrators_down() {
    let mut world = serving(Setup { id_from_firmware: false, ..usual() });
    world.then(&[AdminSetsDown(1), Nat(true), SETTLE, PowerCut, PowerOn, MINUTE]);
    assert!(world.host.slurmd.is_running());
}

#[test]
fn a_down_that_only_the_mirror_showed_survives_a_start_of_slurmd() {
    let mut world = serving(Setup { return_to_service: 2, ..usual() });
    world.then(&[RoutesCut(true), AdminSetsDown(1), SETTLE, SlurmdCrashes, SETTLE, RoutesCut(false), MINUTE]);
    assert!(world.node().closed() && world.node().reason == "ticket 1");
}

#[test]
fn a_comment_survives_two_new_records_in_a_row() {
    let mut world = after(&[AdminNotes(5), ReservedMemory(512)]);
    world.wait_until(1, |world| world.count(&Action::StartSlurmd) > 0 && world.record().is_some());
    world.then(&[ReservedMemory(1024), MINUTE]);
    assert_eq!(world.count(&Action::DeleteRecord), 2);
    assert_eq!(world.node().attributes.comment, "comment 5");
}

#[test]
fn a_new_record_and_its_comment_survive_a_crash_of_slurmctld() {
    for delay in (0..6000).step_by(500) {
        let mut world = after(&[AdminNotes(5), MINUTE, ReservedMemory(512)]);
        world.wait_until(10, |world| world.count(&Action::StartSlurmd) > 0);
        world.then(&[Wait(delay), SlurmCrashes, AGES]);
        let set = &world.node().attributes;
        let expected = ("comment 5", crate::host::MEMORY_MIB - 512);
        assert_eq!((set.comment.as_str(), set.real_memory_mib), expected, "after {delay} ms");
    }
}

#[test]
fn a_new_record_is_reserved_at_once_after_an_outage() {
    let mut world = after(&[RoutesCut(true), MountLost(true), MINUTE, AdminDeletesRecord]);
    assert!(world.then(&[RoutesCut(false), SETTLE]).slurm.is_reserved());
}

#[test]
fn a_drain_that_is_put_back_late_yields_to_a_newer_one() {
    let mut world = after(&[Next(ActionQueue::Write, Mishap::Delayed(8000)), SpecHold(0, true)]);
    world.then(&[Wait(1000), AdminDrains(0), Next(ActionQueue::Write, Mishap::Delayed(8000))]);
    world.then(&[Wait(9000), AdminDrains(1), MINUTE]);
    assert_eq!(world.node().reason, "ticket 1");
}

#[test]
fn a_copy_leaves_the_name_to_an_original_whose_slurmd_is_stopped() {
    let mut world = after(&[PowerCut, NewBoard]);
    world.kubernetes.original_is_alive = true;
    assert!(!world.then(&[MINUTE, PowerOn, MINUTE]).takes_jobs());
    assert!(world.node().attributes.instance_id.starts_with("machine0"));
    world.kubernetes.original_is_alive = false;
    assert!(world.then(&[MINUTE]).takes_jobs());
}

#[test]
fn a_copy_leaves_the_name_to_an_original_that_re_registers_without_a_lease() {
    let mut world = after(&[PowerCut, NewBoard, AdminDeletesRecord, PowerOn, MINUTE]);
    assert!(!world.host.slurmd.is_running());
    assert!(world.then(&[MINUTE, MINUTE]).takes_jobs());
}

#[test]
fn a_second_new_board_serves_before_the_first_is_recorded() {
    for contact in [KubeContact::Current, KubeContact::Unreachable] {
        let mut world = after(&[Kubernetes(KubeContact::Unreachable), HostBroken(true)]);
        world.then(&[PowerCut, NewBoard, PowerOn, MINUTE]);
        world.then(&[PowerCut, NewBoard, HostBroken(false), Kubernetes(contact), PowerOn, MINUTE]);
        assert!(world.takes_jobs() && world.node().attributes.instance_id.starts_with("machine2"));
    }
}

#[test]
fn two_starts_of_slurmctld_in_one_second_are_no_resume() {
    for can_reserve in [true, false] {
        let mut world = serving(Setup { can_reserve, ..usual() });
        world.then(&[Wait(100), Xid(79), Wait(1000)]);
        // Each hold makes the agent read Slurm at once.
        world.then(&[SlurmCrashes, SpecHold(0, true), Wait(300), SlurmCrashes, SpecHold(0, false), SETTLE]);
        assert_eq!(world.latched(), [79]);
    }
}

#[test]
fn a_resume_counts_as_soon_as_the_drain_is_back_after_a_crash() {
    let mut world = after(&[Wait(100), Xid(79), Wait(1000), SlurmCrashes, SpecHold(0, true)]);
    world.wait_until(50, |world| world.node().drain);
    assert!(world.then(&[Wait(50), AdminResumes, SETTLE]).latched().is_empty());
}

#[test]
fn a_release_that_lands_after_the_agent_has_restarted_is_no_resume() {
    let mut world = after(&[SpecHold(0, true), SETTLE, Next(ActionQueue::Write, Mishap::Delayed(40_000))]);
    world.then(&[SpecHold(0, false), Wait(3000), AgentRestarts, Wait(5000), Xid(79), MINUTE]);
    assert_eq!(world.latched(), [79]);
}

#[test]
fn a_host_without_scontrol_or_a_record_finds_the_new_key() {
    let mut world = serving(Setup { lacks_scontrol: true, ..usual() });
    world.then(&[PowerCut, AdminDeletesRecord, PoolKey(1), SlurmTakesKey, PowerOn, AGES]);
    assert!(world.takes_jobs());
}

#[test]
fn a_new_board_behind_nat_survives_a_crash_that_brings_the_old_mark_back() {
    for delay in (0..4000).step_by(500) {
        let mut world = serving(Setup { pins_address: true, ..usual() });
        world.then(&[Nat(true), SETTLE, PowerCut, NewBoard, PowerOn, Wait(delay), SlurmCrashes, MINUTE]);
        assert!(!world.announced.contains(&"NameTaken"), "after {delay} ms");
    }
}

#[test]
fn a_node_behind_nat_opens_only_once_its_last_registration_is_corrected() {
    for reopening in [&[SpecHold(0, true), SETTLE, SpecHold(0, false)][..], &[ReservedMemory(512)]] {
        let mut world = serving(Setup { pins_address: true, ..usual() });
        let own = world.node().attributes.address.clone();
        world.then(&[Nat(true), SETTLE]).then(reopening);
        for _ in 0..2000 {
            let is_open = world.then(&[Wait(10)]).slurm.is_open();
            assert!(!is_open || world.node().attributes.address == own);
        }
        assert!(world.takes_jobs());
    }
}

#[test]
fn a_second_restart_of_slurmd_waits_for_the_next_second() {
    for seed in 0..10 {
        let mut world = serving(Setup { seed, ..usual() });
        world.then(&[SpecHold(0, true), SETTLE, AddressChanges]);
        world.wait_until(10, |world| world.announced.last() == Some(&"SlurmdStarted"));
        let first = world.host.slurmd;
        world.then(&[Wait(400), AddressChanges, SETTLE]);
        assert!(world.count(&Action::RestartSlurmd) == 2 && world.host.slurmd != first);
    }
}

#[test]
fn an_administrators_down_survives_the_boot_of_a_host_that_slurm_had_turned_off() {
    let mut world = serving(Setup { return_to_service: 2, boots_nodes: true, ..usual() });
    world.then(&[PowerSave, SETTLE, AdminSetsDown(1), PowerOn, MINUTE]);
    assert!(world.node().closed() && world.node().reason == "ticket 1");
}

#[test]
fn a_drain_follows_at_once_when_the_reservation_is_refused() {
    for seed in 0..10 {
        let mut world = serving(Setup { seed, can_reserve: false, boots_nodes: true, ..usual() });
        assert!(world.then(&[Xid(79), Wait(100)]).node().drain);
    }
}

#[test]
fn an_administrators_down_over_our_fail_ends_as_their_drain() {
    let mut world = serving(Setup { return_to_service: 2, runs_epilog: true, ..usual() });
    world.then(&[Submit(1), SETTLE, MountLost(true), SETTLE, AdminSetsDown(1), SETTLE, Reboots, MINUTE]);
    assert!(world.node().drain && world.node().reason == "ticket 1");
}

#[test]
fn a_resumed_node_whose_slurmd_is_starting_is_not_called_drained() {
    let mut world = after(&[SpecHold(0, true), SETTLE, SlurmdCrashes]);
    world.statuses.clear();
    assert!(world.then(&[SpecHold(0, false), SETTLE]).takes_jobs());
    assert!(world.statuses.iter().all(|status| status.phase != Phase::Drained), "{:?}", world.statuses);
}
