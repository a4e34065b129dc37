//! How a run must end once the trouble stops: at rest, in the right state, and quiet.

use sna_plan::is_own_reason;
use sna_plan::node::{Action, ActionQueue, HostCommand, KubeContact, Leave, Phase};

use crate::daemon::Disk;
use crate::events::Event::*;
use crate::host::TOO_MUCH_MIB;
use crate::repairs::Fitness;
use crate::world::{Ms, World};

/// Longer than the slowest retry, which is a failed hook's, and the work that follows it.
const SETTLING: Ms = 1_100_000;
const QUIET: Ms = 600_000;

impl World {
    /// Holds and faults stay.
    fn calm_down(&mut self) {
        self.mishaps.clear();
        self.refused = None;
        self.slurm.live.node.iter_mut().for_each(|node| node.power_down_requested = false);
        (self.slurm.queued, self.slurm.queued_with_reboot) = (0, false);
        let host = &self.host;
        if host.lacks_memory || host.lacks_cores || host.lacks_gpu || host.behind_nat {
            self.play(&[PowerCut, LacksMemory(false), LacksCores(false), LacksGpu(false), Nat(false)]);
        }
        if self.kubernetes.spec.reserved_mib == TOO_MUCH_MIB {
            self.play(&[ReservedMemory(0)]);
        }
        // It takes scontrol to tell that slurmd hangs.
        if self.host.hangs && self.setup.lacks_scontrol {
            self.play(&[SlurmdCrashes]);
        }
        self.play(&[GresUnknown(false), ClaimsUnreadable(false), DetailsUnreadable(false)]);
        self.play(&[Uninstalled(false), SystemdUnreadable(false), AddressesUnreadable(false)]);
        self.play(&[WindowInvalid(false), BadConfig(None), WrongVersion(false), InMaintenance(false)]);
        self.play(&[SlurmAway(false), RoutesCut(false), Claim(false), SlurmTakesKey, Nat(false)]);
        self.play(&[Storage(Disk::Quick), HostBroken(false), HostSlow(false), StepsUnreadable(false)]);
        self.play(&[LacksProlog(false), UnknownKey(false)]);
        self.play(&[WrongUser(false), Objection(false), WindowShut(false), ChecksHang(false), ClockSkew(0)]);
        self.play(&[Kubernetes(KubeContact::Current), ControllerDown(false)]);
        self.play(&[BudgetSpent(false), Paused(false)]);
        self.play(&[Tests(Fitness::Passes), IdleTests(false), OffInStandby(false), BmcBroken(false)]);
        for _ in 0..3 {
            self.play(&[PowerOn, JobsEnd]);
            self.start_agent();
            self.play(&[Wait(40_000), JobsEnd]);
        }
        // Slurm waits for a boot that has failed, or that it has forgotten.
        if self.record().is_some_and(|node| node.is_cycling() || node.reboot_issued) {
            self.play(&[Reboots, Wait(60_000), JobsEnd]);
        }
        // As the fault's message asks for a record that was made without its GPUs.
        if self.setup.gpus > 0 && self.record().is_some_and(|node| node.attributes.gpus == 0) {
            self.play(&[Local(HostCommand::AcceptHardware)]);
        }
        self.play(&[Wait(SETTLING / 2), JobsEnd, Wait(SETTLING / 2)]);
    }

    pub fn come_to_rest(&mut self) {
        self.note(|| "the trouble stops".into());
        self.calm_down();
        self.require(self.unanswered == 0, "rest: a command is never answered");
        if self.has_rival || self.host.has_left {
            self.require(!self.host.slurmd.is_running(), "rest: slurmd runs on a host that is out");
            return self.check_quiet(50);
        }
        let may_stay = self.leave().is_none_or(|how| self.is_sidecar() && how != Leave::Force);
        self.require(may_stay, "rest: the host never leaves");
        self.check_theirs();
        if self.knows_hold() {
            self.check_closed();
            self.check_quiet(30);
            self.lift_holds();
        }
        if self.waits_for_a_person() {
            self.play(&[AdminResumes, Wait(400_000)]);
        }
        self.check_open();
        self.check_quiet(3);
        let from = self.actions.len();
        self.play(&[AgentRestarts, Wait(10_000)]);
        let acts = |it: &Action| changes_something(it) && !self.cannot_be_sent(it);
        self.require(!self.actions[from..].iter().any(acts), "8: a restart of the agent acts");
    }

