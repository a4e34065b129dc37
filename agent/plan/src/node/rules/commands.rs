//! What commands on the host ask for. Each is answered once the round that follows has ended.

use std::time::Duration;

use super::NodeReconciler;
use crate::burn_in::TestRequest;
use crate::node::transient::{CheckRun, CommandStage, PendingCommand};
use crate::node::{Action, ActionQueue, HostCommand, Leave, Storage};
use crate::{Event, RequestTime};

const MAX_HOLDS: usize = 16;
/// A command is answered after this long even if a check is still running, or Slurm is away.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

impl NodeReconciler<'_> {
    pub fn handle_command(&mut self, id: u64, request: &HostCommand) {
        match self.apply(request) {
            Ok(stage) => {
                self.transient.commands.push(PendingCommand { id, since: self.now.uptime, stage });
                self.begin_round_with_inspection();
            }
            Err(refusal) => self.start(Action::Answer { id, result: Err(refusal) }),
        }
    }

    fn apply(&mut self, request: &HostCommand) -> Result<CommandStage, String> {
        match request {
            HostCommand::Drain { requester, reason } => {
                if self.saved.holds.len() >= MAX_HOLDS && !self.saved.holds.contains_key(requester) {
                    return Err(format!(
                        "the host already has {MAX_HOLDS} holds, which is the limit. Lift one with \
                         `slurm-node-agent resume --requester NAME`"
                    ));
                }
                self.saved.holds.insert(requester.clone(), reason.clone());
            }
            HostCommand::Resume { requester } => {
                self.saved.holds.remove(requester);
                // A script that lifts its own hold has not looked at the hardware.
                if requester == "admin" {
                    self.recheck(self.observed.checks.sequence);
                }
            }
            HostCommand::Leave(_) if self.is_sidecar() => {
                let refusal = "this node is a Slinky pod, so it cannot leave. Scale its NodeSet down, or \
                               remove the sidecar from the NodeSet";
                return Err(refusal.into());
            }
            HostCommand::Leave(how) => {
                if self.saved.leave != Some(Leave::Force) {
                    self.saved.leave = Some(*how);
                }
                let text = "A command on the host has asked it to leave the cluster.";
                self.events.push(Event::normal("Leaving", text));
            }
            HostCommand::CancelLeave if self.member().is_some_and(|member| member.deleted) => {
                let refusal = "the host's NodeSetMember was deleted, so leaving cannot be cancelled. Join \
                               again once the host has left";
                return Err(refusal.into());
            }
            HostCommand::CancelLeave => self.saved.leave = None,
            HostCommand::Test { .. } if self.is_sidecar() => {
                return Err("this node is a Slinky pod, and its sidecar has none of the tools".into());
            }
            HostCommand::Test { names } => {
                let latest = self.observed.orders.test_request.as_ref().map_or(0, TestRequest::seconds);
                let at = RequestTime::at(self.now.wall.max(latest.max(self.saved.tests.status.served()) + 1));
                self.saved.tests.asked = Some(TestRequest { at, names: names.clone() });
            }
            HostCommand::Check => self.transient.check_run = Some(CheckRun::Due),
            HostCommand::Repaired => self.take_as_repaired(),
            HostCommand::AcceptHardware => {
                if !self.is_running(ActionQueue::Hardware) {
                    self.start(Action::AcceptHardware);
                }
                return Ok(CommandStage::Discovery(self.observed.checks.baseline.clone()));
            }
        }
        Ok(CommandStage::Applied)
    }

    pub fn hardware_was_read(&mut self, error: Option<&String>) {
        let baseline = &self.observed.checks.baseline;
        for mut command in std::mem::take(&mut self.transient.commands) {
            if let CommandStage::Discovery(before) = &command.stage {
                command.stage = CommandStage::Comparison(before != baseline);
                if let Some(error) = error {
                    self.start(Action::Answer { id: command.id, result: Err(error.clone()) });
                    continue;
                }
            }
            self.transient.commands.push(command);
        }
    }

    /// Takes in a fresh reading.
    pub fn compare_accepted_hardware(&mut self) {
        for mut command in std::mem::take(&mut self.transient.commands) {
            if let CommandStage::Comparison(changed) = command.stage {
                command.stage = CommandStage::Applied;
                if let result @ Err(_) = self.accept_hardware(changed) {
                    self.start(Action::Answer { id: command.id, result });
                    continue;
                }
            }
            self.transient.commands.push(command);
        }
    }

    /// Call it with a status that shows what the requests have led to.
    pub fn answer_commands(&mut self, talks_to_slurm: bool) {
        if !self.is_stored() {
            return;
        }
        let result = match &self.observed.storage {
            Storage::Failed(error) => Err(format!(
                "the change is in force, but it could not be saved, so a restart of the agent would lose \
                 it: {error}"
            )),
            Storage::Saved | Storage::Saving => Ok(()),
        };
        for command in std::mem::take(&mut self.transient.commands) {
            let waits = (talks_to_slurm || self.is_checking()) && self.since(command.since) < ANSWER_TIMEOUT;
            let is_comparing = matches!(command.stage, CommandStage::Comparison(_));
            if is_comparing && !self.name_is_ours() && !talks_to_slurm {
                let refusal =
                    "the node in Slurm may belong to another machine. See `slurm-node-agent status`";
                self.start(Action::Answer { id: command.id, result: Err(refusal.to_owned()) });
            } else if command.stage == CommandStage::Applied && !waits {
                self.start(Action::Answer { id: command.id, result: result.clone() });
            } else {
                self.transient.commands.push(command);
            }
        }
    }
}
