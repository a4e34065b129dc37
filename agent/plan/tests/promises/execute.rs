//! Each action lands some time after it starts, and is answered some time after that.

use std::time::Duration;

use sna_plan::node::{
    Action, ActionQueue, FilesRequest, Finished, HookState, HookView, HostView, Jobs, KeyChoice, KeyVerdict,
    Mode, Presence, ProbeResult, RebootWindow, ReservedBy, Shutdown, SlurmQuery, SlurmView, Slurmd, Wake,
};

use crate::daemon::Agent;
use crate::host::Installed;
use crate::world::{Due, Ms, World, wall};

/// One way of a request to Slurm takes this long at most, unless a mishap befalls it.
pub const LEG: Ms = 10;
/// The agent gives up on a request after this long.
const TIMEOUT: Ms = 10_000;

/// What befalls the next request of a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Refused,
    ReplyLost,
    Delayed(Ms),
    ReplyDelayed(Ms),
}

#[derive(Clone)]
pub struct Flight {
    pub action: Action,
    pub began: Ms,
    /// When Slurm gave the reading that it follows from.
    pub read_at: Ms,
    /// The life of the agent that sent it.
    pub sender: u32,
    /// That agent has been told that it failed.
    is_abandoned: bool,
    reply_delay: Ms,
}

pub enum Output {
    Reply(ProbeResult),
    Slurm(Box<SlurmView>, Ms),
    Host(Box<HostView>),
    Started(String),
}

type Outcome = Result<Output, String>;
const DONE: Outcome = Ok(Output::Reply(ProbeResult::Done));

pub fn is_for_slurm(action: &Action) -> bool {
    matches!(action.queue(), Some(ActionQueue::Read | ActionQueue::Reservation | ActionQueue::Write))
}

fn done_if(succeeds: bool, error: &str) -> Outcome {
    if succeeds { DONE } else { Err(error.into()) }
}

impl World {
    pub fn execute(&mut self, action: Action) {
        match &action {
            Action::InspectHost { .. } | Action::LookUp | Action::WriteFiles(_) => {}
            Action::ReadSlurm(_) => self.note(|| "  reads Slurm".into()),
            action => self.note(|| format!("  {action:?}")),
        }
        self.check_start(&action);
        let Some(queue) = action.queue() else { return self.execute_at_once(&action) };
        let agent = self.agent.as_mut().unwrap();
        agent.queues.insert(queue);
        let (read_at, sender) = (agent.read_at, agent.life);
        let mut flight =
            Flight { action, began: self.now, read_at, sender, is_abandoned: false, reply_delay: 0 };
        let slowest = match (&flight.action, queue) {
            (Action::StartSlurmd | Action::RestartSlurmd | Action::StopSlurmd, _) => 800,
            (Action::RunTest(_) | Action::ResetGpus(_), _) => 8000,
            (_, ActionQueue::LookUp | ActionQueue::Files) if self.host.is_slow => 5000,
            (_, ActionQueue::Recheck | ActionQueue::Hardware | ActionQueue::Probe) => 1500,
            _ => LEG,
        };
        let mut delay = self.dice.between(1, slowest);
        let is_inspection = matches!(flight.action, Action::InspectHost { .. });
        let systemd_refuses = self.host.systemd_refuses && queue == ActionQueue::Host && !is_inspection;
        if systemd_refuses || self.refused.take_if(|it| *it == <&str>::from(&flight.action)).is_some() {
            if queue == ActionQueue::Write {
                self.note_trouble(self.now + LEG);
            }
            return self.after(LEG, Due::Ends(flight, Err("it is refused".into())));
        }
        self.begin_work(&flight.action);
        if matches!(flight.action, Action::RestartSlurmd | Action::StopSlurmd) {
            self.host.taken_away |= self.slurmd_answers() && !self.is_troubled();
            self.set_slurmd(Slurmd::Changing);
        }
        let mishap = self.mishaps.remove(&queue);
        let fails_after = match mishap {
            None => None,
            Some(Mishap::Refused) => Some(LEG),
            Some(Mishap::ReplyLost) => Some(TIMEOUT),
            Some(Mishap::ReplyDelayed(by)) => {
                flight.reply_delay = by;
                None
            }
            Some(Mishap::Delayed(by)) => {
                delay += by;
                Some(TIMEOUT).filter(|_| delay >= TIMEOUT)
            }
        };
        if mishap.is_some() && is_for_slurm(&flight.action) {
            self.note_trouble(self.now + fails_after.unwrap_or(0).max(delay));
        }
        if let Some(after) = fails_after {
            self.after(after, Due::Ends(flight.clone(), Err("no answer".into())));
            flight.is_abandoned = true;
        }
        if mishap != Some(Mishap::Refused) {
            self.after(delay, Due::Lands(flight));
        }
    }

