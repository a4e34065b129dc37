//! The part of the checker that lets no job start on a host whose agent knew of a fault or a hold.

use super::checker::{Checker, Verdict};
use super::history::Entry;
use super::injector::{StepRecord, Time};
use super::step::Kind::*;
use super::step::{BOOTS, XIDS};

/// An agent may log an Event this long after it has acted on it.
const LOGGING: Time = 1.0;

/// A time in which a node had to be closed.
pub struct ClosedPeriod<'a> {
    pub node: &'a str,
    pub known: Time,
    until: Time,
    why: String,
}

impl Checker<'_> {
    pub fn watch_closures(&self, verdict: &mut Verdict) {
        for (node, entries) in &self.history.entries {
            let mut closures = self.reported(node, entries);
            closures.extend(self.unreported_xids(node, entries));
            closures.extend(self.held_by_controller(node));
            closures.extend(self.failed_tests(node, entries));
            verdict.closed_periods_watched += closures.len();
            for (id, job) in &self.history.jobs {
                for (time, _) in job.allocations.iter().filter(|(_, on)| on == node) {
                    let standing =
                        closures.iter().filter(|closure| (closure.known..closure.until).contains(time));
                    // One closure that nothing excuses is enough.
                    let judged = standing.map(|closure| (self.excuse(closure, *time), closure));
                    if let Some((excuse, ClosedPeriod { known, why, .. })) =
                        judged.min_by_key(|(excuse, _)| *excuse)
                    {
                        let late = time - known;
                        let breach = format!(
                            "job {id} started on {node} at {time:.3}, {late:.3} s after this was known: {why}"
                        );
                        verdict.add(breach, excuse);
                    }
                }
            }
        }
    }

    fn landed_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a StepRecord> {
        self.played.iter().filter(move |played| played.step.node == node && played.landed.is_some())
    }

    /// Each lasts until the agent says that it is over, and at least until the test has ended it.
    fn reported<'a>(&'a self, node: &'a str, entries: &[Entry]) -> Vec<ClosedPeriod<'a>> {
        let closure = |(index, found): (usize, &Entry)| {
            let (ends, prefix) = match found.event.as_str() {
                "FaultFound" => ("FaultCleared", "Cleared: "),
                "HoldSeen" => ("HoldLifted", "No longer held by "),
                _ => return None,
            };
            let causes = self.landed_on(node).filter(|played| played.began < found.time);
            let cause = causes.filter(|played| found.message.contains(&played.step.tag()));
            let cause = cause.max_by(|a, b| a.began.total_cmp(&b.began));
            let is_end = |entry: &&Entry| {
                entry.event == ends
                    && (found.message.contains(entry.message.trim_start_matches(prefix))
                        || cause.is_some_and(|cause| entry.message.contains(&cause.step.tag())))
            };
            // An agent that is killed may never say so.
            let later = || entries[index..].iter().filter(|entry| entry.process == found.process);
            let by_agent = later().find(is_end).or(later().next_back())?.time - LOGGING;
            let by_test = cause.map_or(found.time, |cause| self.ended_by_test(cause, Some(found.time)));
            Some(ClosedPeriod {
                node,
                known: found.time,
                until: by_agent.max(by_test),
                why: found.message.clone(),
            })
        };
        entries.iter().enumerate().filter_map(closure).collect()
    }

    /// An agent that drops an Xid without a word has read it all the same.
    fn unreported_xids<'a>(&'a self, node: &'a str, entries: &[Entry]) -> Vec<ClosedPeriod<'a>> {
        let xids = self.landed_on(node).filter(|played| XIDS.contains(&played.step.kind));
        let is_reported = |xid: &StepRecord| {
            entries.iter().any(|entry| entry.event == "FaultFound" && entry.message.contains(&xid.step.tag()))
        };
        let closure = |xid: &StepRecord| ClosedPeriod {
            node,
            known: xid.landed.unwrap(),
            until: self.ended_by_test(xid, None),
            why: format!("{}, which the agent never reported", xid.step),
        };
        xids.filter(|xid| !is_reported(xid)).map(closure).collect()
    }

    /// Neither a resume nor a repair opens the node for as long as the test fails.
    fn failed_tests<'a>(&'a self, node: &'a str, entries: &[Entry]) -> Vec<ClosedPeriod<'a>> {
        let closure = |fault: &StepRecord| {
            let is_failure = |entry: &&Entry| {
                entry.event == "TestFailed" && (fault.began..fault.cured.0).contains(&entry.time)
            };
            let removals = self.on(node, &[DeleteMember]).map(|removal| removal.began);
            let (known, until) =
                (entries.iter().find(is_failure)?.time, removals.fold(fault.cured.0, Time::min));
            Some(ClosedPeriod { node, known, until, why: fault.step.to_string() })
        };
        self.on(node, &[FailingTest]).filter_map(closure).collect()
    }

    /// Once the controller has closed a node for an absent agent, it stays closed across that agent's return.
    fn held_by_controller<'a>(&'a self, node: &'a str) -> Vec<ClosedPeriod<'a>> {
        let made =
            self.history.slurmctld.after(&format!("Created reservation=slurm-node-agent_{node}_spec "));
        let closures = made.flat_map(|(known, _)| {
            let holds = self.landed_on(node).filter(move |hold| {
                hold.step.kind == SpecDrain && hold.landed < Some(known) && known < hold.cured.0
            });
            holds.map(move |hold| ClosedPeriod {
                node,
                known,
                until: self.ended_by_test(hold, None),
                why: format!("{}, for which the controller had closed the node", hold.step),
            })
        });
        closures.collect()
    }

    /// When the test first did something that ends this fault or hold.
    fn ended_by_test(&self, cause: &StepRecord, reported: Option<Time>) -> Time {
        let (node, kind, tag) = (&cause.step.node, cause.step.kind, cause.step.tag());
        let is_latched = XIDS.contains(&kind);
        let mut reasons = self.history.slurmctld.after(&format!("node {node} reason set to: "));
        let shown = reasons.find(|(time, reason)| *time > cause.began && reason.contains(&tag));
        // A resume in Slurm answers only what Slurm had shown by then.
        let resume = |(began, over): (Time, Time)| {
            shown.filter(|(shown, _)| is_latched && *shown < over).map(|(shown, _)| began.max(shown))
        };
        let was_saved = |boot: &StepRecord| {
            let is_unwritable = |disk: &StepRecord| disk.began < boot.began && disk.cured.1 > cause.began;
            reported.is_some_and(|time| time + LOGGING < boot.began)
                && !self.on(node, &[FullDisk, ReadOnlyDisk]).any(is_unwritable)
        };
        let others = self.played.iter().filter(|other| other.step.node == *node && other.step != cause.step);
        let ends = others.flat_map(|other| {
            let overlaps = other.cured.1 > cause.began;
            let in_slurm = match other.step.kind {
                ScontrolResume | ScontrolReboot => resume((other.began, other.cured.1)),
                SecondXid => resume((other.began, other.landed.unwrap_or(other.cured.0))),
                ScontrolDrain | FailingEpilog => resume(other.cured),
                _ => None,
            };
            let otherwise = match other.step.kind {
                DeleteMember => Some(other.began),
                // `resume` on the host clears every latched fault.
                xid if XIDS.contains(&xid) && is_latched && overlaps => Some(other.cured.0),
                boot if BOOTS.contains(&boot) && overlaps => match kind {
                    Xid64 if was_saved(other) => None,
                    _ => (is_latched || kind == FullListedDisk).then_some(other.began),
                },
                _ => None,
            };
            [in_slurm, otherwise]
        });
        let mut repairs = self.history.entries[node].iter().filter(|_| kind == RepairedXid);
        let repair = repairs.find(|entry| entry.event == "ResettingGpu" && entry.time > cause.began);
        ends.flatten().chain(repair.map(|entry| entry.time)).fold(cause.cured.0, Time::min)
    }
}
