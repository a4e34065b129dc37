//! When to read Slurm again if nothing wakes the loop: quickly after a change, then ever more rarely.

use std::time::Duration;

use sna_plan::{NodeLookup, Phase};
use tokio::time::Instant;

use super::Daemon;

const QUICKEST: Duration = Duration::from_millis(20);
const SLOWEST_WHILE_WAITING: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(300);
/// With Kubernetes away, no mirror tells us of changes in Slurm.
const IDLE_ALONE: Duration = Duration::from_secs(60);
const SLOW_START: Duration = Duration::from_secs(5);
const KEY_TRIAL: Duration = Duration::from_secs(2);
/// slurmd normally registers well within this.
const DIAGNOSE_AFTER: Duration = Duration::from_secs(4);

pub struct Pace {
    started: Instant,
    stirred: Instant,
    diagnose_at: Option<Instant>,
    probe_at: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { started: Instant::now(), stirred: Instant::now(), diagnose_at: None, probe_at: None }
    }
}

impl Pace {
    pub fn stir(&mut self) {
        self.stirred = Instant::now();
    }

    pub fn is_slow_to_start(&self) -> bool {
        self.started.elapsed() > SLOW_START
    }

    pub fn registered(&mut self) {
        self.diagnose_at = None;
    }

    /// Soon after slurmd falls silent, then rarely, since a firewall may look the same.
    pub fn probe_is_due(&mut self, silent: bool) -> bool {
        let now = Instant::now();
        let at = silent.then(|| self.probe_at.unwrap_or(now + DIAGNOSE_AFTER));
        let due = at.is_some_and(|at| now >= at);
        self.probe_at = if due { Some(now + IDLE_ALONE * 2) } else { at };
        due
    }

    pub fn diagnosis_is_due(&mut self, slurmd_failed: bool) -> bool {
        let now = Instant::now();
        let due =
            now >= *self.diagnose_at.get_or_insert(if slurmd_failed { now } else { now + DIAGNOSE_AFTER });
        if due {
            self.diagnose_at = Some(now + DIAGNOSE_AFTER);
        }
        due
    }
}

impl Daemon {
    pub(super) fn pause(&self) -> Duration {
        let facts = &self.seen.facts;
        let waiting = |least: Duration, share: u32| {
            (self.pace.stirred.elapsed() / share).clamp(least, SLOWEST_WHILE_WAITING)
        };
        let second = Duration::from_secs(1);
        let failing = self.problems.action.is_some()
            || self.problems.storage.is_some()
            || self.configuration.problem.is_some()
            || facts.reading == NodeLookup::Unknown;
        let unsettled =
            !facts.registered || facts.reading.record().is_some_and(|record| record.not_responding);
        let pause = match self.phase() {
            _ if self.key_trial.is_open() => KEY_TRIAL,
            _ if failing => waiting(second, 4),
            // Each look reads all of Slurm's jobs or reservations.
            _ if !self.seen.claims.is_empty() => (self.pace.stirred.elapsed() / 4).clamp(second, IDLE),
            _ if facts.findings.is_none() => waiting(second, 2),
            Phase::Joining => waiting(QUICKEST, 12),
            // Slurm can take a second to complete a job whose steps have gone, and nothing signals it.
            Phase::Draining if !self.has_steps() => waiting(QUICKEST * 2, 4),
            Phase::Draining | Phase::Leaving => waiting(QUICKEST * 2, 2),
            _ if self.work_is_in_flux() => waiting(QUICKEST * 5, 4),
            _ if unsettled || facts.rebuild => waiting(second / 4, 4),
            // A change and its undoing may both fall between two of the mirror's reads.
            _ if self.mirror_disagrees() => waiting(second * 2, 1),
            _ if !self.cluster.is_current() => IDLE_ALONE,
            _ => IDLE,
        };
        pause.mul_f64(0.85 + fastrand::f64() * 0.3).min(self.work_due_in().unwrap_or(Duration::MAX))
    }
}
