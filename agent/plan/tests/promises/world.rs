//! Simulated time, and what Slurm and the host do by themselves as it passes.

use std::collections::BTreeMap;

use sna_plan::burn_in::TestLedger;
use sna_plan::node::{
    Action, ActionQueue, ConfigProblem, Hook, HookState, KubeContact, Mode, NodeStatus, RolloutPolicy,
    Slurmd, Wake,
};

use crate::checker::Checker;
use crate::checks::Checks;
use crate::coverage::Coverage;
use crate::daemon::{Agent, Disk, Kept};
use crate::dice::Dice;
use crate::execute::{Flight, Mishap, Output};
use crate::host::Host;
use crate::kubernetes::Kubernetes;
use crate::repairs::Repairs;
use crate::slurm::{Job, Node, Slurm, Stage};

pub type Ms = u64;

const SILENT_AFTER: Ms = 10_000;
const SLURMD_TIMEOUT: Ms = 300_000;
const RESUME_TIMEOUT: Ms = 300_000;
const JOBS_PER_NODE: usize = 2;

pub fn wall(now: Ms) -> u64 {
    1_800_000_000 + now / 1000
}

/// What does not change during a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// For how long each thing takes.
    pub seed: u64,
    pub mode: Mode,
    pub return_to_service: u8,
    pub can_reserve: bool,
    pub runs_epilog: bool,
    pub boots_nodes: bool,
    /// As 24.11 without slurmdbd does. Every version keeps it on a busy node.
    pub keeps_reason_after_resume: bool,
    pub resume_after_outage: bool,
    pub repair_reboots: u32,
    pub has_hooks: bool,
    pub has_idle_scripts: bool,
    pub pins_address: bool,
    pub assigns_topology: bool,
    pub id_from_firmware: bool,
    /// Where the firmware has none either.
    pub lacks_machine_id: bool,
    pub lacks_scontrol: bool,
    pub lacks_rest_api: bool,
    pub gpus: u32,
    pub weight: Option<u32>,
    pub min_ready_seconds: u32,
    pub has_tests: bool,
    pub resets_gpus: bool,
    pub has_bmc: bool,
    pub is_large_fleet: bool,
    pub quarantine_faults: Option<u32>,
}

impl Setup {
    pub fn rollout(&self) -> RolloutPolicy {
        let Self { repair_reboots, min_ready_seconds, .. } = *self;
        RolloutPolicy { paused: false, repair_reboots, min_ready_seconds }
    }
}

pub enum Due {
    Second,
    Lands(Flight),
    Registration,
    RegistrationOnRequest,
    SlurmdStarts,
    HookEnds(Hook),
    Shutdown,
    /// Of this boot.
    PowerOff(u32),
    Boot,

    Ends(Flight, Result<Output, String>),
    Saved(Box<Kept>),
    Connected,
    FirstChecks,
    Wake(Wake),
}

impl Due {
    /// It ends with the agent's process.
    pub fn is_the_agents(&self) -> bool {
        matches!(self, Self::Ends(..) | Self::Saved(_) | Self::Connected | Self::FirstChecks | Self::Wake(_))
    }
}

#[derive(Default)]
pub struct World {
    pub setup: Setup,
    pub dice: Dice,
    pub now: Ms,
    pub queue: BTreeMap<(Ms, u64), Due>,
    queued: u64,

    pub slurm: Slurm,
    /// Slurm runs, but the agent cannot reach it.
    pub routes_are_cut: bool,
    pub mishaps: BTreeMap<ActionQueue, Mishap>,
    /// The next action of this name fails at once.
    pub refused: Option<&'static str>,
    /// Another machine serves under the node's name, and the jobs are its.
    pub has_rival: bool,
    pub host: Host,
    pub checks: Checks,
    pub repairs: Repairs,
    pub kubernetes: Kubernetes,
    pub agent: Option<Agent>,
    pub lives: u32,
    pub disk: Disk,
    pub on_disk: Kept,
    pub config_problem: Option<ConfigProblem>,

    pub checker: Checker,
    pub coverage: Option<Coverage>,
    pub actions: Vec<Action>,
    pub statuses: Vec<NodeStatus>,
    pub announced: Vec<&'static str>,
    pub unanswered: u32,
    pub jobs_started: u32,
    /// Kept only on request, since it costs more than the run.
    pub history: Option<Vec<String>>,
    described: String,
}

