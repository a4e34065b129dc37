//! Single stories about whose drain the node is under, and who lifts it.

use crate::world::World;
use sna_plan::node::Action;
use sna_plan::node::{ActionQueue, HostCommand, KubeContact, Leave, MAX_RECOVERIES, Mode, Phase};

use crate::daemon::Disk;
use crate::events::Event::*;
use crate::execute::{Mishap, is_for_slurm};
use crate::story::{AGES, MINUTE, SETTLE, after, serving, usual};
use crate::world::Setup;

#[test]
fn an_idle_agent_reads_slurm_every_five_minutes() {
    let world = after(&[Submit(50), Wait(1_800_000), JobsEnd, Wait(1_800_000)]);
    assert!(world.actions.iter().filter(|action| is_for_slurm(action)).count() <= 14);
}

#[test]
fn a_slow_drain_through_kubernetes_costs_one_status() {
    let mut world = serving(usual());
    world.then(&[
        Next(ActionQueue::Read, Mishap::Delayed(3000)),
        Next(ActionQueue::Write, Mishap::Delayed(3000)),
    ]);
    world.statuses.clear();
    world.then(&[SpecHold(0, true), MINUTE]).statuses.dedup();
    let held = world.statuses.iter().filter(|status| !status.holds.is_empty());
    assert_eq!(held.map(|status| status.phase).collect::<Vec<_>>(), [Phase::Drained]);
}

#[test]
fn a_drain_through_kubernetes_is_read_back_once_however_slow_the_reservation() {
    let mut world = serving(usual());
    world.then(&[Next(ActionQueue::Reservation, Mishap::Delayed(3000))]).actions.clear();
    world.then(&[SpecHold(0, true)]);
    world.wait_until(10, |world| world.statuses.last().is_some_and(|status| status.phase == Phase::Drained));
    assert_eq!(world.actions.iter().filter(|action| matches!(action, Action::ReadSlurm(_))).count(), 2);
}

#[test]
fn a_large_fleet_spreads_its_reads_when_kubernetes_goes_away() {
    let hosts_that_read_at_once = |is_large_fleet| {
        let reads_at_once = |seed: &u64| {
            let mut world = serving(Setup { seed: *seed, is_large_fleet, ..usual() });
            let is_read = |action: &Action| matches!(action, Action::ReadSlurm(_));
            let at_once =
                world.then(&[Kubernetes(KubeContact::Unreachable), Wait(1000)]).actions.iter().any(is_read);
            assert!(world.then(&[MINUTE, MINUTE]).actions.iter().any(is_read));
            at_once
        };
        (0..10).filter(reads_at_once).count()
    };
    assert_eq!(hosts_that_read_at_once(false), 10);
    assert!(hosts_that_read_at_once(true) <= 2);
}

#[test]
fn a_slow_slurm_is_polled_less_often() {
    let reads_when_each_takes = |delay| {
        let mut world = after(&[ControllerDown(true)]);
        for moment in 0..200 {
            world.then(&[Next(ActionQueue::Read, Mishap::ReplyDelayed(delay))]);
            world.then(&[if moment == 0 { SpecHold(0, true) } else { Wait(100) }]);
        }
        world.actions.iter().filter(|action| matches!(action, Action::ReadSlurm(_))).count()
    };
    assert_eq!([0, 1500].map(reads_when_each_takes), [6, 3]);
}

#[test]
fn a_drain_that_was_never_saved_is_lifted_only_once_kubernetes_is_back() {
    for mode in [Mode::Systemd, Mode::External] {
        let mut world = serving(Setup { mode, ..usual() });
        world.then(&[Storage(Disk::Full), SpecHold(0, true), SETTLE, Kubernetes(KubeContact::Unreachable)]);
        world.then(&[ControllerDown(true), AgentRestarts, MINUTE]);
        world.then(&[Storage(Disk::Quick), AgentRestarts, MINUTE]);
        assert!(world.node().drain && world.slurm.is_reserved());
        assert!(world.then(&[SpecHold(0, false), Kubernetes(KubeContact::Current), SETTLE]).takes_jobs());
    }
}

