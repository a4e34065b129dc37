//! Tests and resets on the host, and the controller's part in a repair: the turns and the power.

use std::collections::{BTreeMap, BTreeSet};

use sna_plan::burn_in::{TestOptions, TestOutcome, TestRequest};
use sna_plan::node::{Action, ActionQueue, Jobs, Mode, ProbeResult};
use sna_plan::repair::{PowerCause, PowerOrder, PowerStage};
use sna_plan::{HoldSource, RequestTime, UtcTime};

use crate::events::Event;
use crate::world::{Due, Ms, World, wall};

pub const SITE_TEST: &str = "burn";
/// The quick test of a GPU.
const GPU_TEST: &str = "dcgm";
const MIN_SCORE: u64 = 50;
/// From a job's first step until the processes of a test are gone.
pub const STOP_TIME: Ms = 200;

/// How the tests end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fitness {
    #[default]
    Passes,
    Scores(u64),
    Fails,
    CannotRun,
    Skips,
    LacksTool,
}

#[derive(Default)]
pub struct Repairs {
    pub fitness: Fitness,
    pub reset_fails: bool,
    pub bmc_is_broken: bool,
    /// The host is on, and does nothing.
    pub is_hung: bool,
    /// The test or the reset that has the host.
    pub running: Option<Action>,
    /// The checks' sequence when it began.
    began_at: u64,
    /// The controller has found no job, and switches the host off in its next pass.
    is_cleared: bool,
    /// The boot that the member's status names.
    pub reported_boot: String,
}

impl World {
    pub fn set_up_repairs(&mut self) {
        let (setup, orders) = (self.setup, &mut self.kubernetes.spec.orders);
        (orders.repair.reset_gpus, orders.repair.power_cycle) = (setup.resets_gpus, setup.has_bmc);
        orders.repair.quarantine_faults = setup.quarantine_faults;
        if setup.has_tests && setup.mode != Mode::External {
            let tests = &mut orders.tests;
            let options = TestOptions { name: SITE_TEST.into(), ..TestOptions::default() };
            tests.options = vec![TestOptions { min_score: Some(MIN_SCORE), ..options }];
            (tests.at_join, tests.idle_seconds, tests.interval_seconds) =
                (vec![SITE_TEST.into()], Some(5), Some(30));
            tests.after_fault = setup.seed.is_multiple_of(2).then(|| tests.at_join.clone());
        }
    }

    pub fn installed_tests(&self) -> BTreeSet<String> {
        let has_tools =
            self.setup.has_tests && self.repairs.fitness != Fitness::LacksTool && !self.is_sidecar();
        [SITE_TEST, GPU_TEST].into_iter().filter(|_| has_tools).map(str::to_owned).collect()
    }

    pub fn pointless_tests(&self) -> BTreeSet<String> {
        self.setup.seed.is_multiple_of(3).then(|| GPU_TEST.to_owned()).into_iter().collect()
    }

    pub fn begin_work(&mut self, action: &Action) {
        if matches!(action, Action::RunTest(_) | Action::ResetGpus(_)) {
            (self.repairs.running, self.repairs.began_at) = (Some(action.clone()), self.checks.sequence);
        }
    }

    pub fn stop_test(&mut self) {
        let is_test = |due: &Due| matches!(due, Due::Lands(it) if matches!(it.action, Action::RunTest(_)));
        let at = self.queue.iter().find(|(_, due)| is_test(due)).map(|(at, _)| *at);
        if let Some(due) = at.and_then(|at| self.queue.remove(&at)) {
            self.after(STOP_TIME / 2, due);
        }
    }

    /// They end with the agent.
    pub fn end_work(&mut self) {
        self.repairs.running = None;
        self.queue
            .retain(|_, due| !matches!(due, Due::Lands(it) if it.action.queue() == Some(ActionQueue::Test)));
    }

    pub fn land_work(&mut self, action: &Action) -> Result<ProbeResult, String> {
        self.repairs.running = None;
        Ok(ProbeResult::Test(match (action, self.repairs.fitness) {
            (Action::ResetGpus(_), _) if self.repairs.reset_fails => return Err("the GPU is in use".into()),
            (Action::ResetGpus(_), _) => {
                let reset = self.checks.latches.iter_mut().filter(|it| it.sequence <= self.repairs.began_at);
                reset.for_each(|latch| latch.forgiven = true);
                return Ok(ProbeResult::Done);
            }
            (Action::EndStrayTest, _) => return Ok(ProbeResult::Done),
            (_, Fitness::Passes) => TestOutcome::passed(None),
            (_, Fitness::Scores(score)) => TestOutcome::passed(Some(score)),
            (_, Fitness::Fails) => TestOutcome::failed("wrong sums"),
            (_, Fitness::Skips) => TestOutcome::skipped("no drive"),
            (_, Fitness::CannotRun | Fitness::LacksTool) => TestOutcome::cannot_run("no licence"),
        }))
    }

