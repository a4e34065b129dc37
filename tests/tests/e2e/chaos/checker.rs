//! Holds the promises against a history. It shares no code with the product.

use std::collections::BTreeMap;

use super::commands::resumes_after_reboot;
use super::history::{History, Job};
use super::injector::{StepRecord, Time};
use super::step::Kind::{self, *};
use super::step::{BOOTS, XIDS};

/// Slurm has no compare-and-swap, so a drain this fresh may be overwritten before it is seen.
const RACE: Time = 0.5;
/// The same while faults slow the agent's requests.
const SLOW_RACE: Time = 2.0;
/// Two daemons' lines may reach the journal this far out of order.
const LOG_JITTER: Time = 0.01;
/// A job that is on its way to slurmd this close to a fault may never arrive.
const IN_FLIGHT: Time = 3.0;
/// slurmctld saves its state at most every 5 s, and the save takes a moment.
const UNSAVED: Time = 6.0;
/// For the agent to hear that Slurm has lost a write, and to make it again.
pub const RESTORING: Time = 5.0;

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    /// What a fault did by itself, with no part of ours in it.
    pub jobs_lost_to_faults: Vec<String>,
    pub drains_lost_unseen: Vec<String>,
    /// Drains that Slurm showed, and that were watched from then on.
    pub drains_watched: usize,
    /// Faults and holds that an agent knew of, under which no job may start.
    pub closed_periods_watched: usize,
    pub comments_watched: usize,
    /// What no design could have prevented, by its cause.
    pub excused: BTreeMap<&'static str, Vec<String>>,
}

impl Verdict {
    pub fn add(&mut self, breach: String, excuse: Option<&'static str>) {
        match excuse {
            Some(excuse) => self.excused.entry(excuse).or_default().push(breach),
            None => self.violations.push(breach),
        }
    }
}

pub struct Checker<'a> {
    pub history: &'a History,
    pub played: &'a [StepRecord],
}

