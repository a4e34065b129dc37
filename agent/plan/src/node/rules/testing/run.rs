//! Starts and stops a test, and judges its result.

use crate::burn_in::{Occasion, RunningTest, TestOutcome, TestResult, TestVerdict};
use crate::node::maintenance::Standby;
use crate::node::rules::NodeReconciler;
use crate::node::{Action, ActionQueue, Jobs, ProbeResult};
use crate::repair::RepairStep;
use crate::{Event, Seconds, UtcTime};

/// An older score is not held against a new median, which may have risen with a driver or a setting.
const SCORE_LIFETIME: Seconds = 86_400;

impl NodeReconciler<'_> {
    /// Something else has the host, or is about to.
    fn host_is_wanted(&self) -> bool {
        let maintenance = &self.saved.maintenance;
        self.observed.steps == Jobs::Some
            || self.record().is_some_and(|record| record.busy)
            || self.observed.orders.lent
            || self.observed.shutdown.is_some()
            || self.saved.leave.is_some()
            || maintenance.has_begun_reboot()
            || matches!(maintenance.standby, Standby::Entering | Standby::Leaving)
            || self.power_is_switched()
    }

    /// Call it in every step.
    pub fn stop_test_if_due(&mut self) {
        let Some(running) = &self.saved.tests.running else { return };
        let has_started = self.transient.tests.has_started;
        if !has_started && self.transient.tests.is_prepared {
            if self.transient.tests.due.as_ref() != Some(running) || self.host_is_wanted() {
                (self.saved.tests.running, self.transient.tests.is_prepared) = (None, false);
            }
        } else if !self.is_running(ActionQueue::Test) {
            self.start(Action::EndStrayTest);
        } else if has_started && !self.transient.tests.is_stopping {
            let gives_way = running.occasion == Occasion::Idle && self.must_give_way();
            if gives_way || self.host_is_wanted() || self.transient.tests.due.as_ref() != Some(running) {
                self.transient.tests.is_stopping = true;
                self.start(Action::StopTest);
            }
        }
    }

    pub fn run_test(&mut self) -> Option<Action> {
        let due = self.transient.tests.due.clone()?;
        let is_kept_free = match due.occasion {
            Occasion::Idle => {
                self.transient.read.was_reserved && self.is_reserved() && self.waiting_jobs() == Jobs::None
            }
            // No job can come before slurmd has run.
            Occasion::Gate | Occasion::Request => self.drained() || !self.admitted(),
        };
        let is_stray = self.saved.tests.running.is_some() && !self.transient.tests.is_prepared;
        let is_busy = self.host_is_wanted() || self.is_rebuilding() || self.is_running(ActionQueue::Test);
        if !is_kept_free || self.observed.steps != Jobs::None || is_busy || is_stray {
            return None;
        }
        let run = self.observed.orders.tests.run_of(&due.name);
        (self.saved.tests.running, self.transient.tests.is_prepared) = (Some(due), true);
        Some(Action::RunTest(Box::new(run)))
    }

    pub fn test_ended(&mut self, result: &Result<ProbeResult, String>) {
        let state = &mut self.transient.tests;
        let was_stopped = std::mem::take(&mut state.is_stopping);
        let had_started = std::mem::take(&mut state.has_started);
        state.is_prepared = false;
        let outcome = match result {
            _ if !had_started || was_stopped => None,
            Ok(ProbeResult::Test(outcome)) => Some(outcome.clone()),
            Ok(_) => None,
            Err(error) => Some(TestOutcome::cannot_run(error)),
        };
        if let Some((test, outcome)) = self.saved.tests.running.take().zip(outcome) {
            self.saved.tests.crashed = false;
            self.take_outcome(&test, outcome);
        }
        self.begin_round_with_inspection();
    }

    /// A power cut may be chance, but a host that dies under two tests in a row would do so for ever.
    pub fn note_crash_under_test(&mut self) {
        let Some(test) = self.saved.tests.running.take() else { return };
        self.saved.tests.crashed = !self.saved.tests.crashed;
        if !self.saved.tests.crashed {
            self.take_outcome(&test, TestOutcome::failed("the host went down while it ran, twice in a row"));
        }
    }

    fn shortfall(&self, name: &str, score: Option<u64>) -> Option<String> {
        let orders = &self.observed.orders;
        orders.tests.shortfall(name, score?, orders.medians.get(name).copied())
    }

    pub(super) fn take_outcome(
        &mut self,
        RunningTest { name, occasion }: &RunningTest,
        outcome: TestOutcome,
    ) {
        let TestOutcome { mut verdict, score, mut message } = outcome;
        let last = self.saved.tests.status.result(name);
        let mut again = verdict == TestVerdict::CannotRun && last.is_some_and(|it| it.again || it.is_fault());
        if let Some(shortfall) = self.shortfall(name, score).filter(|_| verdict == TestVerdict::Passed) {
            // One slow run may be chance.
            again = last.is_none_or(|last| last.verdict != TestVerdict::Slow);
            (verdict, message) = (TestVerdict::Slow, shortfall);
        }
        let result =
            TestResult { name: name.clone(), at: UtcTime(self.now.wall), verdict, score, message, again };
        let is_repeat =
            self.transient.tests.tried_at.remove(name).is_some() && verdict == TestVerdict::CannotRun;
        if verdict == TestVerdict::CannotRun {
            self.transient.tests.tried_at.insert(name.clone(), self.now.uptime);
        }
        let is_final = *occasion == Occasion::Request && !(again && verdict == TestVerdict::Slow);
        self.saved
            .tests
            .answered
            .iter_mut()
            .filter(|_| is_final)
            .for_each(|(_, done)| done.push(name.clone()));
        let text = format!("{name} {}", result.describe());
        if !is_repeat {
            self.note_attempt(RepairStep::Test, &text);
            let text = format!("The test {text}.");
            self.events.push(match verdict {
                TestVerdict::Passed | TestVerdict::Skipped => Event::normal("TestPassed", text),
                TestVerdict::CannotRun => Event::warning("TestCannotRun", text),
                TestVerdict::Failed | TestVerdict::Slow => Event::warning("TestFailed", text),
            });
        }
        self.saved.tests.record(result);
    }

    /// The first hosts of a pool are tested before it has a median, and a limit may have been set wrongly.
    pub(super) fn judge_scores_anew(&mut self) {
        for mut result in self.saved.tests.status.results.clone() {
            let is_recent = self.now.wall.abs_diff(result.at.0) < SCORE_LIFETIME;
            (result.verdict, result.message, result.again) =
                match (result.verdict, self.shortfall(&result.name, result.score)) {
                    (TestVerdict::Passed, Some(shortfall)) if is_recent => {
                        (TestVerdict::Slow, shortfall, true)
                    }
                    (TestVerdict::Slow, None) if !result.again => (TestVerdict::Slow, result.message, true),
                    _ => continue,
                };
            self.saved.tests.record(result);
        }
    }

    pub fn describe_tests(&self) -> Option<String> {
        Some(match (&self.saved.tests.running, &self.transient.tests.due) {
            (Some(test), _) => format!("running the test {}", test.name),
            (_, Some(_)) if self.observed.orders.lent => {
                "lent to Kubernetes, and will run tests when it leaves standby".to_owned()
            }
            (_, Some(test)) if self.host_is_wanted() => {
                format!("waiting for jobs to end, and will then run the test {}", test.name)
            }
            (_, Some(test)) => format!("about to run the test {}", test.name),
            (None, None) => return None,
        })
    }
}