impl World {
    /// A host that has just been enrolled.
    pub fn new(setup: Setup, keeps_history: bool) -> Self {
        let history = keeps_history.then(Vec::new);
        let mut world = Self { setup, dice: Dice(setup.seed), history, ..Self::default() };
        (world.host.address, world.host.slurmd, world.kubernetes.contact) =
            (1, Slurmd::Stopped, KubeContact::Current);
        world.checks.baseline = world.hardware();
        let orders = &mut world.kubernetes.spec.orders;
        orders.rollout = Some(setup.rollout());
        orders.resume_after_outage = setup.resume_after_outage;
        world.set_up_repairs();
        world.on_disk.plan.tests = TestLedger::inherited(None);
        world.on_disk.spec = world.kubernetes.spec.clone();
        world.on_disk.plan.claim_name(world.machine_id());
        world.after(1000, Due::Second);
        world.boot();
        world
    }

    pub fn record(&self) -> Option<&Node> {
        self.slurm.live.node.as_ref()
    }

    pub fn is_sidecar(&self) -> bool {
        self.setup.mode == Mode::External
    }

    pub fn keeps_reason(&self) -> bool {
        self.setup.keeps_reason_after_resume || self.slurm.is_allocated()
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        let seconds = self.now as f64 / 1000.0;
        if let Some(history) = &mut self.history {
            history.push(format!("{seconds:9.3} {}", line()));
        }
    }