impl Checker<'_> {
    pub fn check(&self) -> Verdict {
        let mut verdict = Verdict::default();
        for (id, job) in self.history.jobs.iter().filter(|(_, job)| !job.is_whole()) {
            let fault = self.fault_that_cost(*id, job).or_else(|| self.kill_that_forgot(*id, job));
            match fault.or_else(|| self.deletion_that_cost(*id)) {
                Some(fault) => verdict.jobs_lost_to_faults.push(format!("job {id} by {}", fault.step)),
                None => verdict.violations.push(format!("job {id} was lost: {job:?}")),
            }
        }
        for drain in self.played.iter().filter(|played| played.landed.is_some()) {
            match drain.step.kind {
                ScontrolDrain | FailingEpilog | SpecDrain | HostDrain | Xid => {
                    self.watch(drain, &mut verdict)
                }
                Comment => self.watch_comment(drain, &mut verdict),
                _ => {}
            }
        }
        self.watch_closures(&mut verdict);
        self.watch_work(&mut verdict);
        verdict.violations.extend(self.false_claims());
        verdict
    }

    pub fn on<'a>(&'a self, node: &'a str, kinds: &'a [Kind]) -> impl Iterator<Item = &'a StepRecord> {
        let applies = move |played: &&StepRecord| played.step.node == node || played.step.node.is_empty();
        self.played.iter().filter(applies).filter(|played| kinds.contains(&played.step.kind))
    }

    /// A `kill -9` of slurmctld that may have lost what it did at this time, and when it struck.
    pub fn kill_after(&self, time: Time) -> Option<(&StepRecord, Time)> {
        self.on("", &[KillSlurmctld]).find_map(|kill| {
            let mut signals = self.history.slurmctld.after("code=killed, status=9");
            let (struck, _) = signals.find(|(struck, _)| (kill.began..kill.cured.1).contains(struck))?;
            (struck - UNSAVED..struck).contains(&time).then_some((kill, struck))
        })
    }

    /// slurmctld was killed just after it took, started or ended the job.
    fn kill_that_forgot(&self, id: u32, job: &Job) -> Option<&StepRecord> {
        let about = self.history.slurmctld.lines().filter(|(_, line)| names_job(line, id) && !is_harm(line));
        // The kill can take slurmctld's last lines with it, and then only the job's own mark tells.
        let mut times = about.map(|(time, _)| time).chain(job.starts.first().copied());
        times.find_map(|time| Some(self.kill_after(time)?.0))
    }

    /// A starting slurmctld fails a waiting job that names a missing node. The last to delete it was the test.
    fn deletion_that_cost(&self, id: u32) -> Option<&StepRecord> {
        let mut refusals = self.history.slurmctld.after("Invalid req_nodes (");
        let (failed, line) = refusals.find(|(_, line)| names_job(line, id))?;
        let (node, _) = line.split_once(')')?;
        let by_agent = self.history.agents.get(node)?.after("has deleted the node").map(|(time, _)| time);
        let by_agent = by_agent.filter(|time| *time < failed).last().unwrap_or_default();
        let deletions = self.on(node, &[DeleteRecord]);
        deletions.filter(|step| step.landed.is_some_and(|time| (by_agent..failed).contains(&time))).last()
    }

    /// A power cut ends a running job. Other faults only keep a job from reaching slurmd.
    fn fault_that_cost<'a>(&'a self, id: u32, job: &'a Job) -> Option<&'a StepRecord> {
        let (allocated, node) = job.allocations.first()?;
        let (harmed, _) =
            self.history.slurmctld.lines().find(|(_, line)| is_harm(line) && names_job(line, id))?;
        // A job that waits for a reboot is sent only after it.
        let booted = self.history.slurmctld.after(&format!("Configuration for JobId={id} complete")).next();
        let allocated = &booted.map_or(*allocated, |(time, _)| time);
        let kinds: &[Kind] = match job.starts.iter().any(|start| *start < harmed) {
            true => &[PowerCut],
            false => &[
                PowerCut,
                KillSlurmd,
                CutFromSlurm,
                LossyNetwork,
                StopSlurmctld,
                Reconfigure,
                KillSlurmctld,
                DelayedRelease,
                NewAddress,
            ],
        };
        kinds.chunks(1).flat_map(|kind| self.on(node, kind)).filter(|fault| fault.landed.is_some()).find(
            |fault| {
                let mut starts = self.history.slurmds[node].after("slurmd started on").map(|(time, _)| time);
                let over = match fault.step.kind {
                    PowerCut | KillSlurmd | NewAddress => {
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
    fn end_of(&self, drain: &StepRecord) -> Time {
        let (kind, node) = (drain.step.kind, &drain.step.node);
        let others = self.played.iter().filter(|other| other.step.node == *node && other.step != drain.step);
        let spans = others.filter_map(|other| match other.step.kind {
            // The agent may act on these long after.
            DeleteMember => Some((other.began, Time::INFINITY)),
            ScontrolResume | PowerCut if kind == Xid => Some((other.began, Time::INFINITY)),
            ScontrolReboot if resumes_after_reboot(&other.step) => Some(self.span_of_reboot(other, drain)),
            ScontrolResume | ScontrolReboot => Some((other.began, other.cured.1)),
            SecondXid if kind != Xid => Some((other.began, other.landed.unwrap_or(other.cured.0))),
            ScontrolDrain if kind == ScontrolDrain => {
                (other.began > drain.began).then_some((other.began, other.cured.1))
            }
            // Its reason replaces the epilog's, or keeps Slurm from setting that.
            ScontrolDrain if kind == FailingEpilog => Some((other.began, other.cured.1)),
            ScontrolDrain | FailingEpilog => Some(other.cured),
            other_kind if kind == Xid && (XIDS.contains(&other_kind) || BOOTS.contains(&other_kind)) => {
                Some((other.began, other.cured.1))
            }
            _ => None,
        });
        spans.filter(|(_, over)| *over > drain.began).map(|(began, _)| began).fold(drain.cured.0, Time::min)
    }

    /// A reboot that Slurm has issued cannot be cancelled, and its `nextstate=resume` lifts any drain when the node
    /// returns. So it may outlast its step, which Slurm shows as `REBOOT^` when it takes a later drain.
    fn span_of_reboot(&self, reboot: &StepRecord, drain: &StepRecord) -> (Time, Time) {
        let (node, log) = (&drain.step.node, &self.history.slurmctld);
        let mut states = log.after(&format!("node {node} state set to "));
        let still_issued =
            states.find(|(time, _)| *time > drain.began).filter(|(_, state)| state.starts_with("REBOOT^"));
        let mut returns = log.after(&format!("node {node} returned to service")).map(|(time, _)| time);
        match returns.find(|time| *time > reboot.cured.1) {
            Some(returned) if still_issued.is_some() && reboot.cured.1 <= drain.began => (returned, returned),
            _ => (reboot.began, reboot.cured.1),
        }
    }

    /// From when Slurm shows a drain until it is lifted, the node stays closed, and another's reason stays.
    fn watch(&self, drain: &StepRecord, verdict: &mut Verdict) {
        let (node, tag, log) = (&drain.step.node, drain.step.tag(), &self.history.slurmctld);
        let reasons = || log.after(&format!("node {node} reason set to: "));
        let shown = match drain.step.kind {
            FailingEpilog => {
                log.after(&format!("epilog error on {node},")).find(|(time, _)| *time > drain.began)
            }
            _ => reasons().find(|(time, reason)| *time > drain.began && reason.contains(&tag)),
        };
        let Some((shown, _)) = shown else { return };
        let is_foreign = matches!(drain.step.kind, ScontrolDrain | FailingEpilog);
        // Until its command has succeeded, a hold may not have been saved.
        let from = if is_foreign { shown } else { shown.max(drain.landed.unwrap()) };
        let watched = from..self.end_of(drain);
        verdict.drains_watched += usize::from(!watched.is_empty());

        let states = log.after(&format!("node {node} state set to "));
        // Our own hold is FAIL while an epilog is still to run. A reboot hides the flag from the log.
        let is_closed = |state: &str| state.starts_with("DRAIN") || !is_foreign && state.starts_with("FAIL");
        // So does a reservation, for the FAIL of a node that is completing. No release sets a reason.
        let hides_fail = |time: Time, state: &str| {
            !is_foreign
                && state.starts_with("MAINT")
                && reasons().any(|(at, _)| (at - time).abs() < LOG_JITTER)
        };
        let opened = states
            .filter(|(time, state)| {
                !is_closed(state) && !state.starts_with("REBOOT") && !hides_fail(*time, state)
            })
            .map(|(time, _)| (time, "released"));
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
        let was_seen =
            self.history.agents[node].after(&tag).any(|(logged, _)| (drain.began..time).contains(&logged));
        let was_deleted =
            self.on(node, &[DeleteRecord]).any(|fault| fault.began < time && fault.cured.1 > shown);
        let found = format!("the drain of {} was {how} at {time:.3}", drain.step);
        // The race is between a read and the write that follows it, so a read in between rules it out.
        let mut reads = self.history.slurmrestd.after("GET /slurm/");
        let was_read = reads.any(|(at, path)| {
            (shown + LOG_JITTER..time).contains(&at) && path.ends_with(&format!("/node/{node}"))
        });
        let unhindered = self.open_time(node, shown, time, RACE);
        let has_raced = time - shown < SLOW_RACE && unhindered < RACE && !(was_read && unhindered > 0.0);
        if is_foreign && !was_seen && (was_deleted || has_raced) {
            return verdict.drains_lost_unseen.push(found);
        }
        let was_unsaved = self.kill_after(shown).is_some_and(|(kill, struck)| {
            time > struck && (is_foreign && !was_seen || time < kill.cured.1 + RESTORING)
        });
        let excuse = match was_unsaved {
            true => Some("drains that a killed slurmctld had not saved"),
            false => (is_foreign && self.was_restored(drain, time))
                .then_some("drains lifted by a delayed write, and put back"),
        };
        verdict.add(found, excuse);
    }

    /// A write that the test held up cannot be called back. The drain has to return before any job starts.
    fn was_restored(&self, drain: &StepRecord, lost: Time) -> bool {
        let (node, tag) = (&drain.step.node, drain.step.tag());
        let was_delayed = self
            .on(node, &[DelayedRelease])
            .any(|delay| (delay.began..delay.cured.1 + RESTORING).contains(&lost));
        let mut reasons = self.history.slurmctld.after(&format!("node {node} reason set to: "));
        let back = reasons.find(|(time, reason)| *time > lost && reason.contains(&tag));
        let back = back.map_or(Time::INFINITY, |(time, _)| time).min(self.end_of(drain));
        let mut allocations = self.history.jobs.values().flat_map(|job| &job.allocations);
        was_delayed
            && back < lost + RESTORING
            && !allocations.any(|(time, on)| on == node && (lost..back).contains(time))
    }

    /// The comment is still there at the end, however often the agent has made the record anew.
    fn watch_comment(&self, comment: &StepRecord, verdict: &mut Verdict) {
        let node = &comment.step.node;
        verdict.comments_watched += 1;
        if self.history.comments.get(node) != Some(&comment.step.tag()) {
            let was_deleted =
                self.on(node, &[DeleteRecord, DeleteMember]).any(|fault| fault.landed.is_some());
            let excuse = (was_deleted || self.kill_after(comment.landed.unwrap()).is_some())
                .then_some("comments on a record that the test deleted, or that slurmctld had not saved");
            verdict.add(format!("the comment of {} was erased", comment.step), excuse);
        }
    }

    /// No test and no reset runs beside a job's script.
    fn watch_work(&self, verdict: &mut Verdict) {
        for (id, job) in self.history.jobs.iter().filter(|(_, job)| job.is_whole()) {
            let Some((allocated, node)) = job.allocation() else { continue };
            let is_beside =
                |(time, on): &&(Time, String)| on == node && (job.starts[0]..job.ends[0]).contains(time);
            if let Some((time, _)) = self.history.work.iter().find(is_beside) {
                let is_reopened =
                    |kill: &StepRecord| (kill.began..kill.cured.1 + RESTORING).contains(allocated);
                let excuse = self.on("", &[KillSlurmctld]).any(is_reopened);
                verdict.add(
                    format!("a test or a reset ran on {node} at {time:.3}, beside job {id}"),
                    excuse.then_some("tests beside a job that a killed slurmctld had let in"),
                );
            }
        }
    }

    /// No agent says "drained" while a job's script runs on its host.
    fn false_claims(&self) -> impl Iterator<Item = String> {
        self.history.jobs.iter().filter(|(_, job)| job.is_whole()).filter_map(|(id, job)| {
            let (_, node) = job.allocation()?;
            // The agent logs a moment after it has read Slurm.
            let running = job.starts[0] + 1.0..job.ends[0];
            let (time, _) =
                self.history.agents[node].after("No job is left").find(|(time, _)| running.contains(time))?;
            Some(format!("{node} was called drained at {time:.3}, under job {id}"))
        })
    }
}

impl Job {
    /// A killed slurmctld may have given the same id to an earlier job, on another node.
    fn allocation(&self) -> Option<&(Time, String)> {
        self.allocations.iter().rfind(|(time, _)| *time < self.starts[0] + LOG_JITTER)
    }
}

fn names_job(line: &str, id: u32) -> bool {
    line.split([' ', ',']).any(|word| word.strip_prefix("JobId=").is_some_and(|word| word.parse() == Ok(id)))
}

fn is_harm(line: &str) -> bool {
    ["equeu", "Killing", "missing", "REQUEST_KILL"].iter().any(|word| line.contains(word))
}
