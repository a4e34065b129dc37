//! slurmctld, for one dynamic node. It shares no logic with the crate under test.

use sna_plan::node::{AttributeUpdate, Attributes, NodeLookup, ReservedBy, SlurmNode};

use crate::world::{Ms, wall};

const COMPLAINT: &str = "Low RealMemory (reported:900 < 100.00% of configured:1000)";
const SILENT: &str = "Not responding";
/// The record shows a new reservation this late.
const FLAGS_LAG: Ms = 3000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub down: bool,
    pub drain: bool,
    pub fail: bool,
    pub not_responding: bool,
    pub awaits_registration: bool,
    pub invalid: bool,
    pub reboot_requested: bool,
    pub reboot_issued: bool,
    /// `nextstate=resume`.
    pub resume_after_reboot: bool,
    pub power_down_requested: bool,
    pub powered_down: bool,
    pub powering_up: bool,
    pub reason: String,
    pub by_slurm_user: bool,
    pub reason_at: u64,
    pub slurmd_started: Option<u64>,
    pub boot: u32,
    pub attributes: Attributes,
}

/// What others have set and not taken back. Slurm keeps no such list, so only the checker reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Theirs {
    pub drain: Option<TheirDrain>,
    /// Comment, extra and weight, and when they were set.
    pub notes: Option<(u32, Ms)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TheirDrain {
    /// `None` for one of Slurm's own, which keeps whatever reason it finds.
    pub reason: Option<String>,
    pub at: Ms,
    /// The agent has read it, in Slurm or in the mirror.
    pub seen: bool,
    /// Slurm no longer shows it, so only the agent can know of it.
    pub lost: bool,
}

/// What a crash takes back to its last save.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tables {
    pub node: Option<Node>,
    /// When each was made.
    pub ours: Option<Ms>,
    pub controllers: Option<Ms>,
    pub theirs: Theirs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Slurm boots the node for it.
    Booting,
    Running,
    Suspended,
    /// Its host went off, and Slurm has not noticed.
    Gone,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub stage: Stage,
    pub since: Ms,
}

#[derive(Default)]
pub struct Slurm {
    pub live: Tables,
    pub saved: Tables,
    pub is_away: bool,
    pub started: Ms,
    pub key: u32,
    pub jobs: Vec<Job>,
    pub queued: u32,
    /// `sbatch --reboot`.
    pub queued_with_reboot: bool,
    /// Since when another's reservation names the node.
    pub claimed: Option<Ms>,
    /// The node has left a reservation that lies ahead.
    pub left_booking: bool,
    pub heard_at: Ms,
    pub last_busy: Ms,
    /// slurm.conf has no `GresTypes`, so a new record gets no GPUs.
    pub lacks_gres: bool,
    /// The lists of jobs and reservations cannot be read.
    pub claims_unreadable: bool,
    /// One reservation and slurmctld's start time cannot be read.
    pub details_unreadable: bool,
}

