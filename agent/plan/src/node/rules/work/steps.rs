//! Takes the next step of planned work, once the node is ready for it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::{HOOK_RETRY, REGISTRATION, SLURMD};
use crate::fleet::Work;
use crate::node::maintenance::Standby;
use crate::node::ownership::DrainOwner;
use crate::node::rules::NodeReconciler;
use crate::node::{Action, ActionQueue, Hook, HookState, Storage};
use crate::repair::RepairStep;
use crate::{Event, Seconds};

/// A host without a disk learns of its reboot only from its member's status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_AGAIN: Duration = Duration::from_secs(60);
const REFUSED_STEP_RETRY: Duration = Duration::from_secs(1);

/// `Break` with the action that has to come first.
type NextAction<T = ()> = ControlFlow<Action, T>;

impl NodeReconciler<'_> {
    pub fn hooks_in_use(&self) -> Vec<Hook> {
        let maintenance = &self.saved.maintenance;
        let hooks = [
            (maintenance.has_begun_reboot(), Hook::BeforeReboot),
            (maintenance.standby == Standby::Entering, Hook::EnterStandby),
            (maintenance.standby == Standby::Leaving, Hook::LeaveStandby),
        ];
        hooks.into_iter().filter_map(|(in_use, hook)| in_use.then_some(hook)).collect()
    }

    pub fn advance_work(&mut self) -> Option<Action> {
        if !self.observed.checks.complete || self.saved.leave.is_some() || self.observed.shutdown.is_some() {
            return None;
        }
        if self.follow_claims() {
            self.begin_round();
            return None;
        }
        let refused = self.transient.work.refused_step.clone();
        if let Some((_, error)) = refused.filter(|(at, _)| self.since(*at) < REFUSED_STEP_RETRY) {
            self.transient.work.failed_step = Some(error);
            return None;
        }
        let before = self.saved.maintenance.clone();
        let work = &mut self.transient.work;
        (work.running_hook, work.failed_step, work.awaits_eviction) = (None, None, false);
        if let Break(action) = self.take_steps() {
            return Some(action);
        }
        // A step that was refused is no longer wanted.
        self.transient.work.refused_step = None;
        if self.saved.maintenance == before {
            self.release_grant_when_due();
        }
        if self.saved.maintenance != before {
            self.begin_round_with_inspection();
        }
        None
    }

    fn take_steps(&mut self) -> NextAction {
        let standby = self.saved.maintenance.standby;
        self.step_standby()?;
        if self.saved.maintenance.standby == standby {
            self.step_restart();
            self.step_reboot()?;
        }
        Continue(())
    }

    pub fn work_step_ended(&mut self, action: &Action, error: Option<&String>) {
        let work = &mut self.transient.work;
        work.refused_step = error.map(|error| (self.now.uptime, error.clone()));
        match action {
            _ if error.is_some() => {}
            Action::ResetHook(hook) => (work.reset_hook, work.failed_hook) = (Some(*hook), None),
            Action::Reboot => work.reboot_asked = Some(self.now.uptime),
            _ => work.reset_hook = None,
        }
        self.read_again();
    }

    /// An outcome from an earlier time must not pass for this one's.
    fn reset_hook(&mut self, hook: Hook) -> NextAction {
        match self.transient.work.reset_hook.take() {
            Some(reset) if reset == hook => Continue(()),
            _ => Break(Action::ResetHook(hook)),
        }
    }

    fn hook_state(&self, hook: Hook) -> (HookState, Option<i128>) {
        let view = self.observed.host.hooks.iter().find(|view| view.hook == hook);
        view.map_or((HookState::Running, None), |view| (view.state.clone(), view.written))
    }

    /// Starts the hook unless it has run. One that has failed runs again at once for a new `order`.
    fn run_hook(&mut self, hook: Hook, order: Seconds) -> NextAction<HookState> {
        let ((state, written), now) = (self.hook_state(hook), self.now.uptime);
        let work = &mut self.transient.work;
        match &state {
            HookState::NotBegun if written.is_none() => return Continue(HookState::Done),
            HookState::NotBegun => return Break(Action::StartHook(hook)),
            HookState::Running => work.running_hook = Some(hook),
            HookState::Unknown(error) => work.failed_step = Some(error.clone()),
            HookState::Failed(cause) => {
                let circumstances = (hook, order, written);
                let (at, then) = work.failed_hook.get_or_insert((now, circumstances));
                if now.saturating_sub(*at) >= HOOK_RETRY || *then != circumstances {
                    return Break(Action::ResetHook(hook));
                }
                work.failed_step = Some(cause.clone());
            }
            HookState::Done => {}
        }
        Continue(state)
    }

    /// A hook that has begun always ends before the other begins.
    fn step_standby(&mut self) -> NextAction {
        let told = self.observed.orders.standby;
        let next = match self.saved.maintenance.standby {
            Standby::Outside if told && self.drained() && !self.saved.maintenance.has_begun_reboot() => {
                self.reset_hook(Hook::EnterStandby)?;
                Standby::Entering
            }
            Standby::Entering => match self.run_hook(Hook::EnterStandby, 0) {
                Continue(HookState::Done) => Standby::Inside,
                Continue(HookState::Failed(_)) if !told => Standby::Inside,
                // It cannot even be started, and is no longer wanted.
                Break(_) if !told && self.transient.work.refused_step.is_some() => Standby::Inside,
                next => return next.map_continue(drop),
            },
            Standby::Inside if !told => {
                self.reset_hook(Hook::LeaveStandby)?;
                self.transient.work.failed_return = None;
                Standby::Leaving
            }
            Standby::Leaving => {
                let refusal = self.transient.work.refused_step.clone().map(|(_, error)| error);
                match (self.run_hook(Hook::LeaveStandby, 0), refusal) {
                    (Continue(HookState::Done), _) => Standby::Outside,
                    (Continue(HookState::Failed(cause)), _) | (Break(_), Some(cause)) if told => {
                        self.transient.work.failed_return = Some((self.now.uptime, cause));
                        Standby::Outside
                    }
                    (next, _) => return next.map_continue(drop),
                }
            }
            Standby::Outside | Standby::Inside => return Continue(()),
        };
        let event = match (next, told) {
            (Standby::Inside, true) => Some(("Standby", "The host is on standby, and takes no jobs.")),
            (Standby::Outside, false) => Some(("CalledBack", "The host has left standby.")),
            _ => None,
        };
        self.events.extend(event.map(|(reason, text)| Event::normal(reason, text)));
        self.saved.maintenance.standby = next;
        (self.transient.work.failed_step, self.transient.work.refused_step) = (None, None);
        Continue(())
    }

    /// The node is closed so that no job is launched while slurmd is away. Running jobs go on.
    fn step_restart(&mut self) {
        let (maintenance, work) = (&self.saved.maintenance, &self.transient.work);
        let is_due = maintenance.is_doing(Work::Restart, &work.needs) && !maintenance.has_begun_reboot();
        if is_due && self.is_closed() && !self.is_rebuilding() {
            self.saved.maintenance.begin_restart(work.due);
        }
    }

    fn step_reboot(&mut self) -> NextAction {
        let (needs, due, maintenance) =
            (self.transient.work.needs, self.transient.work.due, &self.saved.maintenance);
        let ready = self.drained() && !self.is_rebuilding() && !self.is_running(ActionQueue::Test);
        if maintenance.is_going_down() {
            let asked = self.transient.work.reboot_asked.is_some_and(|at| self.since(at) < ASK_AGAIN);
            let may_ask = ready && !asked && self.reboot_is_on_record();
            return if may_ask { Break(Action::Reboot) } else { Continue(()) };
        }
        let (wanted, begun) = (maintenance.drains_to_reboot(&needs), maintenance.has_begun_reboot());
        let between_states = matches!(maintenance.standby, Standby::Entering | Standby::Leaving);
        if !wanted || !ready || between_states || needs.window_shut && !needs.repair {
            // Half a patch is worse than a whole one, so the node stays drained until the hook ends.
            match self.hook_state(Hook::BeforeReboot).0 {
                HookState::Running if begun => self.transient.work.running_hook = Some(Hook::BeforeReboot),
                HookState::Unknown(error) => self.transient.work.failed_step = Some(error),
                _ if !wanted => self.saved.maintenance.abandon_reboot(),
                _ => {}
            }
            return Continue(());
        }
        if !begun && self.member().is_some_and(|member| member.has_pods) {
            self.transient.work.awaits_eviction = true;
            return Continue(());
        }
        if !begun {
            self.reset_hook(Hook::BeforeReboot)?;
            self.transient.work.status_due = None;
            if needs.repair {
                self.note_attempt(RepairStep::Reboot, "");
            }
        }
        self.saved.maintenance.begin_reboot(&needs, due, &self.observed.machine.boot_id);
        let may_run = begun && self.reboot_is_on_record();
        if !may_run || self.run_hook(Hook::BeforeReboot, due.reboot)? != HookState::Done {
            return Continue(());
        }
        if let Some(objection) = self.objection() {
            self.transient.work.failed_step = Some(format!("the host is not rebooted, because {objection}"));
            return Continue(());
        }
        self.saved.maintenance.commit_reboot();
        self.transient.work.status_due = None;
        let text =
            if needs.repair { "The host is rebooting to repair a fault." } else { "The host is rebooting." };
        self.events.push(Event::normal("Rebooting", text));
        Continue(())
    }

    /// A host that forgot its reboot would make it again and again.
    fn reboot_is_on_record(&mut self) -> bool {
        if matches!(self.observed.storage, Storage::Failed(_)) {
            self.transient.work.failed_step =
                Some("the host is not rebooted while its state cannot be saved".to_owned());
            return false;
        }
        let maintenance = &self.saved.maintenance;
        let ours = (maintenance.has_changed(), maintenance.is_away(), maintenance.repairs_begun());
        let is_shown = self.member().is_some_and(|member| member.work == ours);
        let since = *self.transient.work.status_due.get_or_insert(self.now.uptime);
        is_shown || self.since(since) >= STATUS_TIMEOUT
    }

    fn release_grant_when_due(&mut self) {
        let maintenance = &self.saved.maintenance;
        let has_caused_problem = self.problems().iter().any(|(name, _)| maintenance.has_caused(name));
        let is_whole = self.work_failure().is_none() && !has_caused_problem;
        if !(maintenance.is_done(&self.transient.work.needs) && is_whole && self.is_back()) {
            self.transient.work.back_since = None;
            return;
        }
        let settling = self.observed.orders.rollout.filter(|_| maintenance.has_changed()).unwrap_or_default();
        let since = *self.transient.work.back_since.get_or_insert(self.now.uptime);
        if self.since(since).as_secs() >= settling.min_ready_seconds.into() {
            self.transient.work.back_since = None;
            self.saved.maintenance.release_grant();
        }
    }

    /// As well as it was before, and open unless something other than the work holds it.
    fn is_back(&self) -> bool {
        let Some(record) = self.record() else { return false };
        let stops_slurmd = |name: &str| !self.admitted() || [REGISTRATION, SLURMD].contains(&name);
        let cannot_answer = self.problems().iter().any(|(name, _)| stops_slurmd(name));
        let answers = self.registered() && !self.is_outdated() && !record.not_responding;
        let closed_by_us = self.saved.ownership.owner(record) == DrainOwner::Agent || self.is_reserved();
        cannot_answer || answers && !(closed_by_us && self.holds.is_empty())
    }

    /// Something under way that wakes nobody when it ends.
    pub fn work_needs_polling(&self) -> bool {
        let (work, maintenance) = (&self.transient.work, &self.saved.maintenance);
        work.running_hook.is_some()
            || work.refused_step.is_some()
            || maintenance.is_going_down()
            || (maintenance.has_begun_reboot() || maintenance.is_done(&work.needs))
                && self.work_failure().is_none()
            || matches!(self.observed.config.destination, Some(Err(_)))
    }
}
