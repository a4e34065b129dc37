//! Promises 1 to 4, at every moment of a run. It judges by the models, not by what the step believes.
//!
//! These are the only windows:
//!
//! - **A closing request is on its way:** [`ON_ITS_WAY`] from when the agent knows of a hold.
//! - **Slurm cannot take it:** while Slurm is out of reach or a request is lost or late, and until the
//!   next attempt.
//! - **Another party has removed what closed the node,** by deleting the reservation, by a crash of
//!   slurmctld, or, where no reservation can be made, by a resume or by the end of Slurm's own boot,
//!   during which a drain would end a job: until the agent can have seen that.
//! - **Slurm's round trip:** what was set between our read and our write may be lost, unless the write
//!   was late and the agent that sent it saw the drain in the mirror. A late delete may hit the next
//!   record, and take its comment, extra and weight.
//! - **Slurm itself drops a DOWN** before the agent has seen it, or with no start of slurmd by us: at an
//!   answered ping, a repeated registration, or the end of a reboot that it was told to make.
//! - **Only the agent knew of a drain,** since Slurm had dropped it, and it died before it could save.

use sna_plan::ConditionType;
use sna_plan::burn_in::TestResult;
use sna_plan::node::{
    Action, KubeContact, Leave, NodeLookup, NodeStatus, Observation, Phase, ReservedBy, Shutdown,
};

use crate::execute::{Flight, LEG};
use crate::repairs::STOP_TIME;
use crate::slurm::{Node, Stage, TheirDrain};
use crate::world::{Ms, World};

/// A read that was under way, the next, and the write; with room for an inspection of the host.
pub const ON_ITS_WAY: Ms = 15 * LEG;
/// After a failure the reservation is asked for every 2 s, and a drain every 30 s with jitter.
const NEXT_RESERVATION: Ms = 2500;
const NEXT_DRAIN: Ms = 36_000;
const SEEN_IN_MIRROR: Ms = 10_000;
const SEEN_BY_POLL: Ms = 350_000;
/// A write that took this long is no longer one round trip.
const LATE: Ms = 500;
const MAX_TURNS_IN_20_S: u32 = 1000;

#[derive(Default)]
pub struct Checker {
    /// The first promise that was broken.
    pub broken: Option<String>,
    /// Since when the running agent has known, without a break, that the node must take no job.
    held_since: Option<Ms>,
    troubled_until: Ms,
    /// When another party removed what closed the node.
    opened_at: Option<Ms>,
    /// Their DOWN stands even where our write has taken its reason, in the round trip that Slurm leaves open.
    pub admin_has_set_down: bool,
    /// The disk was full from the start, so the agent cannot know that it has set the pool's weight once.
    has_lost_all_state: bool,
    mirror_failed_at: Ms,
    drained_at: Ms,
    turns: (Ms, u32),
}

impl World {
    pub fn require(&mut self, holds: bool, what: &str) {
        if !holds && self.checker.broken.is_none() {
            self.note(|| format!("BROKEN: {what}"));
            self.checker.broken = Some(what.to_owned());
        }
    }