    /// The history, with each run of reads cut to its first and last.
    pub fn tell(&self) -> String {
        let lines = self.history.as_deref().unwrap_or_default();
        let is_read = |index: usize| lines.get(index).is_some_and(|line| line.ends_with("reads Slurm"));
        let is_told = |index: &usize| !(*index > 0 && (index - 1..=index + 1).all(is_read));
        (0..lines.len()).filter(is_told).map(|index| lines[index].as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn after(&mut self, delay: Ms, due: Due) {
        self.queued += 1;
        self.queue.insert((self.now + delay, self.queued), due);
    }

    pub fn wake_soon(&mut self, wake: Wake) {
        if self.agent.is_some() {
            self.after(1, Due::Wake(wake));
        }
    }

    pub fn steps_changed(&mut self) {
        if self.agent.as_ref().is_some_and(|agent| agent.watches_steps) {
            self.wake_soon(Wake::Steps);
        }
    }

    pub fn run_checks(&mut self) {
        if self.agent.as_ref().is_some_and(|agent| agent.has_inventory) {
            self.checks.run(&self.hardware());
        }
        self.turn(Wake::Input);
    }

    pub fn wait(&mut self, time: Ms) {
        let end = self.now + time;
        while self.checker.broken.is_none() {
            let next = self.queue.first_key_value().unwrap().0.0;
            let timer = self.agent.as_ref().map_or(Ms::MAX, |agent| agent.timer);
            self.now = next.min(timer).min(end);
            if next == self.now {
                let (_, due) = self.queue.pop_first().unwrap();
                self.take(due);
            } else if timer == self.now {
                self.turn(Wake::Timer);
            } else {
                return;
            }
            self.react();
        }
    }

    /// Slurm schedules at once, which is the worst that it can do.
    pub fn react(&mut self) {
        self.check_moment();
        self.schedule();
        if self.history.is_some() {
            let line = format!("      slurm: {}; slurmd {:?}", self.slurm.describe(), self.host.slurmd);
            if std::mem::replace(&mut self.described, line.clone()) != line {
                self.note(|| line);
            }
        }
    }

    fn take(&mut self, due: Due) {
        match due {
            Due::Second => self.pass_second(),
            Due::Lands(flight) => self.land(flight),
            Due::Registration => self.register(),
            Due::RegistrationOnRequest => self.register_on_request(),
            Due::HookEnds(hook) => {
                let end =
                    if self.host.is_broken { HookState::Failed("exit 1".into()) } else { HookState::Done };
                self.host.hooks[hook as usize].iter_mut().for_each(|state| *state = end.clone());
            }
            Due::Shutdown if self.host.is_on => self.shut_down(false),
            Due::PowerOff(boot) if boot == self.host.boot && self.host.is_on => self.power_off(),
            Due::Boot if !self.host.stays_off => self.boot(),
            Due::SlurmdStarts if self.host.slurmd == Slurmd::Changing => self.start_slurmd(),
            Due::Shutdown | Due::PowerOff(_) | Due::Boot | Due::SlurmdStarts => {}
            Due::Ends(flight, outcome) => self.end(flight, outcome),
            Due::Saved(kept) => self.finish_saving(*kept),
            Due::Connected => {
                self.agent.as_mut().unwrap().has_connected = true;
                self.hear_kubernetes();
            }
            Due::FirstChecks => {
                let agent = self.agent.as_mut().unwrap();
                (agent.has_inventory, agent.version) = (true, agent.version + 1);
                self.run_checks();
            }
            Due::Wake(Wake::Steps) => {
                self.agent.as_mut().unwrap().steps = self.read_steps();
                self.turn(Wake::Steps);
            }
            Due::Wake(wake) => self.turn(wake),
        }
    }

    fn pass_second(&mut self) {
        self.after(1000, Due::Second);
        let has_no_record = self.slurm.live.node.is_none() && self.host.has_registered;
        if self.is_sidecar() && self.host.is_on && (!self.host.slurmd.is_running() || has_no_record) {
            self.start_slurmd();
        }
        if self.slurm.is_allocated() {
            self.slurm.last_busy = self.now;
        }
        self.register();
        self.ping();
        if self.now.is_multiple_of(5000) && !self.slurm.is_away && self.slurm.saved != self.slurm.live {
            self.slurm.saved = self.slurm.live.clone();
        }
        if self.now.is_multiple_of(2000) {
            self.retry_saving();
            self.control();
        }
    }

    fn ping(&mut self) {
        let (answers, slurm) = (self.has_rival || self.slurmd_answers(), &mut self.slurm);
        let is_pinged = |node: &&mut Node| !slurm.is_away && !node.powered_down;
        let Some(node) = slurm.live.node.as_mut().filter(is_pinged) else { return slurm.heard_at = self.now };
        if node.powering_up || node.reboot_issued {
            if self.now >= slurm.heard_at + RESUME_TIMEOUT {
                node.give_up_boot(self.now);
                slurm.jobs.clear();
            }
            return;
        }
        if answers {
            let was_down = node.down;
            node.respond(self.setup.return_to_service);
            slurm.live.theirs.drain.take_if(|theirs| was_down && !node.closed() && !theirs.lost);
            slurm.heard_at = self.now;
        }
        let is_asked = answers && node.awaits_registration;
        node.not_responding |= self.now >= slurm.heard_at + SILENT_AFTER;
        if self.now >= slurm.heard_at + SLURMD_TIMEOUT && !node.down {
            node.time_out(self.now);
            slurm.jobs.clear();
            self.steps_changed();
        }
        if is_asked {
            self.after(20, Due::RegistrationOnRequest);
        }
    }

    fn schedule(&mut self) {
        let (now, is_open, slurm) = (self.now, self.slurm.is_open(), &mut self.slurm);
        let Some(node) = slurm.live.node.as_mut().filter(|_| !slurm.is_away) else { return };
        if node.reboot_requested && slurm.jobs.is_empty() && !node.is_cycling() {
            node.issue_reboot(now);
            return self.after(50, Due::Shutdown);
        }
        if node.power_down_requested && slurm.jobs.is_empty() && !node.is_cycling() && !node.reboot_issued {
            (node.power_down_requested, node.powered_down) = (false, true);
            return self.shut_down(true);
        }
        if !is_open || node.reboot_requested || slurm.jobs.len() >= JOBS_PER_NODE {
            return;
        }
        let reboots = slurm.queued_with_reboot && slurm.jobs.is_empty();
        if !reboots && slurm.queued == 0 {
            return;
        }
        slurm.queued -= u32::from(!reboots);
        slurm.queued_with_reboot &= !reboots;
        if !node.reason.is_empty() {
            (node.reason, node.reason_at) = (String::new(), 0);
        }
        let stage = if reboots || node.powered_down {
            (node.powered_down, node.powering_up, self.host.stays_off) = (false, true, false);
            self.after(50, if self.host.is_on { Due::Shutdown } else { Due::Boot });
            Stage::Booting
        } else if self.has_rival || self.slurmd_answers() {
            Stage::Running
        } else {
            // The launch fails, and the job is requeued.
            return self.slurm.live.node.as_mut().unwrap().not_responding = true;
        };
        self.slurm.jobs.push(Job { stage, since: now });
        self.jobs_started += 1;
        self.steps_changed();
    }
}
