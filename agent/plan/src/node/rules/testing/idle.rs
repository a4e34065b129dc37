//! Tests of a host that has been idle.
//!
//! A job must never meet one, so the node is reserved for it. The controller then says whether any job waits for
//! nodes, and the test runs only while none does.

use std::time::Duration;

use crate::Event;
use crate::burn_in::{Occasion, RunningTest, TestVerdict};
use crate::node::holds::HoldCause;
use crate::node::rules::NodeReconciler;
use crate::node::{Jobs, Power};

/// For the reservation and the controller's answer.
const START_PATIENCE: Duration = Duration::from_secs(30);

impl NodeReconciler<'_> {
    /// Each test for idle hosts that this one can run, with the seconds until it is due.
    fn idle_tests(&self) -> impl Iterator<Item = (&String, u64)> {
        let settings = &self.observed.orders.tests;
        settings.when_idle.iter().filter(|name| self.foregone(name).is_none()).map(|name| {
            let age = self.saved.tests.status.result(name).map(|last| self.now.wall.abs_diff(last.at.0));
            (name, age.map_or(0, |age| settings.interval_seconds().saturating_sub(age)))
        })
    }

    fn seconds_until_idle(&self) -> u64 {
        let enough = self.observed.orders.tests.idle_seconds();
        let Some(record) = self.record().filter(|record| record.idle) else { return enough };
        let idle_for =
            record.read_at.saturating_sub(record.last_busy.max(record.slurmd_started.unwrap_or(0)));
        let rested_for = self.transient.tests.gave_way_at.map_or(u64::MAX, |at| self.since(at).as_secs());
        enough.saturating_sub(idle_for.min(rested_for))
    }

    pub fn next_idle_test(&self) -> Option<Duration> {
        let soonest = self.idle_tests().map(|(_, wait)| wait).min().filter(|_| self.holds.is_empty())?;
        let is_open = self.record().is_some_and(|record| !record.closed());
        (is_open && self.hears_kubernetes())
            .then(|| Duration::from_secs(soonest.max(self.seconds_until_idle()).max(1)))
    }

    pub(super) fn waiting_jobs(&self) -> Jobs {
        self.member().filter(|_| self.hears_kubernetes()).map_or(Jobs::Unknown, |member| member.waiting_jobs)
    }

    pub(super) fn must_give_way(&self) -> bool {
        let is_late = self.transient.tests.idle_test_since.is_some_and(|at| self.since(at) >= START_PATIENCE);
        let is_unsure = is_late && (self.waiting_jobs() == Jobs::Unknown || !self.is_reserved());
        self.waiting_jobs() == Jobs::Some || !self.hears_kubernetes() || self.cannot_reserve() || is_unsure
    }

    /// Nothing waits for such a test, so nothing else would show that its name is misspelt.
    fn report_missing_idle_tests(&mut self) {
        for name in &self.observed.orders.tests.when_idle {
            let missing = self.foregone(name).filter(|outcome| outcome.verdict == TestVerdict::CannotRun);
            if let Some(outcome) = missing.filter(|_| self.transient.tests.reported.insert(name.clone())) {
                let text =
                    format!("The test {name}, of the pool's whenIdle, cannot run: {}.", outcome.message);
                self.events.push(Event::warning("TestCannotRun", text));
            }
        }
    }

    pub(super) fn review_idle_test(&mut self) {
        self.report_missing_idle_tests();
        let is_free = |record: &crate::SlurmNode| {
            record.idle
                && !record.closed()
                && record.power == Power::On
                && (!record.maintenance || self.is_reserved())
        };
        let is_free = self.record().is_some_and(is_free)
            && self.observed.steps == Jobs::None
            && self.registered()
            && self.transient.tests.due.is_none()
            && self.derive_holds().iter().all(|hold| *hold == HoldCause::IdleTest);
        let has_begun = self.transient.tests.idle_test_since.is_some();
        let next = self.idle_tests().find(|(_, wait)| *wait == 0).map(|(name, _)| name.clone());
        let running =
            self.saved.tests.running.clone().filter(|it| it.occasion == Occasion::Idle && has_begun);
        let running = running.filter(|it| self.observed.orders.tests.when_idle.contains(&it.name));
        let next = running.map(|it| it.name).or(next).filter(|_| has_begun || self.seconds_until_idle() == 0);
        match next.filter(|_| is_free && !self.must_give_way()) {
            Some(name) => {
                self.transient.tests.idle_test_since.get_or_insert(self.now.uptime);
                self.transient.tests.due = Some(RunningTest { name, occasion: Occasion::Idle });
            }
            None if has_begun => {
                (self.transient.tests.idle_test_since, self.transient.tests.gave_way_at) =
                    (None, Some(self.now.uptime));
                if self.waiting_jobs() == Jobs::Some {
                    self.events.push(
                        Event::normal("TestGaveWay", "A job is waiting, so the tests stop.").only_logged(),
                    );
                }
            }
            None => {}
        }
    }
}
