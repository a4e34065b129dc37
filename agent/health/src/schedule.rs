//! Decides when each probe runs, and never runs one twice at once.

use std::{collections::BTreeMap, future::pending, time::Duration};

use sna_hardware::deadline::Worker;
use sna_plan::health::{FaultTracker, Policy};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};

use crate::{
    monitor::Inputs,
    probe::{Context, Outcome, Probe},
};

const SECOND: Duration = Duration::from_secs(1);
const SCRIPTS_AT_ONCE: usize = 4;

struct Slot {
    /// `None` while it runs, unless it is wanted again already.
    due: Option<Instant>,
    started: Instant,
    running: Option<AbortHandle>,
    /// Its first answer, or its first since a resume, is still to come.
    awaited: bool,
    failing_since: Option<Instant>,
}

impl Slot {
    fn stop(&mut self) {
        if let Some(run) = self.running.take() {
            run.abort();
        }
        self.due = Some(Instant::now());
    }
}

#[derive(Default)]
pub struct Schedule {
    slots: BTreeMap<Probe, Slot>,
    /// A stuck worker outlives its slot, so that a probe that comes back cannot leave another thread.
    workers: BTreeMap<Probe, Worker>,
    runs: JoinSet<Outcome>,
}

pub struct Answer {
    pub probe: Probe,
    pub outcome: Outcome,
    /// Not to be damped.
    pub awaited: bool,
}

impl Schedule {
    pub fn keep(&mut self, wanted: &[Probe]) {
        self.slots.retain(|probe, slot| {
            if !wanted.contains(probe) {
                slot.stop();
            }
            wanted.contains(probe)
        });
        self.workers.retain(|probe, worker| wanted.contains(probe) || worker.is_busy());
        let now = Instant::now();
        for probe in wanted {
            let new =
                Slot { due: Some(now), started: now, running: None, awaited: true, failing_since: None };
            self.slots.entry(probe.clone()).or_insert(new);
        }
    }

    /// Runs `probe` again soon, but not within `gap` of its last start.
    pub fn hurry(&mut self, probe: &Probe, gap: Duration) {
        if let Some(slot) = self.slots.get_mut(probe) {
            slot.due = slot.due.into_iter().chain([slot.started + gap]).min();
        }
    }

    /// Runs `probe` now, and drops the answer of a run that began earlier.
    pub fn restart(&mut self, probe: &Probe) {
        if let Some(slot) = self.slots.get_mut(probe) {
            slot.stop();
        }
    }

    /// Like `restart`, but does not wait for a thread that is stuck on what is no longer there.
    pub fn start_afresh(&mut self, probe: &Probe) {
        self.workers.remove(probe);
        self.restart(probe);
    }

    /// Its first answer, or its first since a resume, is still to come.
    pub fn awaits(&self, probe: &Probe) -> bool {
        self.slots.get(probe).is_some_and(|slot| slot.awaited)
    }

    /// Begins a full pass.
    pub fn restart_all(&mut self) {
        for slot in self.slots.values_mut() {
            slot.stop();
            slot.awaited = true;
        }
    }

    pub fn pass_is_over(&self, inputs: &Inputs) -> bool {
        !self.slots.iter().any(|(probe, slot)| slot.awaited && probe.may_run(inputs))
    }

    /// Starts what is due and returns the next answer. It may be dropped at any time.
    pub async fn next(&mut self, context: &Context, inputs: &Inputs) -> Answer {
        loop {
            let wake = self.start_due(context, inputs);
            let (id, outcome) = tokio::select! {
                Some(joined) = self.runs.join_next_with_id() => match joined {
                    Ok(joined) => joined,
                    Err(_aborted) => continue,
                },
                () = sleep_or_wait(wake) => continue,
            };
            let is_it = |slot: &Slot| slot.running.as_ref().is_some_and(|run| run.id() == id);
            if let Some((probe, slot)) = self.slots.iter_mut().find(|(_, slot)| is_it(slot)) {
                slot.running = None;
                return Answer { probe: probe.clone(), outcome, awaited: std::mem::take(&mut slot.awaited) };
            }
        }
    }

    /// Returns when the next probe is due.
    fn start_due(&mut self, context: &Context, inputs: &Inputs) -> Option<Instant> {
        let is_script = |probe: &Probe| matches!(probe, Probe::Script(_));
        let mut scripts = 0;
        for (probe, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.running.is_some()) {
            if probe.may_run(inputs) {
                scripts += usize::from(is_script(probe));
            } else {
                // A job has arrived. The script would disturb it, and might fail because of it.
                slot.stop();
            }
        }
        let mut waiting: Vec<_> = self
            .slots
            .iter_mut()
            .filter(|(probe, slot)| slot.running.is_none() && probe.may_run(inputs))
            .collect();
        // The longest overdue first, so that slow scripts cannot starve the others.
        waiting.sort_by_key(|(_, slot)| slot.due);
        let now = Instant::now();
        for (probe, slot) in waiting {
            if slot.due.is_some_and(|due| due > now) {
                return slot.due;
            }
            scripts += usize::from(is_script(probe));
            if !is_script(probe) || scripts <= SCRIPTS_AT_ONCE {
                let worker = self.workers.entry(probe.clone()).or_default().clone();
                slot.running = Some(self.runs.spawn(probe.run(context, inputs, worker)));
                (slot.due, slot.started) = (None, now);
            }
        }
        None
    }

    /// Sets the next run of a probe that has answered.
    pub fn rest(&mut self, probe: &Probe, tracker: &FaultTracker, policy: &Policy) {
        let Some(slot) = self.slots.get_mut(probe) else { return };
        let (now, own) = (Instant::now(), probe.source());
        let sources = || probe.second_source().into_iter().chain([own.as_str()]);
        let (mut delay, least) = match probe {
            Probe::Script(_) => (policy.script_interval(), 10 * SECOND),
            _ => (policy.interval(), SECOND),
        };
        if sources().any(|source| tracker.is_turning(source)) {
            delay = delay.min((policy.damping() / 2).max(SECOND));
        }
        // What is merely late at boot is seen at once; what stays broken is asked ever less often.
        if sources().any(|source| tracker.awaits_recovery(source, policy)) {
            delay = delay.min((slot.failing_since.get_or_insert(now).elapsed() / 10).max(least));
        } else {
            slot.failing_since = None;
        }
        slot.due = slot.due.into_iter().chain([now + delay]).min();
    }
}

pub async fn sleep_or_wait(until: Option<Instant>) {
    match until {
        Some(until) => sleep_until(until).await,
        None => pending().await,
    }
}
