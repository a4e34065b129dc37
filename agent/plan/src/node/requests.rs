//! What commands on the host ask for. Each is answered once the round that follows has ended.

use std::time::Duration;

use super::identity::Identity;
use super::{Action, ActionQueue, Leave, Pass, Storage};
use crate::Event;
use crate::health::Baseline;

const MAX_HOLDS: usize = 16;
/// A command is answered after this long even if a check is still running, or Slurm is away.
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostCommand {
    Drain { requester: String, reason: String },
    Resume { requester: String },
    Leave(Leave),
    CancelLeave,
    AcceptHardware,
}

/// A command that has not been answered.
#[derive(Clone, Debug)]
pub(super) struct Waiting {
    id: u64,
    pub since: Duration,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    /// With the baseline as it was before.
    Discovery(Option<Baseline>),
    /// The record is yet to be compared with the hardware. With whether the baseline has changed.
    Comparison(bool),
    Applied,
}

impl Pass<'_> {
    pub(super) fn take_request(&mut self, id: u64, request: &HostCommand) {
        match self.apply(request) {
            Ok(stage) => {
                self.session.waiting.push(Waiting { id, since: self.now.uptime, stage });
                self.session.host_is_known = false;
                self.begin_round();
            }
            Err(refusal) => self.start(Action::Answer { id, result: Err(refusal) }),
        }
    }

    fn apply(&mut self, request: &HostCommand) -> Result<Stage, String> {
        match request {
            HostCommand::Drain { requester, reason } => {
                if self.saved.holds.len() >= MAX_HOLDS && !self.saved.holds.contains_key(requester) {
                    return Err(format!(
                        "the host has {MAX_HOLDS} holds already: lift one with `resume --requester`"
                    ));
                }
                self.saved.holds.insert(requester.clone(), reason.clone());
            }
            HostCommand::Resume { requester } => {
                self.saved.holds.remove(requester);
                // A script that lifts its own hold has not looked at the hardware.
                if requester == "admin" {
                    self.recheck(self.seen.checks.sequence);
                }
            }
            HostCommand::Leave(_) if self.is_sidecar() => {
                return Err(
                    "this node is a Slinky pod: scale its NodeSet, or take the sidecar out of it".into()
                );
            }
            HostCommand::Leave(how) => {
                if self.saved.leave != Some(Leave::Force) {
                    self.saved.leave = Some(*how);
                }
                self.events.push(Event::normal("Leaving", "Asked on the host to leave."));
            }
            HostCommand::CancelLeave
                if self.seen.kubernetes.member.as_ref().is_some_and(|member| member.deleted) =>
            {
                return Err(
                    "the member was deleted, and that cannot be taken back: join again once the host has left".into()
                );
            }
            HostCommand::CancelLeave => self.saved.leave = None,
            HostCommand::AcceptHardware => {
                if !self.is_running(ActionQueue::Hardware) {
                    self.start(Action::AcceptHardware);
                }
                return Ok(Stage::Discovery(self.seen.checks.baseline.clone()));
            }
        }
        Ok(Stage::Applied)
    }

    pub(super) fn hardware_was_read(&mut self, outcome: Result<(), &String>) {
        let baseline = &self.seen.checks.baseline;
        for mut waiting in std::mem::take(&mut self.session.waiting) {
            if let Stage::Discovery(before) = &waiting.stage {
                waiting.stage = Stage::Comparison(before != baseline);
                if let Err(error) = outcome {
                    self.start(Action::Answer { id: waiting.id, result: Err(error.clone()) });
                    continue;
                }
            }
            self.session.waiting.push(waiting);
        }
    }

    /// Takes in a fresh reading.
    pub(super) fn compare_accepted_hardware(&mut self) {
        for mut waiting in std::mem::take(&mut self.session.waiting) {
            if let Stage::Comparison(changed) = waiting.stage {
                waiting.stage = Stage::Applied;
                if let result @ Err(_) = self.accept_hardware(changed) {
                    self.start(Action::Answer { id: waiting.id, result });
                    continue;
                }
            }
            self.session.waiting.push(waiting);
        }
    }

    /// Call it with a status that shows what the requests have led to.
    pub(super) fn answer_requests(&mut self, talks_to_slurm: bool) {
        if !self.is_stored() {
            return;
        }
        let result = match &self.seen.storage {
            Storage::Failed(error) => {
                Err(format!("it is in force, but a restart of the agent would lose it: {error}"))
            }
            Storage::Saved | Storage::Saving => Ok(()),
        };
        for waiting in std::mem::take(&mut self.session.waiting) {
            let waits = (talks_to_slurm || self.saved.recheck.is_some())
                && self.since(waiting.since) < ANSWER_PATIENCE;
            if matches!(waiting.stage, Stage::Comparison(_))
                && self.session.identity != Identity::Ours
                && !talks_to_slurm
            {
                let result = Err("the record in Slurm is not known to be this machine's".to_owned());
                self.start(Action::Answer { id: waiting.id, result });
            } else if waiting.stage == Stage::Applied && !waits {
                self.start(Action::Answer { id: waiting.id, result: result.clone() });
            } else {
                self.session.waiting.push(waiting);
            }
        }
    }
}