#[test]
fn a_host_that_keeps_going_down_waits_for_a_person() {
    let (mut world, outage) = (serving(usual()), [PowerCut, PowerOn, MINUTE]);
    for _ in 0..MAX_RECOVERIES {
        assert!(world.then(&outage).takes_jobs());
    }
    assert!(world.then(&outage).then(&[Wait(7_200_000), AgentRestarts, SETTLE]).node().down);
    assert_eq!(world.announced.iter().filter(|reason| **reason == "NotResumed").count(), 1);
    assert!(world.then(&[AdminResumes, SETTLE]).takes_jobs());
    assert!(world.then(&outage).takes_jobs());
}

#[test]
fn the_policy_can_forbid_resuming() {
    let mut world = serving(Setup { resume_after_outage: false, ..usual() });
    world.then(&[PowerCut, PowerOn, MINUTE, SpecHold(0, true), SETTLE]);
    assert_eq!((world.node().reason.as_str(), world.writes()), ("Node unexpectedly rebooted", 0));
}

#[test]
fn scontrol_reboot_is_left_to_finish() {
    let mut world = after(&[Submit(1), SETTLE, SpecHold(0, true), SETTLE]);
    world.then(&[AdminReboots(false), SpecHold(0, false), SETTLE]);
    assert!(world.node().reboot_requested);
    assert!(world.then(&[JobsEnd, AGES]).takes_jobs() && world.host.boot == 2);
}

#[test]
fn a_failed_read_does_not_hide_an_administrators_drain() {
    let mut world = after(&[AdminDrains(1), Next(ActionQueue::Read, Mishap::Refused)]);
    world.then(&[MountLost(true), SETTLE, MountLost(false), SETTLE]);
    assert_eq!((world.node().reason.as_str(), world.writes()), ("ticket 1", 0));
}

#[test]
fn a_late_answer_does_not_hide_an_administrators_drain() {
    for change in [SpecHold(1, true), SpecHold(0, false)] {
        let mut world =
            after(&[SpecHold(0, true), MINUTE, Next(ActionQueue::Read, Mishap::ReplyDelayed(3000))]);
        world.then(&[change, Wait(1500), AdminDrains(1), MINUTE]);
        assert_eq!((world.node().reason.as_str(), world.takes_jobs()), ("ticket 1", false));
    }
}

#[test]
fn a_node_that_cannot_be_read_is_not_drained() {
    let mut world = serving(usual());
    for (event, phase) in [(SpecHold(0, true), Phase::Drained), (SlurmAway(true), Phase::Unknown)] {
        assert_eq!(world.then(&[event, AGES]).statuses.last().unwrap().phase, phase);
    }
}

#[test]
fn an_administrators_resume_of_their_own_drain_stands() {
    for close in [AdminDrains(0), AdminSetsDown(0)] {
        let mut world = serving(Setup { return_to_service: 2, ..usual() });
        assert!(world.then(&[close, SETTLE, AdminResumes, SETTLE]).takes_jobs());
    }
}

#[test]
fn a_registration_does_not_lift_an_administrators_down() {
    let mut world = serving(Setup { return_to_service: 2, ..usual() });
    world.then(&[AdminSetsDown(1), SETTLE, SlurmdCrashes, SETTLE]);
    assert!(world.node().closed() && world.node().reason == "ticket 1");
}

#[test]
fn a_lost_reply_leaves_no_stale_reason() {
    let mut world = after(&[SpecHold(0, true), SETTLE, Next(ActionQueue::Write, Mishap::ReplyLost)]);
    world.then(&[SpecHold(1, true), Wait(100), SpecHold(1, false), SETTLE]);
    assert_eq!(world.node().reason, "team0: work [slurm-node-agent]");
}

#[test]
fn a_resume_is_noticed_after_a_lost_reply() {
    let mut world = after(&[Next(ActionQueue::Write, Mishap::ReplyLost), Xid(79), AGES]);
    assert!(world.then(&[AdminResumes, SETTLE]).takes_jobs());
}

#[test]
fn dying_in_a_drain_does_not_disown_an_outage() {
    for lived in (0..60).step_by(4) {
        let mut world = after(&[AgentDies, SlurmdCrashes, AGES, HostBroken(true), AgentRestarts, SETTLE]);
        world.then(&[SpecHold(0, true), Wait(lived), AgentRestarts, SETTLE, SpecHold(0, false)]);
        assert!(world.then(&[HostBroken(false), AGES]).takes_jobs());
    }
}