    pub fn happen_in_repairs(&mut self, event: &Event) {
        let (now, is_sidecar, kube) = (wall(self.now), self.is_sidecar(), &mut self.kubernetes);
        let (before, orders) = (kube.spec.clone(), &mut kube.spec.orders);
        match *event {
            Event::Tests(fitness) => return self.repairs.fitness = fitness,
            Event::ResetFails(fails) => return self.repairs.reset_fails = fails,
            Event::BmcBroken(broken) => return self.repairs.bmc_is_broken = broken,
            Event::HostHangs if self.host.is_on => {
                (self.repairs.is_hung, self.host.stays_off) = (true, true);
                return self.power_off();
            }
            Event::NewGpu if !self.host.is_on => {
                self.checks.gpu_serial += 1;
                return self.checks.latches.iter_mut().for_each(|latch| latch.forgiven = true);
            }
            Event::FailedElsewhere(faults) => {
                kube.member.faults_elsewhere = (faults > 0).then(|| (self.checks.gpu_part(), faults));
            }
            Event::OrderTest(is_named) if !is_sidecar => {
                let names = is_named.then(|| SITE_TEST.to_owned()).into_iter().collect();
                orders.test_request = Some(TestRequest { at: RequestTime::at(now), names });
            }
            Event::IdleTests(on) => {
                orders.tests.when_idle = on.then(|| SITE_TEST.into()).into_iter().collect()
            }
            Event::Median(median) => orders.medians = BTreeMap::from([(SITE_TEST.into(), median)]),
            Event::OffInStandby(off) => orders.standby_powers_off = off && self.setup.has_bmc,
            Event::CalledRepaired => {
                orders.repaired_at = now;
                self.checks.latches.iter_mut().for_each(|latch| latch.forgiven = true);
            }
            _ => return,
        }
        self.kubernetes.note_change(&before);
        self.hear_kubernetes();
    }

    /// Part of one pass of the controller.
    pub fn control_repairs(&mut self) {
        let kube = &mut self.kubernetes;
        let Some(status) = &kube.status else { return };
        kube.member.may_repair =
            status.work.wants_repair && (kube.member.may_repair || !kube.budget_is_spent);
        kube.member.waiting_jobs = match self.slurm.queued > 0 || self.slurm.queued_with_reboot {
            _ if !status.tests.gives_way || self.slurm.is_away => Jobs::Unknown,
            true => Jobs::Some,
            false => Jobs::None,
        };
        let (before, order) = (kube.spec.clone(), self.next_power_order());
        self.kubernetes.spec.orders.power = order;
        self.kubernetes.note_change(&before);
    }

    fn wanted_power(&self) -> Option<PowerCause> {
        let (kube, is_lost) = (&self.kubernetes, self.record().is_some_and(|node| node.down));
        let (orders, asked) = (&kube.spec.orders, kube.status.as_ref()?.work.wants_power);
        match asked.filter(|_| self.agent.is_some()) {
            _ if !self.setup.has_bmc || self.repairs.bmc_is_broken || self.has_rival => None,
            Some(PowerCause::Standby) => asked.filter(|_| orders.standby && orders.standby_powers_off),
            Some(_) => asked.filter(|_| kube.member.may_repair),
            None => (self.repairs.is_hung && is_lost).then_some(PowerCause::Hung),
        }
    }

    fn next_power_order(&mut self) -> Option<PowerOrder> {
        let (kube, since) = (&self.kubernetes, UtcTime(wall(self.now)));
        let (orders, boot) = (&kube.spec.orders, self.repairs.reported_boot.clone());
        let Some(order) = orders.power.clone() else {
            return self.wanted_power().map(|cause| PowerOrder {
                cause,
                boot,
                stage: PowerStage::Ordered,
                since,
            });
        };
        let at = |stage| Some(PowerOrder { stage, since, ..order.clone() });
        let status = kube.status.as_ref().unwrap();
        if order.boot != boot {
            self.repairs.is_cleared = false;
            let is_held = status.holds.iter().any(|hold| hold.source != HoldSource::Agent);
            let is_down = self.record().is_some_and(|node| node.down) && !is_held;
            return Some(order.clone()).filter(|_| is_down && since.0 < order.since.0 + 120);
        }
        let agent_agrees =
            self.agent.is_none() || status.drained && status.generation == kube.member.generation;
        let is_out = !self.slurm.is_away && self.record().is_some_and(|node| node.closed());
        let has_no_job = agent_agrees && is_out && self.slurm.jobs.is_empty();
        match order.stage {
            PowerStage::Ordered if self.wanted_power() != Some(order.cause) => None,
            PowerStage::Ordered if has_no_job => at(PowerStage::Stopping),
            PowerStage::Stopping if self.repairs.is_cleared => {
                self.check_power_cut();
                (self.repairs.is_cleared, self.repairs.is_hung) = (false, false);
                if self.host.is_on {
                    self.shut_down(true);
                }
                at(PowerStage::Off)
            }
            PowerStage::Stopping if since.0 > order.since.0 + 600 => None,
            PowerStage::Stopping => {
                self.repairs.is_cleared = has_no_job;
                Some(order)
            }
            PowerStage::Off
                if order.cause == PowerCause::Standby && orders.standby && orders.standby_powers_off =>
            {
                Some(order)
            }
            PowerStage::Off if !self.host.is_on || self.host.shutdown.is_none() => at(PowerStage::Starting),
            PowerStage::Starting => {
                self.after(5000, Due::Boot);
                self.host.stays_off = false;
                at(PowerStage::Started)
            }
            _ => Some(order),
        }
    }
}