    /// A fault or a hold that has reached the agent.
    pub fn knows_hold(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| {
            let (orders, plan) = (&agent.kept.spec.orders, &agent.kept.plan);
            let flaws = [&agent.config.wrong_user, &agent.config.unmet_need, &agent.config.unreadable_conf];
            // Units stop as a host goes down.
            let has_fault = match self.host.shutdown {
                Some(Shutdown::Host) => !self.checks.latches.is_empty(),
                _ => self.checks.knows_fault() || flaws.iter().any(|flaw| flaw.is_some()),
            };
            let has_holds = !orders.holds.is_empty() || !plan.holds.is_empty();
            let has_failed = plan.tests.status.results.iter().any(TestResult::is_fault);
            let is_unproven =
                has_failed || plan.history.quarantine.is_some() || self.repairs.running.is_some();
            has_fault || is_unproven || has_holds || orders.standby || plan.leave.is_some()
        })
    }

    fn had_job_when_read(&self) -> bool {
        self.slurm.jobs.iter().any(|job| job.since < self.agent().read_at)
    }

    fn is_forced(&self) -> bool {
        self.leave() == Some(Leave::Force)
    }

    pub fn is_troubled(&self) -> bool {
        self.now < self.checker.troubled_until
    }

    pub fn note_trouble(&mut self, until: Ms) {
        let retry = if self.setup.can_reserve { NEXT_RESERVATION } else { NEXT_DRAIN };
        self.checker.troubled_until = self.checker.troubled_until.max(until + retry);
    }

    pub fn note_opened_by_another(&mut self) {
        self.checker.opened_at = Some(self.now);
    }

    fn may_not_have_seen_opening(&self) -> bool {
        let checker = &self.checker;
        checker.opened_at.is_some_and(|at| {
            let seen_within = if checker.mirror_failed_at < at { SEEN_IN_MIRROR } else { SEEN_BY_POLL };
            self.now < at.max(checker.troubled_until) + seen_within
        })
    }

    pub fn check_moment(&mut self) {
        let (now, kube) = (self.now, &self.kubernetes);
        if kube.controller_is_down || kube.contact != KubeContact::Current || self.agent.is_none() {
            self.checker.mirror_failed_at = now;
        }
        self.note_shown(false);
        self.checker.admin_has_set_down &= self.slurm.live.node.as_ref().is_some_and(|node| node.down);
        if self.slurm.is_away || self.routes_are_cut {
            self.note_trouble(now + 1000);
        }
        // A pod's record is born open, whatever we hold.
        let is_held = self.knows_hold() && !(self.is_sidecar() && self.slurm.live.node.is_none());
        self.checker.held_since = is_held.then(|| self.checker.held_since.unwrap_or(now));
        if self.has_rival {
            return;
        }
        if self.agent.as_ref().is_some_and(|agent| agent.idle) && self.setup.has_idle_scripts {
            let is_old = |since: Ms| now > since + ON_ITS_WAY;
            let has_job = self.has_steps() && self.slurm.jobs.iter().all(|job| is_old(job.since));
            self.require(!has_job, "3: a node with a job counts as idle");
        }
        if matches!(self.repairs.running, Some(Action::RunTest(_))) && !self.host.steps_unreadable {
            let has_job = self.has_steps() && self.slurm.jobs.iter().all(|job| now > job.since + STOP_TIME);
            self.require(!has_job, "1: a test shares the host with a job");
        }
        if !self.slurm.is_open() {
            return;
        }
        let is_excused = self.is_troubled() || self.may_not_have_seen_opening();
        let has_slurmd = !self.host.taken_away;
        self.require(has_slurmd || is_excused, "1: a job can be launched while we keep slurmd away");
        if !self.slurmd_answers() {
            return;
        }
        let is_overdue = self.checker.held_since.is_some_and(|since| now > since + ON_ITS_WAY);
        self.require(!is_overdue || is_excused, "4: a held host can take a job");
        let is_checked = self.checks.passed_since_boot || self.is_sidecar() || self.agent.is_none();
        self.require(is_checked || is_excused, "4: a host can take a job before its checks have passed");
        let is_theirs = self.slurm.live.theirs.drain.is_some();
        self.require(!is_theirs || is_excused, "2: the node is open against another party's drain");
    }

    pub fn check_turn(&mut self, seen: &Observation, status: Option<&NodeStatus>) {
        let (period, turns) = (self.now / 20_000, &mut self.checker.turns);
        *turns = (period, if turns.0 == period { turns.1 + 1 } else { 1 });
        self.require(self.checker.turns.1 <= MAX_TURNS_IN_20_S, "8: the loop spins");
        let Some(status) = status else { return };
        let is_healthy = seen.checks.complete && !self.checks.knows_fault();
        let says = |kind| status.conditions.iter().any(|it| it.kind == kind && it.holds == Some(true));
        self.require(is_healthy || !says(ConditionType::Healthy), "3: Healthy without passing checks");
        let may_be_applied = self.config_problem.is_none() || !says(ConditionType::ConfigApplied);
        self.require(may_be_applied, "3: ConfigApplied with a bad configuration");
        let is_ready = (is_healthy || seen.shutdown.is_some()) && seen.slurm.node.record().is_some();
        self.require(is_ready || status.phase != Phase::Ready, "3: Ready without evidence");
        let had_job = !self.has_rival && self.had_job_when_read();
        let is_drained = !had_job && seen.slurm.node.record().is_some();
        let says_drained = status.drained || matches!(status.phase, Phase::Drained | Phase::Standby);
        self.require(is_drained || !says_drained, "3: Drained without evidence");
    }

    pub fn check_start(&mut self, action: &Action) {
        let is_free = action.queue().is_none_or(|queue| !self.agent().queues.contains(&queue));
        self.require(is_free, "two actions share a queue");
        let had_job = self.has_steps() && self.had_job_when_read();
        match action {
            Action::SetDown { .. } => self.require(self.is_forced(), "1: DOWN without force"),
            Action::RunTest(_) | Action::ResetGpus(_) => {
                self.require(!had_job && self.repairs.running.is_none(), "1: work begins on a host in use")
            }
            Action::Reboot | Action::StopSlurmd | Action::DeleteRecord | Action::FinishLeaving => {
                self.require(!had_job || self.is_forced(), "1: the host is taken from under a job")
            }
            Action::Exit if self.host.shutdown == Some(Shutdown::Container) => {
                self.require(!had_job, "1: the container stops under a job")
            }
            // A failed join leaves the record as it found it, and drained.
            Action::Unreserve(_) if self.leave() == Some(Leave::BackOut { keep_record: true }) => {}
            Action::Unreserve(_) if self.agent().slurm.node == NodeLookup::Missing => {}
            Action::RestartSlurmd if self.has_steps() && self.agent().host.slurmd.is_running() => {
                let comes_back = self.agent().config.unreadable_conf.is_none();
                self.require(comes_back, "1: slurmd is stopped under a job, and cannot start again");
            }
            Action::Undrain | Action::Resume | Action::Unreserve(_) => {
                self.require(!self.knows_hold(), "4: a held host is being opened");
                let is_checked = self.checks.complete;
                self.require(is_checked, "3: a host is being opened before every check has answered");
            }
            _ => {}
        }
        let is_for_slurmd =
            matches!(action, Action::StartSlurmd | Action::RestartSlurmd | Action::StopSlurmd);
        let is_the_operators = is_for_slurmd || matches!(action, Action::DeleteRecord | Action::Reboot);
        self.require(!(is_the_operators && self.is_sidecar()), "2: a sidecar touches what is the operator's");
    }

    /// Just before Slurm applies it.
    pub fn check_landing(&mut self, flight: &Flight) {
        let (action, is_late) = (&flight.action, self.now >= flight.began + LATE);
        let is_forced = self.is_forced();
        self.require(!self.has_rival, "1: another machine's record is changed");
        match action {
            Action::Drain { .. } | Action::Fail { .. } | Action::KeepForeign { .. } => {
                let booting = self.slurm.jobs.iter().find(|job| job.stage == Stage::Booting);
                let is_unavoidable =
                    !self.setup.can_reserve || self.is_troubled() || self.checker.opened_at.is_some();
                let is_spared = booting.is_none_or(|job| job.since >= flight.read_at && is_unavoidable);
                self.require(is_spared || is_forced, "1: a drain ends the job that the node boots for");
                self.checker.drained_at = self.now;
            }
            Action::DeleteRecord => {
                let is_claimed = self.slurm.claimed.is_some_and(|since| since < flight.read_at);
                self.require(!is_claimed || is_forced, "1: a record that a reservation names is deleted");
                let is_leaving = self.agent.is_none() || self.leave().is_some();
                let theirs = &mut self.slurm.live.theirs;
                theirs.notes.take_if(|(_, at)| *at >= flight.read_at || is_leaving || is_late);
                theirs.drain.take_if(|_| is_leaving);
            }
            Action::UpdateRecord(update) if update.comment.is_some() || update.weight.is_some() => {
                let is_excused = self.checker.has_lost_all_state && update.weight == self.setup.weight;
                self.slurm.live.theirs.notes.take_if(|(_, at)| *at >= flight.read_at || is_excused);
            }
            Action::Reserve if self.setup.can_reserve => self.checker.opened_at = None,
            Action::Unreserve(ReservedBy::Agent) if is_late => self.note_opened_by_another(),
            _ => {}
        }
        if !action.sets_state() && *action != Action::DeleteRecord {
            return;
        }
        let can_put_back = is_late && self.has_sender(flight) && action.sets_state();
        let theirs = &mut self.slurm.live.theirs.drain;
        theirs.take_if(|it| it.at >= flight.read_at && !(it.seen && can_put_back));
        let Some(theirs) = theirs else { return };
        let opens = matches!(action, Action::Undrain | Action::Resume) && theirs.at < flight.read_at;
        theirs.lost = !matches!(action, Action::KeepForeign { .. });
        self.require(!opens, "2: another party's drain is lifted");
    }

    pub fn check_power_cut(&mut self) {
        let is_excused = self.is_troubled() || self.checker.opened_at.is_some();
        self.require(!self.has_steps() || is_excused, "1: the power is cut under a job");
    }

    pub fn check_registration(&mut self) {
        self.require(!self.has_rival, "1: slurmd registers under another machine's name");
    }

    /// A registration may lift a DOWN or replace a reason.
    pub fn note_registration(&mut self, before: &Node, has_booted: bool) {
        let (is_sidecar, tables) = (self.is_sidecar(), &mut self.slurm.live);
        let node = tables.node.as_ref().unwrap();
        let is_dropped = node.invalid || before.closed() && !node.closed();
        let is_same_slurmd = !has_booted && before.slurmd_started == node.slurmd_started;
        let by_slurm = (before.reboot_issued && has_booted || is_same_slurmd) && !node.closed();
        tables.theirs.drain.take_if(|it| is_dropped && (by_slurm || is_sidecar || !it.seen));
        tables.theirs.drain.iter_mut().for_each(|theirs| theirs.lost |= is_dropped);
        if (is_dropped || before.is_cycling()) && !self.setup.can_reserve {
            self.note_opened_by_another();
        }
    }

    pub fn note_seen(&mut self, lookup: &NodeLookup) {
        if let (Some(theirs), Some(record)) = (&mut self.slurm.live.theirs.drain, lookup.record()) {
            let has_reason = theirs.reason.as_ref().is_none_or(|it| record.reason.starts_with(it));
            theirs.seen |= record.closed() && has_reason;
        }
    }

    pub fn note_agents_end(&mut self) {
        if self.agent.as_ref().is_some_and(|agent| agent.kept != self.on_disk) {
            let theirs = &mut self.slurm.live.theirs.drain;
            theirs.take_if(|theirs| theirs.lost);
            theirs.iter_mut().for_each(|theirs| theirs.seen = false);
            self.checker.has_lost_all_state |= !self.on_disk.plan.joined;
        }
        (self.checker.held_since, self.unanswered) = (None, 0);
    }

    /// Just before Slurm drains the node for it, which does nothing to a node that has DRAIN.
    pub fn note_failed_epilog(&mut self) {
        let node = self.node();
        let is_in_round_trip = self.now < self.checker.drained_at + ON_ITS_WAY || self.is_troubled();
        let is_ours = sna_plan::is_own_reason(&node.reason);
        if !node.drain || is_ours && !is_in_round_trip && !node.reboot_requested {
            let drain = TheirDrain { reason: None, at: self.now, seen: false, lost: node.drain };
            self.slurm.live.theirs.drain.get_or_insert(drain);
        }
    }

    /// Latches that a reason names are shown. A resume forgives those, and only those.
    pub fn note_shown(&mut self, is_resumed: bool) {
        let closed = self.slurm.live.node.as_ref().filter(|node| node.closed());
        for latch in &mut self.checks.latches {
            latch.shown |= closed.is_some_and(|node| node.reason.contains(&latch.message()));
            latch.forgiven |= latch.shown && is_resumed;
        }
    }

    pub fn check_clearing(&mut self, up_to: u64) {
        let is_forgiven = self.checks.latches.iter().all(|latch| latch.sequence > up_to || latch.forgiven);
        self.require(is_forgiven, "4: a fault is cleared that nobody has called fixed");
    }
}
