//! Holds the promises against a history. It shares no code with the product.

use super::history::{History, Job};
use super::injector::{Played, Time};
use super::schedule::Kind::{self, *};

/// Slurm has no compare-and-swap, so a drain this fresh may be overwritten before it is seen.
const RACE: Time = 2.0;
/// A job that is on its way to slurmd this close to a fault may never arrive.
const IN_FLIGHT: Time = 3.0;

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    /// What a fault did by itself, with no part of ours in it.
    pub jobs_lost_to_faults: Vec<String>,
    pub drains_lost_unseen: Vec<String>,
    /// Drains that Slurm showed, and that were watched from then on.
    pub drains_watched: usize,
}

pub struct Checker<'a> {
    pub history: &'a History,
    pub played: &'a [Played],
}

impl Checker<'_> {
    pub fn check(&self) -> Verdict {
        let mut verdict = Verdict::default();
        for (id, job) in self.history.jobs.iter().filter(|(_, job)| !job.is_whole()) {
            match self.fault_that_cost(*id, job) {
                Some(fault) => verdict.jobs_lost_to_faults.push(format!("job {id} by {}", fault.step)),
                None => verdict.violations.push(format!("job {id} was lost: {job:?}")),
            }
        }
        for drain in self.played.iter().filter(|played| played.landed.is_some()) {
            if matches!(drain.step.kind, ScontrolDrain | SpecDrain | HostDrain | Xid) {
                self.watch(drain, &mut verdict);
            }
        }
        verdict.violations.extend(self.false_claims());
        verdict
    }

    fn on<'a>(&'a self, node: &'a str, kinds: &'a [Kind]) -> impl Iterator<Item = &'a Played> {
        let applies = move |played: &&Played| played.step.node == node || played.step.node.is_empty();
        self.played.iter().filter(applies).filter(|played| kinds.contains(&played.step.kind))
    }

    /// A power cut ends a running job. Other faults only keep a job from reaching slurmd.
    fn fault_that_cost<'a>(&'a self, id: u32, job: &'a Job) -> Option<&'a Played> {
        let (allocated, node) = job.allocations.first()?;
        let is_harm = |line: &str| {
            line.split([' ', ',']).any(|word| word == format!("JobId={id}"))
                && ["equeu", "Killing", "missing", "REQUEST_KILL"].iter().any(|word| line.contains(word))
        };
        let (harmed, _) = self.history.slurmctld.lines().find(|(_, line)| is_harm(line))?;
        let kinds: &[Kind] = match job.starts.iter().any(|start| *start < harmed) {
            true => &[PowerCut],
            false => &[PowerCut, KillSlurmd, CutFromSlurm, LossyNetwork, StopSlurmctld, Reconfigure],
        };
        kinds.chunks(1).flat_map(|kind| self.on(node, kind)).filter(|fault| fault.landed.is_some()).find(
            |fault| {
                let mut starts = self.history.slurmds[node].after("slurmd started on").map(|(time, _)| time);
                let over = match fault.step.kind {
                    PowerCut | KillSlurmd => {
                        starts.find(|time| *time > fault.began).unwrap_or(Time::INFINITY)
                    }
                    _ => fault.cured.1,
                };
                let exposed_until = if fault.step.kind == PowerCut { harmed } else { allocated + IN_FLIGHT };
                fault.began <= exposed_until && *allocated <= over + IN_FLIGHT
            },
        )
    }

    /// When the test itself may first have lifted the drain.
    fn end_of(&self, drain: &Played) -> Time {
        let ends: &[Kind] = match drain.step.kind {
            ScontrolDrain => &[DeleteMember],
            Xid => &[DeleteMember, ScontrolDrain, ScontrolResume, PowerCut],
            _ => &[DeleteMember, ScontrolDrain, ScontrolResume],
        };
        let spans = self.on(&drain.step.node, ends).map(|other| match other.step.kind {
            ScontrolDrain => other.cured,
            ScontrolResume if drain.step.kind != Xid => (other.began, other.cured.1),
            // The agent may act on these long after.
            _ => (other.began, Time::INFINITY),
        });
        spans.filter(|(_, over)| *over > drain.began).map(|(began, _)| began).fold(drain.cured.0, Time::min)
    }

    /// From when Slurm shows a drain until it is lifted, the node stays closed, and another's reason stays.
    fn watch(&self, drain: &Played, verdict: &mut Verdict) {
        let (node, tag, log) = (&drain.step.node, drain.step.tag(), &self.history.slurmctld);
        let reasons = || log.after(&format!("node {node} reason set to: "));
        let Some((shown, _)) = reasons().find(|(time, reason)| *time > drain.began && reason.contains(&tag))
        else {
            return;
        };
        let is_foreign = drain.step.kind == ScontrolDrain;
        // Until its command has succeeded, a hold may not have been saved.
        let from = if is_foreign { shown } else { shown.max(drain.landed.unwrap()) };
        let watched = from..self.end_of(drain);
        verdict.drains_watched += usize::from(!watched.is_empty());

        let states = log.after(&format!("node {node} state set to "));
        let opened =
            states.filter(|(_, state)| !state.starts_with("DRAIN")).map(|(time, _)| (time, "released"));
        let rewritten = reasons().filter(|(_, reason)| is_foreign && !reason.contains(&tag));
        let allocations = self.history.jobs.values().flat_map(|job| &job.allocations);
        let breaches = opened
            .chain(rewritten.map(|(time, _)| (time, "overwritten")))
            .chain(allocations.filter(|(_, on)| on == node).map(|(time, _)| (*time, "passed by a job")));
        let Some((time, how)) =
            breaches.filter(|(time, _)| watched.contains(time)).min_by(|a, b| a.0.total_cmp(&b.0))
        else {
            return;
        };
        let was_seen = self.history.agents[node].after(&tag).any(|(logged, _)| logged < time);
        let was_deleted =
            self.on(node, &[DeleteRecord]).any(|fault| fault.began < time && fault.cured.1 > shown);
        let found = format!("the drain of {} was {how} at {time:.3}", drain.step);
        match is_foreign && !was_seen && (was_deleted || time - shown < RACE) {
            true => verdict.drains_lost_unseen.push(found),
            false => verdict.violations.push(found),
        }
    }

    /// No agent says "drained" while a job's script runs on its host.
    fn false_claims(&self) -> impl Iterator<Item = String> {
        self.history.jobs.iter().filter(|(_, job)| job.is_whole()).filter_map(|(id, job)| {
            let (_, node) = job.allocations.first()?;
            // The agent logs a moment after it has read Slurm.
            let running = job.starts[0] + 1.0..job.ends[0];
            let (time, _) =
                self.history.agents[node].after("No job is left").find(|(time, _)| running.contains(time))?;
            Some(format!("{node} was called drained at {time:.3}, under job {id}"))
        })
    }
}
