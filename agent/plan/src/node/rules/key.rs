//! A new slurm.key. slurmd keeps the previous one for as long as slurmctld takes it, because jobs that
//! start or end while the two differ are requeued.

use std::time::Duration;

use super::NodeReconciler;
use crate::Event;
use crate::node::transient::KeyTests;
use crate::node::{Action, ActionQueue, KeyChoice, KeyVerdict, NodeLookup, Slurmd};

/// Two of slurmd's own attempts to fetch its configuration.
const SWITCH_INTERVAL: Duration = Duration::from_secs(22);
const QUICKEST_TEST: Duration = Duration::from_secs(1);
const SLOWEST_TEST: Duration = Duration::from_secs(10);

impl NodeReconciler<'_> {
    /// When the installed key is next to be tested, if it is.
    pub fn key_test_at(&self) -> Option<Duration> {
        let tests = &self.transient.key;
        // Only a slurmd that has started with the installed key can speak for it.
        let is_written = self.files_are_current() && self.observed.config.write_error.is_none();
        let installed = is_written && self.host_is_known() && !(self.admitted() && self.is_outdated());
        // Without scontrol, only slurmd's registration tells.
        let nothing_tells = tests.cannot_ask && (!self.admitted() || self.name_is_taken());
        let can_test = installed && !nothing_tells && !self.is_running(ActionQueue::Probe);
        if !self.observed.config.has_two_keys || !can_test {
            return None;
        }
        let waited = tests.tested_at.unwrap_or_default().saturating_sub(tests.since.unwrap_or_default());
        let pause = (waited / 60).clamp(QUICKEST_TEST, SLOWEST_TEST);
        Some(tests.tested_at.map_or(Duration::ZERO, |at| at + pause))
    }

    pub fn test_key_if_due(&mut self) {
        if !self.observed.config.has_two_keys {
            (self.saved.key, self.transient.key) = (KeyChoice::Previous, KeyTests::default());
        } else if self.key_test_at().is_some_and(|at| at <= self.now.uptime) {
            let tests = &mut self.transient.key;
            tests.since.get_or_insert(self.now.uptime);
            (tests.tested_at, tests.tested_version) = (Some(self.now.uptime), self.observed.config.version);
            self.start(Action::TestKey);
        }
    }

    pub fn handle_key_verdict(&mut self, verdict: KeyVerdict) {
        let config = &self.observed.config;
        if !config.has_two_keys || self.transient.key.tested_version != config.version {
            return;
        }
        self.transient.key.cannot_ask = verdict == KeyVerdict::CannotAsk;
        let silent = match &self.observed.slurm.node {
            NodeLookup::Found(record) => Some(record.not_responding || !self.registered()),
            // A slurmd with the wrong key creates no record.
            NodeLookup::Missing => (self.observed.host.slurmd != Slurmd::Stopped).then_some(true),
            NodeLookup::Unknown => None,
        };
        let accepted = match (verdict, silent) {
            (KeyVerdict::Accepted, _) => true,
            (KeyVerdict::Refused, _) => false,
            (KeyVerdict::CannotAsk, Some(silent)) if self.admitted() => !silent,
            (KeyVerdict::CannotAsk | KeyVerdict::NoAnswer, _) => return,
        };
        // Without scontrol, a slurmd that has only just started looks refused.
        let started_at = self.transient.slurmd.started_at.filter(|_| verdict == KeyVerdict::CannotAsk);
        let last_change = self.transient.key.switched_at.max(started_at);
        let may_switch = last_change.is_none_or(|at| self.since(at) >= SWITCH_INTERVAL);
        match (self.saved.key, accepted) {
            (KeyChoice::Newest, true) => {
                self.start(Action::ForgetPreviousKey);
                let text = "slurmctld accepts the new slurm.key, and slurmd now uses it.";
                self.events.push(Event::normal("KeyChanged", text));
            }
            (KeyChoice::Previous, true) => self.transient.key.switched_at = None,
            (key, false) if may_switch => {
                self.saved.key =
                    if key == KeyChoice::Previous { KeyChoice::Newest } else { KeyChoice::Previous };
                self.transient.key.switched_at = Some(self.now.uptime);
                self.begin_round();
            }
            (_, false) => {}
        }
    }

    pub fn key_problem(&self) -> Option<&'static str> {
        self.observed.config.has_two_keys.then_some(match self.saved.key {
            KeyChoice::Previous => {
                "slurmctld still uses the old slurm.key, so slurmd runs with the previous one until \
                 slurmctld has the new key"
            }
            KeyChoice::Newest => {
                "slurmctld has refused the previous slurm.key, so slurmd is trying the new one"
            }
        })
    }
}