fn those_set(flags: &[(bool, &'static str)]) -> Vec<&'static str> {
    flags.iter().filter_map(|(set, name)| set.then_some(*name)).collect()
}

impl Node {
    fn flags(&self) -> Vec<&'static str> {
        those_set(&[
            (self.down, "DOWN"),
            (self.drain, "DRAIN"),
            (self.fail, "FAIL"),
            (self.not_responding, "NOT_RESPONDING"),
            (self.invalid, "INVALID_REG"),
            (self.reboot_requested, "REBOOT_REQUESTED"),
            (self.reboot_issued, "REBOOT_ISSUED"),
            (self.power_down_requested, "POWER_DOWN"),
            (self.powered_down, "POWERED_DOWN"),
            (self.powering_up, "POWERING_UP"),
        ])
    }

    pub fn closed(&self) -> bool {
        self.down || self.drain || self.fail
    }

    pub fn is_cycling(&self) -> bool {
        self.powered_down || self.powering_up
    }

    pub fn set_reason(&mut self, reason: &str, by_slurm_user: bool, now: Ms) {
        (self.reason, self.by_slurm_user, self.reason_at) = (reason.to_owned(), by_slurm_user, wall(now));
    }

    /// Returns whether Slurm accepts it.
    pub fn undrain(&mut self, keeps_reason: bool) -> bool {
        if !self.invalid {
            (self.drain, self.not_responding, self.awaits_registration) = (false, true, true);
            self.drop_reason_if_open(keeps_reason);
        }
        !self.invalid
    }

    /// Returns whether Slurm accepts it.
    pub fn resume(&mut self, keeps_reason: bool) -> bool {
        if self.invalid || !(self.closed() || self.reboot_requested) {
            return false;
        }
        (self.down, self.fail) = (false, false);
        (self.reboot_requested, self.reboot_issued, self.resume_after_reboot) = (false, false, false);
        self.undrain(keeps_reason)
    }

    pub fn drain_for_epilog(&mut self, now: Ms) {
        if !std::mem::replace(&mut self.drain, true) && (self.reason.is_empty() || self.reason == SILENT) {
            self.set_reason("Epilog error", true, now);
        }
    }

    pub fn issue_reboot(&mut self, now: Ms) {
        (self.reboot_requested, self.reboot_issued, self.down, self.not_responding) =
            (false, true, true, true);
        if self.reason.is_empty() {
            self.set_reason("reboot requested", true, now);
        }
        self.reason.push_str(" : reboot issued");
    }

    /// SlurmdTimeout passes without an answer.
    pub fn time_out(&mut self, now: Ms) {
        if std::mem::replace(&mut self.down, true) {
            return;
        }
        if self.reason.is_empty() || !(self.drain || self.fail) {
            self.set_reason(SILENT, true, now);
        } else if !self.reason.ends_with(SILENT) {
            self.reason.push_str(" : Not responding");
        }
    }

    /// ResumeTimeout passes without a registration.
    pub fn give_up_boot(&mut self, now: Ms) {
        if self.reboot_issued {
            self.reason.push_str(" : reboot timed out");
            self.by_slurm_user = true;
        } else if !self.closed() {
            self.set_reason("ResumeTimeout reached", true, now);
        }
        (self.reboot_issued, self.powering_up, self.resume_after_reboot) = (false, false, false);
        (self.down, self.not_responding) = (true, true);
    }

    /// A ping is answered.
    pub fn respond(&mut self, return_to_service: u8) {
        let returns = return_to_service == 2 || return_to_service == 1 && self.reason == SILENT;
        if std::mem::take(&mut self.not_responding) && self.down && returns && !self.invalid {
            self.down = false;
            self.drop_reason_if_open(false);
        }
    }

    /// `expected` is whether the node was drained or reserved for maintenance.
    pub fn register(&mut self, valid: bool, boot: u32, expected: bool, return_to_service: u8, now: Ms) {
        let rebooted = std::mem::replace(&mut self.boot, boot) != boot;
        if self.reboot_issued && !rebooted {
            return;
        }
        let expected = expected || self.is_cycling() || return_to_service == 2;
        let ordered = std::mem::take(&mut self.reboot_issued);
        (self.not_responding, self.invalid, self.powered_down, self.powering_up) =
            (false, !valid, false, false);
        let returns = return_to_service == 2 || return_to_service == 1 && self.reason == SILENT && !rebooted;
        if !valid {
            self.drain |= !self.down;
            self.set_reason(COMPLAINT, true, now);
        } else if self.down && (ordered || returns) {
            self.drain &= !(ordered && std::mem::take(&mut self.resume_after_reboot));
            self.down = false;
            self.drop_reason_if_open(false);
        } else if rebooted && !expected {
            if !self.closed() || self.reason == SILENT {
                self.set_reason("Node unexpectedly rebooted", true, now);
            }
            self.down = true;
        }
    }

    pub fn update(&mut self, update: &AttributeUpdate) {
        let (update, set) = (update.clone(), &mut self.attributes);
        set.features = update.features.unwrap_or(set.features.clone());
        set.weight = update.weight.unwrap_or(set.weight);
        set.topology = update.topology.or(set.topology.take());
        set.address = update.address.unwrap_or(set.address.clone());
        set.comment = update.comment.unwrap_or(set.comment.clone());
        set.extra = update.extra.unwrap_or(set.extra.clone());
        set.instance_id = update.instance_id.unwrap_or(set.instance_id.clone());
    }

    fn drop_reason_if_open(&mut self, keeps_reason: bool) {
        if !self.closed() && !keeps_reason {
            (self.reason, self.by_slurm_user, self.reason_at) = (String::new(), false, 0);
        }
    }
}

impl Slurm {
    pub fn is_reserved(&self) -> bool {
        self.live.ours.or(self.live.controllers).is_some()
    }

    /// A suspended job holds no CPU, so its node shows as idle.
    pub fn is_allocated(&self) -> bool {
        self.jobs.iter().any(|job| job.stage != Stage::Suspended)
    }

    /// A queued job would be given the node now.
    pub fn is_open(&self) -> bool {
        let fit =
            |node: &Node| !node.closed() && !node.powering_up && (node.powered_down || !node.not_responding);
        !self.is_away && !self.is_reserved() && self.live.node.as_ref().is_some_and(fit)
    }

    pub fn look_up(&self, now: Ms) -> NodeLookup {
        let Some(node) = &self.live.node else { return NodeLookup::Missing };
        let shows = |made: Option<Ms>| made.is_some_and(|at| now >= at + FLAGS_LAG);
        let holders = [(self.live.ours, ReservedBy::Agent), (self.live.controllers, ReservedBy::Controller)];
        let reserved_by = holders.into_iter().find(|(made, _)| shows(*made)).map(|(_, holder)| holder);
        let mut states = node.flags();
        states.extend(self.is_allocated().then_some("MIXED").or((!node.down).then_some("IDLE")));
        states.extend(reserved_by.map(|_| "MAINTENANCE"));
        NodeLookup::Found(Box::new(SlurmNode {
            reserved_by,
            reason_at: node.reason_at,
            read_at: wall(now),
            last_busy: wall(self.last_busy),
            slurmd_started: node.slurmd_started,
            awaits_registration: node.awaits_registration,
            attributes: node.attributes.clone(),
            ..SlurmNode::new(&states, &node.reason, node.by_slurm_user)
        }))
    }

    /// One line for the history.
    pub fn describe(&self) -> String {
        let stages: Vec<_> = self.jobs.iter().map(|job| job.stage).collect();
        let node = self.live.node.clone().unwrap_or_default();
        let others = [
            (self.is_away, "away"),
            (self.live.node.is_none(), "no-record"),
            (self.live.ours.is_some(), "reserved"),
            (self.live.controllers.is_some(), "reserved-by-controller"),
        ];
        let flags = [node.flags(), those_set(&others)].concat();
        format!("[{}] {:?}, jobs {stages:?}", flags.join(" "), node.reason)
    }
}
