//! What follows a fault, step by step.

use sna_plan::node::{Action, HostCommand, Phase};
use sna_plan::repair::{History, RepairStep};

use crate::checks::XID_64;
use crate::events::Event::*;
use crate::repairs::Fitness;
use crate::story::{AGES, MINUTE, SETTLE, after, serving, usual};
use crate::world::{Setup, World};

fn with_tests() -> Setup {
    Setup { has_tests: true, gpus: 2, ..usual() }
}

impl World {
    fn faults(&self) -> &History {
        &self.agent().kept.plan.history
    }

    fn tried(&self) -> Vec<RepairStep> {
        self.faults().incidents.last().unwrap().tried.iter().map(|attempt| attempt.step).collect()
    }

    fn tests_run(&self) -> usize {
        self.actions.iter().filter(|action| matches!(action, Action::RunTest(_))).count()
    }
}

#[test]
fn a_resume_opens_the_node_only_once_its_test_has_passed() {
    let mut world = serving(with_tests());
    world.then(&[Xid(79), SETTLE, Submit(50), Tests(Fitness::Fails), AdminResumes, MINUTE]);
    assert_eq!((world.tests_run(), world.jobs_started), (1, 0));
    assert!(world.node().reason.contains("burn failed: wrong sums"));
    assert_ne!(world.then(&[Tests(Fitness::Passes), AdminResumes, MINUTE]).jobs_started, 0);
    assert!(world.faults().open().is_none());
}

#[test]
fn a_tool_that_is_missing_or_cannot_start_is_neither_a_pass_nor_a_fault() {
    for fitness in [Fitness::LacksTool, Fitness::CannotRun] {
        let mut world = World::new(with_tests(), true);
        world.then(&[Tests(fitness), Submit(50), AGES]);
        assert_eq!((world.jobs_started, world.faults().incidents.len()), (0, 0));
        assert!(world.statuses.last().unwrap().holds[0].reason.contains("burn cannot run"));
        assert_ne!(world.then(&[Tests(Fitness::Passes), AGES]).jobs_started, 0);
    }
}

#[test]
fn the_repairs_are_tried_in_order_after_the_jobs_and_end_in_a_quarantine() {
    let mut world = serving(Setup { resets_gpus: true, repair_reboots: 1, has_bmc: true, ..with_tests() });
    world.then(&[Submit(1), SETTLE, Tests(Fitness::Fails), Xid(79), AGES]);
    assert_eq!((world.tried(), &world.faults().incidents[0].jobs), (vec![], &vec![1]));
    use RepairStep::*;
    assert_eq!(
        world.then(&[JobsEnd, AGES]).tried(),
        [ResetGpu, Test, Reboot, Test, PowerCycle, Test, Quarantine]
    );
    let boots = world.host.boot;
    assert!(world.then(&[CalledRepaired, AGES]).faults().quarantine.is_some() && world.host.boot == boots);
    assert!(!world.then(&[Tests(Fitness::Passes), AdminResumes, MINUTE]).takes_jobs());
    assert!(world.then(&[CalledRepaired, MINUTE]).takes_jobs());
}

#[test]
fn a_repair_waits_for_its_turn_and_for_whoever_has_drained_the_host() {
    for (hindrance, end) in [(BudgetSpent(true), BudgetSpent(false)), (SpecHold(0, true), SpecHold(0, false))]
    {
        let mut world = serving(Setup { resets_gpus: true, ..usual() });
        assert_eq!(world.then(&[hindrance, SETTLE, Xid(79), AGES]).tried(), []);
        assert!(world.then(&[end, MINUTE]).takes_jobs());
    }
}

#[test]
fn a_quarantine_outlasts_a_reboot_and_ends_with_a_new_part() {
    let fault = [Xid(XID_64), SETTLE, AdminResumes, SETTLE];
    let mut world = after(&[&fault[..], &fault].concat());
    assert!(world.takes_jobs());
    assert!(!world.then(&fault).then(&[Reboots, MINUTE]).takes_jobs());
    assert!(world.then(&[PowerCut, NewGpu, PowerOn, MINUTE]).takes_jobs());
    assert!(world.then(&fault).takes_jobs(), "the old part's faults no longer count");
}

#[test]
fn a_part_brings_its_faults_from_other_hosts() {
    assert!(after(&[FailedElsewhere(2), Xid(79), SETTLE]).faults().quarantine.is_some());
}

#[test]
fn a_score_far_below_the_median_closes_the_node_at_the_second_run() {
    let mut world = serving(with_tests());
    assert!(world.then(&[Median(100), Tests(Fitness::Scores(80)), OrderTest(true), MINUTE]).takes_jobs());
    assert!(!world.then(&[Tests(Fitness::Scores(79)), OrderTest(true), MINUTE]).takes_jobs());
    assert_eq!(world.tests_run(), 3);
}

#[test]
fn a_test_of_an_idle_host_gives_way_to_a_job() {
    let mut world = serving(with_tests());
    world.then(&[IdleTests(true)]).wait_until(10, |world| world.repairs.running.is_some());
    assert_eq!(world.statuses.last().unwrap().phase, Phase::Testing);
    world.then(&[Submit(1), Wait(4000)]);
    assert_eq!((world.count(&Action::StopTest), world.jobs_started), (1, 1));
}

#[test]
fn a_hung_host_is_cycled_and_tested_and_standby_switches_a_host_off_and_on() {
    let mut world = serving(Setup { has_bmc: true, resume_after_outage: false, ..with_tests() });
    assert!(world.then(&[HostHangs, AGES]).takes_jobs());
    assert_eq!(world.tried(), [RepairStep::PowerCycle, RepairStep::Test]);
    assert!(!world.then(&[OffInStandby(true), Standby(true), AGES]).host.is_on);
    assert!(world.then(&[Standby(false), MINUTE]).takes_jobs());
    world.then(&[Local(HostCommand::Repaired)]).ends_at_rest();
}

#[test]
fn a_test_for_idle_hosts_that_is_not_installed_is_reported_once() {
    let world = after(&[IdleTests(true), AGES, AGES]);
    assert_eq!(world.announced.iter().filter(|reason| **reason == "TestCannotRun").count(), 1);
    assert!(world.takes_jobs());
}

#[test]
fn repaired_does_not_cover_a_fault_that_came_just_after_it() {
    assert_eq!(after(&[AgentRestarts, CalledRepaired, Xid(48), SETTLE]).latched(), [48]);
}
