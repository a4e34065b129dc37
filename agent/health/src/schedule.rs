//! Decides when each probe runs, and never runs one twice at once.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, Fuse};
use sna_hardware::deadline::Worker;
use sna_plan::health::{FaultTracker, Policy};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::probe::{FinishedReading, Probe};

const SECOND: Duration = Duration::from_secs(1);
const COSTLY_AT_ONCE: usize = 4;
pub const RESTING_POLLS: u32 = 4;

struct ScheduledProbe {
    probe: Probe,
    events: Fuse<BoxStream<'static, Duration>>,
    /// `None` while it runs, unless it is wanted again already.
    due: Option<Instant>,
    started: Instant,
    running: Option<AbortHandle>,
    /// Its first answer, or its first since a resume, is still to come.
    awaited: bool,
    failing_since: Option<Instant>,
    rests: bool,
}

impl ScheduledProbe {
    fn restart(&mut self) {
        if let Some(run) = self.running.take() {
            run.abort();
        }
        self.due = Some(Instant::now());
    }

    fn run_by(&mut self, time: Instant) {
        self.due = self.due.into_iter().chain([time]).min();
    }

    fn may_run(&self, idle: bool) -> bool {
        idle || !self.probe.needs_idle
    }
}

#[derive(Default)]
pub struct ProbeSchedule {
    /// By source.
    probes: BTreeMap<String, ScheduledProbe>,
    /// A stuck worker outlives its probe, so that a probe that comes back cannot leave another thread.
    workers: BTreeMap<String, Worker>,
    runs: JoinSet<FinishedReading>,
    /// Polls fall on whole intervals from here, so that the agent wakes once for all of them.
    epoch: Option<Instant>,
}

pub struct ProbeAnswer {
    pub source: String,
    pub result: FinishedReading,
    /// Not to be damped.
    pub awaited: bool,
}

impl ProbeSchedule {
    /// A probe of a known source keeps its times, its events and a run that is under way.
    pub fn set_probes(&mut self, probes: Vec<Probe>) {
        let (mut old, now) = (std::mem::take(&mut self.probes), Instant::now());
        for probe in probes {
            let scheduled = match old.remove(&probe.source).or_else(|| self.probes.remove(&probe.source)) {
                Some(known) => ScheduledProbe { probe, ..known },
                None => ScheduledProbe {
                    events: (probe.events)().fuse(),
                    probe,
                    due: Some(now),
                    started: now,
                    running: None,
                    awaited: true,
                    failing_since: None,
                    rests: false,
                },
            };
            self.probes.insert(scheduled.probe.source.clone(), scheduled);
        }
        old.into_values().filter_map(|gone| gone.running).for_each(|run| run.abort());
        self.workers.retain(|source, worker| self.probes.contains_key(source) || worker.is_busy());
    }

    pub fn has_source(&self, source: &str) -> bool {
        self.probes.contains_key(source)
            || self.probes.values().any(|scheduled| scheduled.probe.second_source == Some(source))
    }

    /// Runs a probe again soon, but not within `gap` of its last start.
    pub fn run_soon(&mut self, source: &str, gap: Duration) {
        if let Some(scheduled) = self.probes.get_mut(source) {
            scheduled.run_by(scheduled.started + gap);
        }
    }

    pub fn run_soon_if(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for scheduled in self.probes.values_mut().filter(|scheduled| is_wanted(&scheduled.probe.source)) {
            scheduled.run_by(scheduled.started + scheduled.probe.own_interval.unwrap_or_default());
        }
    }

    /// Runs a probe now, and drops the answer of a run that began earlier.
    pub fn restart(&mut self, source: &str) {
        self.probes.get_mut(source).into_iter().for_each(ScheduledProbe::restart);
    }

    /// Holds for the next [`ProbeSchedule::requeue`].
    pub fn rest(&mut self, source: &str) {
        self.probes.get_mut(source).into_iter().for_each(|scheduled| scheduled.rests = true);
    }

    pub fn restart_on_new_thread(&mut self, source: &str) {
        self.workers.remove(source);
        self.restart(source);
    }

    /// Begins a full pass.
    pub fn restart_all(&mut self) {
        for scheduled in self.probes.values_mut() {
            scheduled.restart();
            scheduled.awaited = true;
        }
    }

    pub fn awaits(&self, source: &str) -> bool {
        self.probes.get(source).is_some_and(|scheduled| scheduled.awaited)
    }

