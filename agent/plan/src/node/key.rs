//! A new slurm.key. slurmd keeps the previous one for as long as slurmctld takes it, because jobs that
//! start or end while the two differ are requeued.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, ActionQueue, Pass};
use crate::Event;

/// Two of slurmd's own attempts to fetch its configuration.
const SWITCH_REST: Duration = Duration::from_secs(22);
const QUICKEST_TEST: Duration = Duration::from_secs(1);
const SLOWEST_TEST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyChoice {
    /// The same as the newest while the host has only one.
    #[default]
    Previous,
    Newest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyVerdict {
    Accepted,
    Refused,
    /// slurmctld did not answer, which says nothing of the key.
    NoAnswer,
    /// The host has no `scontrol` to ask with.
    CannotAsk,
}

#[derive(Clone, Debug, Default)]
pub(super) struct KeyTests {
    since: Option<Duration>,
    tested_at: Option<Duration>,
    switched_at: Option<Duration>,
    /// The version of the files that the running test speaks for.
    tested_version: u64,
}

impl Pass<'_> {
    /// When the installed key is next to be tested, if it is.
    pub(super) fn key_test_at(&self) -> Option<Duration> {
        let tests = &self.session.key;
        // Only a slurmd that has started with the installed key can speak for it.
        let installed = self.files_are_current()
            && self.seen.config.write_error.is_none()
            && self.host_is_known()
            && !(self.admitted() && self.is_outdated());
        if !self.seen.config.has_two_keys || !installed || self.is_running(ActionQueue::Probe) {
            return None;
        }
        let waited = tests.tested_at.unwrap_or_default().saturating_sub(tests.since.unwrap_or_default());
        Some(
            tests
                .tested_at
                .map_or(Duration::ZERO, |at| at + (waited / 60).clamp(QUICKEST_TEST, SLOWEST_TEST)),
        )
    }

    pub(super) fn test_key_if_due(&mut self) {
        if !self.seen.config.has_two_keys {
            (self.saved.key, self.session.key) = (KeyChoice::Previous, KeyTests::default());
        } else if self.key_test_at().is_some_and(|at| at <= self.now.uptime) {
            let tests = &mut self.session.key;
            tests.since.get_or_insert(self.now.uptime);
            (tests.tested_at, tests.tested_version) = (Some(self.now.uptime), self.seen.config.version);
            self.start(Action::TestKey);
        }
    }

    pub(super) fn take_key_verdict(&mut self, verdict: KeyVerdict) {
        if !self.seen.config.has_two_keys || self.session.key.tested_version != self.seen.config.version {
            return;
        }
        let silent = self.record().map(|record| record.not_responding || !self.registered());
        let accepted = match (verdict, silent) {
            (KeyVerdict::Accepted, _) => true,
            (KeyVerdict::Refused, _) => false,
            (KeyVerdict::CannotAsk, Some(silent)) if self.admitted() => !silent,
            (KeyVerdict::CannotAsk | KeyVerdict::NoAnswer, _) => return,
        };
        let tests = &self.session.key;
        // Without scontrol, a slurmd that has only just started looks refused.
        let last_change = tests
            .switched_at
            .max(self.session.slurmd.started_at.filter(|_| verdict == KeyVerdict::CannotAsk));
        let rested = last_change.is_none_or(|at| self.since(at) >= SWITCH_REST);
        match (self.saved.key, accepted) {
            (KeyChoice::Newest, true) => {
                self.start(Action::ForgetPreviousKey);
                self.events.push(Event::normal("KeyChanged", "slurmctld has taken the new slurm.key."));
            }
            (KeyChoice::Previous, true) => self.session.key.switched_at = None,
            (key, false) if rested => {
                self.saved.key =
                    if key == KeyChoice::Previous { KeyChoice::Newest } else { KeyChoice::Previous };
                self.session.key.switched_at = Some(self.now.uptime);
                self.begin_round();
            }
            (_, false) => {}
        }
    }

    pub(super) fn key_problem(&self) -> Option<&'static str> {
        self.seen.config.has_two_keys.then_some(match self.saved.key {
            KeyChoice::Previous => {
                "slurmctld has not taken the new slurm.key, so slurmd runs with the previous one until it does"
            }
            KeyChoice::Newest => "slurmd is trying the new slurm.key",
        })
    }
}