    fn execute_at_once(&mut self, action: &Action) {
        let agent = self.agent.as_mut().unwrap();
        match action {
            Action::ForgetPreviousKey => (agent.kept.previous_key, agent.version) = (None, agent.version + 1),
            Action::EnterPool => (agent.kept.pool, agent.version) = (agent.kept.spec.pool, agent.version + 1),
            Action::StopTest => self.stop_test(),
            Action::Answer { .. } => self.unanswered -= 1,
            Action::FinishLeaving => {
                self.host.has_left = true;
                self.stop_agent();
            }
            _ if self.host.shutdown == Some(Shutdown::Host) => {
                self.stop_agent();
                self.after(500, Due::PowerOff(self.host.boot));
            }
            _ => self.power_off(),
        }
        self.save();
    }

    pub fn has_sender(&self, flight: &Flight) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.life == flight.sender)
    }

    pub fn land(&mut self, flight: Flight) {
        let is_awaited = !flight.is_abandoned && self.has_sender(&flight);
        let outcome = match flight.action.queue().unwrap() {
            _ if is_for_slurm(&flight.action) => self.land_in_slurm(&flight),
            ActionQueue::Recheck if self.checks.hang && is_awaited => {
                return self.after(1000, Due::Lands(flight));
            }
            ActionQueue::Test => self.land_work(&flight.action).map(Output::Reply),
            // systemd finishes what it was asked for.
            ActionQueue::Host => self.land_on_host(&flight.action),
            _ if is_awaited => self.land_on_host(&flight.action),
            _ => return,
        };
        if is_awaited {
            let delay = self.dice.between(1, LEG) + flight.reply_delay;
            self.after(delay, Due::Ends(flight, outcome));
        }
    }

    /// Only `scontrol` can set an InstanceId.
    pub fn cannot_be_sent(&self, action: &Action) -> bool {
        let sets_id = matches!(action, Action::UpdateRecord(update) if update.instance_id.is_some());
        sets_id && self.setup.lacks_scontrol
    }

    fn has_booking(&self) -> bool {
        self.setup.seed % 2 == 1
    }

    fn read(&self, query: SlurmQuery) -> SlurmView {
        let slurm = &self.slurm;
        let presence = |is_there| if is_there { Presence::Present } else { Presence::Absent };
        let asked = |asked, is_there| if asked { presence(is_there) } else { Presence::Unknown };
        SlurmView {
            node: slurm.look_up(self.now),
            error: None,
            reservation: asked(query.reservation && !slurm.details_unreadable, slurm.live.ours.is_some()),
            claims: query.claims.then(|| match slurm.claims_unreadable {
                true => Err("the list is too long".into()),
                false => Ok(slurm.claimed.iter().map(|_| "reservation tue".into()).collect()),
            }),
            bookings: (query.claims && self.has_booking() && !slurm.left_booking)
                .then(|| "fri".into())
                .into_iter()
                .collect(),
            slurmctld_started: (query.slurmctld_start && !slurm.details_unreadable)
                .then_some(wall(slurm.started)),
            other_slurmd: asked(query.other_slurmd, self.has_rival),
        }
    }

    fn land_in_slurm(&mut self, flight: &Flight) -> Outcome {
        if self.slurm.is_away || self.routes_are_cut {
            return Err("Slurm cannot be reached".into());
        }
        if let Action::ReadSlurm(query) = flight.action {
            return Ok(Output::Slurm(Box::new(self.read(query)), self.now));
        }
        if self.cannot_be_sent(&flight.action) {
            return Err("scontrol is not installed".into());
        }
        self.check_landing(flight);
        let (now, keeps_reason, is_allocated) = (self.now, self.keeps_reason(), self.slurm.is_allocated());
        self.slurm.left_booking |= flight.action == Action::DeleteRecord && self.has_booking();
        let tables = &mut self.slurm.live;
        match (&flight.action, &mut tables.node) {
            (Action::Unreserve(ReservedBy::Agent), _) => tables.ours = None,
            (Action::Unreserve(ReservedBy::Controller), _) => tables.controllers = None,
            (Action::DeleteRecord, node) => {
                (tables.ours, tables.controllers) = (None, None);
                node.take_if(|_| !is_allocated);
                return done_if(node.is_none(), "the node is busy");
            }
            (_, None) => return Err("no such node".into()),
            (Action::Rebook(_), _) => self.slurm.left_booking = false,
            (Action::Reserve, _) if !self.setup.can_reserve => return Err("access denied".into()),
            (Action::Reserve, _) => tables.ours = tables.ours.or(Some(now)),
            (
                Action::Drain { reason } | Action::KeepForeign { reason } | Action::Fail { reason },
                Some(node),
            ) => {
                node.fail = matches!(flight.action, Action::Fail { .. });
                node.drain = !node.fail;
                node.set_reason(reason, true, now);
                self.slurm.jobs.retain(|_| !node.is_cycling());
            }
            (Action::SetDown { reason }, Some(node)) => {
                node.down = true;
                node.set_reason(reason, true, now);
                self.slurm.jobs.clear();
                self.steps_changed();
            }
            (Action::Undrain, Some(node)) => return done_if(node.undrain(keeps_reason), "invalid state"),
            (Action::Resume, Some(node)) => return done_if(node.resume(keeps_reason), "invalid state"),
            (Action::UpdateRecord(update), Some(node)) => node.update(update),
            (action, _) => panic!("{action:?} is not for Slurm"),
        }
        DONE
    }

    fn land_on_host(&mut self, action: &Action) -> Outcome {
        let (host, is_broken) = (&self.host, self.host.is_broken);
        let reply = |reply| Ok(Output::Reply(reply));
        let is_systemd = self.setup.mode == Mode::Systemd;
        match action {
            Action::InspectHost { hooks } => {
                let state = |hook| match host.systemd_unreadable {
                    true => HookState::Unknown("systemd does not answer".into()),
                    false => host.hooks[hook as usize].clone().unwrap_or(HookState::NotBegun),
                };
                let written = self.setup.has_hooks.then_some(host.hook_edits);
                return Ok(Output::Host(Box::new(HostView {
                    slurmd: if host.systemd_unreadable { Slurmd::Unknown } else { host.slurmd },
                    started_with: host.gate.clone(),
                    objection: host.objects.then(|| "slurmd is too new".into()),
                    hooks: hooks.iter().map(|&hook| HookView { hook, state: state(hook), written }).collect(),
                    reboot_marker: host.reboot_marker,
                    reboot_window: match (host.window_invalid, host.window_shut) {
                        (true, _) => RebootWindow::Unknown("no such time zone".into()),
                        (false, true) => RebootWindow::Shut,
                        (false, false) => RebootWindow::Open,
                    },
                    slurmd_log: if is_systemd { "the journal" } else { "the log" },
                    installed_tests: self.installed_tests(),
                })));
            }
            Action::StartSlurmd | Action::RestartSlurmd if is_broken => {
                (self.host.gate, self.host.taken_away) = (host.gate.clone().or(Some(String::new())), false);
                self.set_slurmd(Slurmd::Failed);
                return Err("slurmd failed".into());
            }
            Action::StartSlurmd | Action::RestartSlurmd => {
                let inputs = host.installed.as_ref().unwrap().fingerprint();
                self.host.gate = Some(inputs.clone());
                if !self.host.slurmd.is_running() {
                    self.start_slurmd();
                }
                return Ok(Output::Started(inputs));
            }
            Action::StopSlurmd => self.set_slurmd(Slurmd::Stopped),
            Action::StartHook(hook) => {
                self.host.hooks[*hook as usize] = Some(HookState::Running);
                let delay = self.dice.between(10, 5000);
                self.after(delay, Due::HookEnds(*hook));
            }
            Action::ResetHook(hook) => self.host.hooks[*hook as usize] = None,
            Action::Reboot => self.after(LEG * 2, Due::Shutdown),
            Action::WriteFiles(files) => self.write_files(files),
            Action::TestKey => {
                let is_taken = host.installed.as_ref().is_some_and(|it| it.key == self.slurm.key);
                return reply(ProbeResult::Key(match is_taken {
                    _ if self.slurm.is_away => KeyVerdict::NoAnswer,
                    _ if self.setup.lacks_scontrol => KeyVerdict::CannotAsk,
                    true => KeyVerdict::Accepted,
                    false => KeyVerdict::Refused,
                }));
            }
            Action::ProbeSlurmd if host.hangs && !self.setup.lacks_scontrol => {
                return reply(ProbeResult::SlurmdHangs);
            }
            Action::TellJobs(_) if self.slurm.is_away => return Err("Slurm cannot be reached".into()),
            Action::TellJobs(_) => {
                return reply(ProbeResult::Jobs((1..).take(self.slurm.jobs.len()).collect()));
            }
            Action::Diagnose => return reply(ProbeResult::Diagnosis("slurmd is not registered".into())),
            Action::Recheck { up_to } => {
                self.check_clearing(*up_to);
                self.checks.latches.retain(|latch| latch.sequence > *up_to);
                self.run_checks();
            }
            Action::RunChecks => self.run_checks(),
            Action::AcceptHardware => {
                self.checks.baseline = self.hardware();
                self.run_checks();
            }
            _ => {}
        }
        DONE
    }

    fn write_files(&mut self, files: &FilesRequest) {
        let Agent { kept, has_inventory, .. } = self.agent();
        if let Some(resources) = files.resources.clone().filter(|_| *has_inventory && !self.host.is_broken) {
            let key = kept.previous_key.filter(|_| files.key == KeyChoice::Previous).unwrap_or(kept.spec.key);
            let features = self.features(kept);
            self.host.installed = Some(Installed { key, restarts: files.restarts, resources, features });
        }
    }

    /// Leaves the answer where the next observation finds it.
    pub fn end(&mut self, Flight { action, began, .. }: Flight, outcome: Outcome) {
        let outcome = match outcome {
            Err(error) if action.queue() == Some(ActionQueue::Read) => {
                let view = SlurmView { error: Some(error), ..SlurmView::default() };
                Ok(Output::Slurm(Box::new(view), self.now))
            }
            outcome => outcome,
        };
        if let Ok(Output::Slurm(view, _)) = &outcome {
            self.note_seen(&view.node);
        }
        if matches!(action, Action::InspectHost { .. } | Action::LookUp) {
            self.read_addresses();
        }
        let (steps, agent, host) = (self.read_steps(), self.agent.as_mut().unwrap(), &self.host);
        let (config, error) = (&mut agent.config, host.is_broken.then(|| "input/output error".to_owned()));
        agent.queues.remove(&action.queue().unwrap());
        match &action {
            Action::ReadSlurm(query) => agent.steps = if query.steps { steps } else { Jobs::Unknown },
            _ if outcome.is_err() => {}
            Action::InspectHost { .. } if self.setup.mode != Mode::External => {
                config.unmet_need = host.lacks_prolog.then(|| "the prolog is missing".into());
                config.unreadable_conf = host.cannot_read_conf.then(|| "slurmd does not know a key".into());
            }
            Action::LookUp => {
                config.wrong_user = host.wrong_user.then(|| "slurm has the wrong uid".into());
                config.destination = Some(error.clone().map_or(Ok(agent.kept.spec.orders.pool), Err));
                config.lookup_error = error;
            }
            Action::WriteFiles(_) => {
                let installed = host.installed.as_ref().filter(|_| agent.has_inventory);
                (config.start_inputs, config.write_error) = (installed.map(Installed::fingerprint), error);
            }
            _ => {}
        }
        let result = outcome.map(|output| {
            match output {
                Output::Reply(reply) => return reply,
                Output::Slurm(view, at) => (agent.slurm, agent.read_at) = (*view, at),
                Output::Host(view) => agent.host = *view,
                Output::Started(inputs) => agent.host.started_with = Some(inputs),
            }
            ProbeResult::Done
        });
        if let Err(error) = &result {
            self.note(|| format!("  {action:?} failed: {error}"));
        }
        let took = Duration::from_millis(self.now - began);
        self.turn(Wake::Finished(Box::new(Finished { action, result, took })));
    }
}
