//! What the random runs have found.

use sna_plan::node::{Action, ActionQueue, HostCommand, Leave};

use crate::events::Event::*;
use crate::execute::Mishap;
use crate::story::{AGES, MINUTE, SETTLE, serving, usual};
use crate::world::Setup;

#[test]
fn a_reservation_that_goes_before_the_record_shows_it_is_made_again() {
    let mut world = serving(usual());
    world.then(&[Xid(79), SETTLE, AdminDeletesReservation, Wait(4500), AdminDeletesReservation, Wait(8000)]);
    assert!(world.slurm.is_reserved());
}

#[test]
fn slurmd_stays_stopped_until_its_record_is_deleted() {
    for (event, starts) in [(Local(HostCommand::Leave(Leave::Graceful)), 0), (ReservedMemory(512), 1)] {
        let mut world = serving(usual());
        world.then(&[MINUTE, event, MINUTE]);
        assert_eq!((world.count(&Action::StopSlurmd), world.count(&Action::StartSlurmd)), (1, starts));
    }
}

#[test]
fn one_reading_has_both_the_claims_and_the_other_slurmd() {
    let mut world = serving(Setup { id_from_firmware: false, ..usual() });
    world.then(&[Local(HostCommand::AcceptHardware), SlurmAway(true), MINUTE, AddressChanges]).ends_at_rest();
}

#[test]
fn a_new_record_during_a_reboot_by_slurm_keeps_an_administrators_drain() {
    let mut world = serving(usual());
    world.then(&[Submit(1), SETTLE, AdminReboots(false), AdminDrains(1), ReservedMemory(512), SETTLE]);
    world.then(&[JobsEnd]).ends_at_rest();
}

#[test]
fn a_displaced_host_answers_commands_and_comes_to_rest() {
    let mut world = serving(usual());
    world
        .then(&[Xid(64), Wait(500), PowerCut, Cloned, PowerOn, Local(HostCommand::AcceptHardware)])
        .ends_at_rest();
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
fn a_copy_with_the_same_id_waits_until_it_can_read_slurm() {
    let mut world = serving(Setup { id_from_firmware: false, ..usual() });
    world.then(&[PowerCut, Cloned, RoutesCut(true), PowerOn, MINUTE]).ends_at_rest();
}

#[test]
fn a_reservation_deleted_without_a_reply_leaves_the_agent_quiet() {
    let mut world = serving(usual());
    world.then(&[
        MountLost(true),
        SETTLE,
        Next(ActionQueue::Reservation, Mishap::ReplyLost),
        MountLost(false),
        SETTLE,
    ]);
    world.ends_at_rest();
}

#[test]
fn a_down_that_only_the_mirror_showed_survives_a_start_of_slurmd() {
    let mut world = serving(Setup { return_to_service: 2, ..usual() });
    world.then(&[RoutesCut(true), AdminSetsDown(1), SETTLE, SlurmdCrashes, SETTLE, RoutesCut(false), MINUTE]);
    assert!(world.node().closed() && world.node().reason == "ticket 1");
}

#[test]
fn a_comment_survives_two_new_records_in_a_row() {
    let mut world = serving(usual());
    world.then(&[AdminNotes(5), ReservedMemory(512)]);
    while world.count(&Action::StartSlurmd) == 0 || world.slurm.live.node.is_none() {
        world.then(&[Wait(1)]);
    }
    world.then(&[ReservedMemory(1024), MINUTE]);
    assert_eq!(
        (world.count(&Action::DeleteRecord), world.node().attributes.comment.as_str()),
        (2, "comment 5")
    );
}

#[test]
fn a_new_record_and_its_comment_survive_a_crash_of_slurmctld() {
    for delay in (0..6000).step_by(500) {
        let mut world = serving(usual());
        world.then(&[AdminNotes(5), MINUTE, ReservedMemory(512)]);
        while world.count(&Action::StartSlurmd) == 0 {
            world.then(&[Wait(10)]);
        }
        world.then(&[Wait(delay), SlurmCrashes, AGES]);
        let set = &world.node().attributes;
        let expected = ("comment 5", crate::host::MEMORY_MIB - 512);
        assert_eq!((set.comment.as_str(), set.real_memory_mib), expected, "after {delay} ms");
    }
}

#[test]
fn a_new_record_is_reserved_at_once_after_an_outage() {
    let mut world = serving(usual());
    world.then(&[RoutesCut(true), MountLost(true), MINUTE, AdminDeletesRecord, RoutesCut(false), SETTLE]);
    assert!(world.slurm.is_reserved());
}

#[test]
fn a_drain_that_is_put_back_late_yields_to_a_newer_one() {
    let mut world = serving(usual());
    world.then(&[
        Next(ActionQueue::Write, Mishap::Delayed(8000)),
        SpecHold(0, true),
        Wait(1000),
        AdminDrains(0),
    ]);
    world.then(&[Next(ActionQueue::Write, Mishap::Delayed(8000)), Wait(9000), AdminDrains(1), MINUTE]);
    assert_eq!(world.node().reason, "ticket 1");
}