#[test]
fn a_forced_leave_lets_no_new_job_in() {
    let mut world = serving(Setup { return_to_service: 2, ..usual() });
    world.then(&[Submit(50), SETTLE, Local(HostCommand::Leave(Leave::Force)), MINUTE]);
    assert!(world.host.has_left && world.slurm.live.node.is_none() && !world.slurm.is_reserved());
    assert_eq!(world.jobs_started, 2);
}

#[test]
fn slurms_complaint_does_not_replace_an_administrators_drain_for_good() {
    let mut world = after(&[AdminDrains(1), SETTLE, PowerCut, LacksMemory(true), PowerOn, MINUTE]);
    world.then(&[Local(HostCommand::AcceptHardware), MINUTE]);
    assert!(world.node().drain && !world.node().invalid && world.node().reason == "ticket 1");
}

#[test]
fn a_sidecar_only_sets_and_lifts_its_own_drain() {
    let mut world = serving(Setup { mode: Mode::External, ..usual() });
    assert!(world.then(&[MountLost(true), SETTLE]).node().drain);
    assert!(world.then(&[MountLost(false), SETTLE]).takes_jobs());
    world.then(&[PowerCut, AGES, PowerOn, MountLost(true), SETTLE, MountLost(false), AGES]);
    assert!(world.node().down);
    assert_eq!(world.writes(), 2);
}

#[test]
fn a_new_record_opens_only_once_it_is_back_in_its_reservations() {
    let mut world = serving(Setup { seed: 3, ..usual() });
    world.then(&[Refuse("Rebook"), ReservedMemory(512)]).wait_until(10, |world| world.slurm.left_booking);
    world.wait_until(10, World::takes_jobs);
    assert_eq!((world.slurm.left_booking, world.count(&Action::Rebook(vec!["fri".into()]))), (false, 2));
}

#[test]
fn an_urgent_reboot_passes_over_the_windows() {
    let mut world = after(&[WindowShut(true), OrderReboot(0, false), MINUTE]);
    assert_eq!(world.count(&Action::Reboot), 0);
    assert!(world.then(&[OrderUrgentReboot, MINUTE, MINUTE]).takes_jobs());
    assert_eq!(world.then(&[OrderReboot(0, false), MINUTE]).count(&Action::Reboot), 1);
}

#[test]
fn a_wrong_version_closes_only_a_host_that_has_rebooted_for_it() {
    let mut world = after(&[WrongVersion(true), MINUTE]);
    assert!(world.takes_jobs());
    assert!(!world.then(&[OrderReboot(0, false), AGES]).takes_jobs());
    assert!(world.statuses.last().unwrap().work.failure.as_ref().unwrap().contains("has another kernel"));
    assert!(world.then(&[WrongVersion(false), MINUTE]).takes_jobs());
}

#[test]
fn maintenance_ends_with_the_checks_and_clears_no_fault() {
    let mut world = after(&[InMaintenance(true), SETTLE, ChecksHang(true), InMaintenance(false), MINUTE]);
    assert!(!world.takes_jobs());
    assert!(world.then(&[ChecksHang(false), SETTLE]).takes_jobs());
    world.then(&[InMaintenance(true), Xid(79), SETTLE, InMaintenance(false), MINUTE]);
    assert_eq!((world.takes_jobs(), world.latched()), (false, vec![79]));
}

#[test]
fn a_node_reboots_only_once_its_pods_are_gone() {
    let mut world = serving(Setup { seed: 6, ..usual() });
    world
        .then(&[OrderReboot(0, false)])
        .wait_until(10, |it| it.statuses.last().unwrap().work.awaits_eviction);
    assert_eq!(world.then(&[ControllerDown(true), AGES]).count(&Action::Reboot), 0);
    assert_eq!(world.then(&[ControllerDown(false), MINUTE]).count(&Action::Reboot), 1);
}

#[test]
fn a_saved_reservation_is_not_made_again_after_an_outage_of_slurm() {
    let reserves_after = |drained_for| {
        let mut world = serving(usual());
        world.then(&[SpecHold(0, true), Wait(drained_for)]).actions.clear();
        world.then(&[SlurmAway(true), Wait(400_000), SlurmAway(false), MINUTE]);
        world.actions.iter().filter(|action| **action == Action::Reserve).count()
    };
    assert_eq!(reserves_after(60_000), 0);
    assert!(reserves_after(1000) > 0);
}