    pub fn pass_is_over(&self, idle: bool) -> bool {
        !self.probes.values().any(|scheduled| scheduled.awaited && scheduled.may_run(idle))
    }

    /// Starts what is due, and returns the next answer or `None` after an event. It may be dropped at any time.
    pub async fn next(&mut self, idle: bool) -> Option<ProbeAnswer> {
        loop {
            let wake = self.start_due(idle);
            let (id, result) = tokio::select! {
                Some(joined) = self.runs.join_next_with_id() => match joined {
                    Ok(joined) => joined,
                    Err(_aborted) => continue,
                },
                () = take_events(&mut self.probes) => return None,
                () = sleep_or_wait(wake) => continue,
            };
            let is_it = |run: &mut AbortHandle| run.id() == id;
            for (source, scheduled) in &mut self.probes {
                if scheduled.running.take_if(is_it).is_some() {
                    let awaited = std::mem::take(&mut scheduled.awaited);
                    return Some(ProbeAnswer { source: source.clone(), result, awaited });
                }
            }
        }
    }

    /// Returns when the next probe is due.
    fn start_due(&mut self, idle: bool) -> Option<Instant> {
        let mut costly = 0;
        for scheduled in self.probes.values_mut().filter(|scheduled| scheduled.running.is_some()) {
            if scheduled.may_run(idle) {
                costly += usize::from(scheduled.probe.own_interval.is_some());
            } else {
                // A job has arrived. The probe would disturb it, and might fail because of it.
                scheduled.restart();
            }
        }
        let can_start =
            |scheduled: &&mut ScheduledProbe| scheduled.running.is_none() && scheduled.may_run(idle);
        let mut waiting: Vec<_> = self.probes.values_mut().filter(can_start).collect();
        // The longest overdue first, so that slow scripts cannot starve the others.
        waiting.sort_by_key(|scheduled| scheduled.due);
        let now = Instant::now();
        for scheduled in waiting {
            if scheduled.due.is_some_and(|due| due > now) {
                return scheduled.due;
            }
            let is_costly = scheduled.probe.own_interval.is_some();
            costly += usize::from(is_costly);
            if !is_costly || costly <= COSTLY_AT_ONCE {
                let worker = self.workers.entry(scheduled.probe.source.clone()).or_default().clone();
                scheduled.running = Some(self.runs.spawn((scheduled.probe.run)(worker)));
                (scheduled.due, scheduled.started) = (None, now);
            }
        }
        None
    }

    /// Sets the next run of a probe that has answered.
    pub fn requeue(&mut self, source: &str, tracker: &FaultTracker, policy: &Policy) {
        let Some(scheduled) = self.probes.get_mut(source) else { return };
        let (now, sources) = (Instant::now(), [Some(source), scheduled.probe.second_source]);
        let into_interval = (now - *self.epoch.get_or_insert(now)).as_nanos() % policy.interval().as_nanos();
        let polls = 1 + RESTING_POLLS * u32::from(std::mem::take(&mut scheduled.rests));
        let next_poll =
            (policy.interval() * polls).saturating_sub(Duration::from_nanos(into_interval as u64));
        let (mut delay, least) =
            scheduled.probe.own_interval.map_or((next_poll, SECOND), |own| (own, 10 * SECOND));
        if sources.iter().flatten().any(|source| tracker.is_turning(source)) {
            delay = delay.min((policy.damping() / 2).max(SECOND));
        }
        // What is merely late at boot is seen at once; what stays broken is asked ever less often.
        if sources.iter().flatten().any(|source| tracker.awaits_recovery(source, policy)) {
            delay = delay.min((scheduled.failing_since.get_or_insert(now).elapsed() / 10).max(least));
        } else {
            scheduled.failing_since = None;
        }
        scheduled.run_by(now + delay);
    }
}

/// Resolves once an event has made a probe due. Every probe is asked, so that a storm starves none.
async fn take_events(probes: &mut BTreeMap<String, ScheduledProbe>) {
    poll_fn(|context| {
        let mut woken = Poll::Pending;
        for scheduled in probes.values_mut() {
            if let Poll::Ready(Some(gap)) = scheduled.events.poll_next_unpin(context) {
                scheduled.run_by(scheduled.started + gap);
                woken = Poll::Ready(());
            }
        }
        woken
    })
    .await;
}

pub async fn sleep_or_wait(until: Option<Instant>) {
    match until {
        Some(until) => sleep_until(until).await,
        None => pending().await,
    }
}
