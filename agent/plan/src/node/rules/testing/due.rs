//! Works out which test is next.

use std::time::Duration;

use crate::burn_in::{BuiltInTest, Occasion, RunningTest, TestOutcome, TestRequest, TestVerdict};
use crate::health::Check;
use crate::node::ActionQueue;
use crate::node::holds::HoldCause;
use crate::node::rules::NodeReconciler;
use crate::repair::{HUNG, IncidentFault, TEST};
use crate::{Hold, HoldSource, RequestTime};

/// A test that could not run is tried again after this long, or at a resume.
const RETRY: Duration = Duration::from_secs(300);

fn quick_tests(fault: &IncidentFault) -> &'static [BuiltInTest] {
    let check = Check::ALL.iter().find(|check| check.name() == fault.check);
    let check = check.copied().or((fault.check == HUNG).then_some(Check::Kernel));
    check.filter(|_| fault.hardware).map_or(&[], |check| BuiltInTest::after(check, &fault.device))
}

impl NodeReconciler<'_> {
    fn can_run(&self, name: &str) -> bool {
        self.observed.host.installed_tests.contains(name)
            && !self.observed.checks.pointless_tests.contains(name)
    }

    /// The outcome of a test that there is no point in starting.
    pub(super) fn foregone(&self, name: &str) -> Option<TestOutcome> {
        if self.observed.checks.pointless_tests.contains(name) {
            return Some(TestOutcome::skipped("the host has no such hardware"));
        }
        (!self.can_run(name)).then(|| {
            TestOutcome::cannot_run(&match name.parse::<BuiltInTest>() {
                Ok(test) => format!("{} is not installed", test.program()),
                Err(_) => "it is not built in, and /etc/slurm-node-agent/tests.d has no such file".to_owned(),
            })
        })
    }

    /// The tests that must pass before the node opens.
    fn owed_tests(&self) -> Vec<String> {
        let (ledger, settings) = (&self.saved.tests, &self.observed.orders.tests);
        let again = ledger.status.results.iter().filter(|it| it.again).map(|it| it.name.clone());
        let mut named: Vec<String> =
            settings.at_join.iter().filter(|_| ledger.status.join_due).cloned().collect();
        if let Some(incident) = self.saved.history.open().filter(|incident| incident.is_about_hardware()) {
            let quick = incident.faults.iter().flat_map(quick_tests).map(|test| test.name());
            let quick = || quick.filter(|name| self.can_run(name)).map(str::to_owned).collect();
            named.extend(settings.after_fault.clone().unwrap_or_else(quick));
            // The incident outlives a removal of the host, and the results do not.
            let failed =
                incident.faults.iter().filter(|fault| fault.check == TEST && self.can_run(&fault.device));
            named.extend(failed.map(|fault| fault.device.clone()));
        }
        let owed = again.chain(named.into_iter().filter(|name| !ledger.proven.contains(name)));
        owed.filter(|name| !self.observed.checks.pointless_tests.contains(name)).collect()
    }

    /// Takes in a fresh reading of a host that has been inspected.
    pub fn review_tests(&mut self) {
        let knows_pool = self.desired().is_some() || self.is_sidecar();
        if !self.observed.checks.complete || !knows_pool {
            (self.transient.tests.due, self.transient.tests.idle_test_since) = (None, None);
            return;
        }
        self.judge_scores_anew();
        let requested = self.requested_test();
        let owed = self.owed_tests();
        let is_fit = self.faults_are_gone() && self.saved.history.quarantine.is_none();
        if is_fit && owed.is_empty() {
            self.saved.tests.status.join_due = false;
            self.end_incident();
            if self.saved.history.open().is_none() {
                self.saved.tests.proven.clear();
            }
        }
        let owed = if is_fit { owed } else { Vec::new() };
        let cause = |name: &String| {
            let last = self.saved.tests.status.result(name).filter(|it| it.verdict == TestVerdict::CannotRun);
            let tried = last.filter(|_| self.transient.tests.tried_at.contains_key(name));
            self.foregone(name).map(|outcome| outcome.message).or(tried.map(|it| it.message.clone()))
        };
        let blocked = owed.iter().find_map(|name| Some((name.clone(), cause(name)?)));
        let has_rested =
            |name: &String| self.transient.tests.tried_at.get(name).is_none_or(|at| self.since(*at) >= RETRY);
        let gate = owed.iter().find(|name| self.can_run(name) && has_rested(name)).cloned();
        let test = |occasion| move |name| RunningTest { name, occasion };
        let due = requested.map(test(Occasion::Request)).or(gate.map(test(Occasion::Gate)));
        // A test that runs is left to end, whatever has come to be more pressing.
        let goes_on = self
            .saved
            .tests
            .running
            .clone()
            .filter(|it| it.occasion == Occasion::Gate && owed.contains(&it.name));
        (self.transient.tests.due, self.transient.tests.blocked) = (goes_on.or(due), blocked);
        self.review_idle_test();
    }

    pub(super) fn open_request(&self) -> Option<&TestRequest> {
        let requests = self.observed.orders.test_request.iter().chain(&self.saved.tests.asked);
        requests.max_by_key(|it| it.seconds()).filter(|it| it.seconds() > self.saved.tests.status.served())
    }

    /// Ends the request once it has no test left.
    fn requested_test(&mut self) -> Option<String> {
        let Some(request) = self.open_request() else {
            (self.saved.tests.asked, self.saved.tests.answered) = (None, None);
            return None;
        };
        let quick = BuiltInTest::QUICK.into_iter().map(BuiltInTest::name).filter(|name| self.can_run(name));
        let lists = [request.names.clone(), self.observed.orders.tests.at_join.clone()];
        let names = lists.into_iter().find(|list| !list.is_empty());
        let (at, names) = (request.seconds(), names.unwrap_or_else(|| quick.map(str::to_owned).collect()));
        self.saved.tests.answered =
            self.saved.tests.answered.take().filter(|it| it.0 == at).or(Some((at, Vec::new())));
        for name in &names {
            if self.saved.tests.answered.as_ref().is_some_and(|(_, done)| done.contains(name)) {
                continue;
            }
            let Some(outcome) = self.foregone(name) else { return Some(name.clone()) };
            self.take_outcome(&RunningTest { name: name.clone(), occasion: Occasion::Request }, outcome);
        }
        let ledger = &mut self.saved.tests;
        (ledger.status.tested_for, ledger.status.requested) = (Some(RequestTime::at(at)), names);
        (ledger.asked, ledger.answered) = (None, None);
        None
    }

    /// The tests that have failed, and the one that cannot run.
    pub fn test_faults(&self) -> Vec<Hold> {
        let node = &self.observed.node;
        let failed = self.saved.tests.faults().map(|result| {
            let step = format!("repair the host, then run `scontrol update nodename={node} state=resume`");
            format!("{} {} ({step})", result.name, result.describe())
        });
        let blocked = self.transient.tests.blocked.iter().map(|(name, cause)| {
            let step = match self.saved.tests.status.result(name).is_some_and(|last| last.again) {
                true => format!("run `slurm-node-agent repaired {node}` if it is gone for good"),
                false => "change the pool's spec.tests".to_owned(),
            };
            format!("{name} cannot run: {cause} (mend that, or {step})")
        });
        failed.chain(blocked).map(|reason| Hold::new(HoldSource::Health, "test", &reason)).collect()
    }

    pub fn test_hold(&self) -> Option<HoldCause> {
        let tests = [&self.transient.tests.due, &self.saved.tests.running].into_iter().flatten();
        let gives_way = tests.map(|test| test.occasion == Occasion::Idle).min()?;
        Some(if gives_way { HoldCause::IdleTest } else { HoldCause::Testing })
    }

    /// The review may yet find a test to run, or a reset is under way.
    pub fn may_owe_tests(&self) -> bool {
        let status = &self.saved.tests.status;
        status.join_due && !self.observed.orders.tests.at_join.is_empty()
            || status
                .results
                .iter()
                .any(|it| it.again && !self.observed.checks.pointless_tests.contains(&it.name))
            || self.saved.history.open().is_some_and(|incident| incident.is_about_hardware())
            || self.is_running(ActionQueue::Test)
    }
}