    fn check_theirs(&mut self) {
        let tables = self.slurm.live.clone();
        let Some(node) = tables.node else { return };
        if let Some(theirs) = tables.theirs.drain {
            let has_reason = theirs.reason.is_none_or(|reason| node.reason.starts_with(&reason));
            self.require(node.closed() && has_reason, "2: another party's drain is not restored");
        }
        if let Some((note, _)) = tables.theirs.notes {
            let set = node.attributes;
            let kept = (set.comment, set.extra, set.weight)
                == (format!("comment {note}"), format!("extra {note}"), note);
            self.require(kept, "2: comment, extra or weight is lost");
        }
    }

    fn check_closed(&mut self) {
        let Some(node) = self.record() else { return };
        let shows_why = node.drain || node.down || node.is_cycling() || node.reboot_issued;
        let is_reserved = self.slurm.live.ours.is_some();
        self.require(is_reserved || !self.setup.can_reserve, "rest: a held node has no reservation");
        self.require(shows_why, "rest: a held node has no DRAIN");
    }

    fn lift_holds(&mut self) {
        let resume = |requester: &str| Local(HostCommand::Resume { requester: requester.into() });
        self.play(&[SpecHold(0, false), SpecHold(1, false), Standby(false)]);
        self.play(&[MountLost(false), ExpectsMore(false)]);
        self.play(&[Local(HostCommand::Repaired)]);
        self.play(&[resume("admin"), resume("script"), Wait(200_000), JobsEnd, Wait(200_000)]);
    }

    /// Under a reason that is not ours, or DOWN where the agent may not resume.
    fn waits_for_a_person(&self) -> bool {
        let may_resume =
            self.setup.resume_after_outage && !self.is_sidecar() && !self.announced.contains(&"NotResumed");
        self.record().is_some_and(|node| {
            let is_outage = ["Not responding", "Node unexpectedly rebooted"].contains(&node.reason.as_str());
            let is_ours = is_own_reason(&node.reason) || is_outage && !node.drain;
            node.closed() && !is_ours || node.down && (!may_resume || self.checker.admin_has_set_down)
        })
    }

    fn check_open(&mut self) {
        self.require(!self.slurm.is_reserved(), "rest: a healthy node keeps a reservation");
        self.require(self.takes_jobs(), "rest: a healthy node stays closed");
        let is_done = self.statuses.last().is_some_and(|it| it.phase == Phase::Ready && !it.work.pending);
        self.require(is_done, "rest: a healthy node is not Ready, or has work left");
    }

    fn check_quiet(&mut self, most_reads: usize) {
        let from = self.actions.len();
        self.wait(QUIET);
        let actions = self.actions[from..].to_vec();
        let in_queue = |queue| actions.iter().filter(|action| action.queue() == Some(queue)).count();
        // Where reservations are refused, a held node asks again once a minute, and reads after that.
        let reserves = if self.setup.can_reserve { 0 } else { in_queue(ActionQueue::Reservation).min(11) };
        // A host without scontrol looks for it again every five minutes.
        let retries = reserves + actions.iter().filter(|it| self.cannot_be_sent(it)).count().min(2);
        self.require(actions.iter().filter(|it| changes_something(it)).count() <= retries, "8: acts at rest");
        self.require(in_queue(ActionQueue::Read) <= most_reads + retries, "8: reads too often at rest");
    }
}

fn changes_something(action: &Action) -> bool {
    use Action::*;
    !matches!(action, ReadSlurm(_) | InspectHost { .. } | LookUp | WriteFiles(_) | Diagnose | ProbeSlurmd)
}
