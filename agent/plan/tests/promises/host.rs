//! The machine: its power, its slurmd and its hooks.

use std::net::IpAddr;

use sna_plan::BIRTH_REASON;
use sna_plan::health::Baseline;
use sna_plan::node::{Attributes, HookState, Mode, Resources, Shutdown, Slurmd, Wake};

use crate::slurm::{Node, Stage};
use crate::world::{Due, Ms, World, wall};

pub const MEMORY_MIB: u64 = 8192;
/// No record can be made with so much reserved.
pub const TOO_MUCH_MIB: u64 = 2 * MEMORY_MIB;
/// What slurmctld sees as the source of a host behind NAT.
const GATEWAY: u8 = 254;
const BOOT_TIME: Ms = 20_000;
/// systemd waits this long for the agent.
const STOP_TIMEOUT: Ms = 10_000;

/// slurmd's options and key.
#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub key: u32,
    pub restarts: u32,
    pub resources: Resources,
    pub features: Vec<String>,
}

impl Installed {
    pub fn fingerprint(&self) -> String {
        format!("key {} + {}", self.key, self.restarts)
    }
}

#[derive(Default)]
pub struct Host {
    pub is_on: bool,
    pub boot: u32,
    pub machine: u32,
    pub address: u8,
    pub behind_nat: bool,
    pub lacks_memory: bool,
    pub lacks_cores: bool,
    pub lacks_gpu: bool,
    pub wrong_user: bool,
    pub lacks_prolog: bool,
    pub cannot_read_conf: bool,
    pub shutdown: Option<Shutdown>,
    pub stays_off: bool,
    pub has_left: bool,

    pub installed: Option<Installed>,
    pub slurmd: Slurmd,
    pub slurmd_options: Option<Installed>,
    /// The fingerprint that the agent last started slurmd with in this boot.
    pub gate: Option<String>,
    pub has_registered: bool,
    pub hangs: bool,
    /// For the checker: the agent has stopped a slurmd that was serving, and none has registered since.
    pub taken_away: bool,

    pub hooks: [Option<HookState>; 3],
    /// Hooks, lookups, files and slurmd's start all fail.
    pub is_broken: bool,
    /// Lookups and files take seconds.
    pub is_slow: bool,
    pub steps_unreadable: bool,
    /// The states of slurmd and of the hooks cannot be read.
    pub systemd_unreadable: bool,
    /// It starts and stops nothing.
    pub systemd_refuses: bool,
    pub addresses_unreadable: bool,
    pub hook_edits: i128,
    pub window_invalid: bool,
    pub wrong_version: bool,
    pub objects: bool,
    pub window_shut: bool,
    pub reboot_marker: Option<i64>,
    pub clock_skew: i64,
}

pub fn address(last: u8) -> IpAddr {
    IpAddr::from([10, 0, 0, last])
}

impl World {
    pub fn machine_id(&self) -> String {
        let lacks_id = self.setup.lacks_machine_id && !self.setup.id_from_firmware;
        if lacks_id { String::new() } else { format!("machine{}", self.host.machine) }
    }

    pub fn hardware(&self) -> Baseline {
        let host = &self.host;
        Baseline {
            cores: if host.lacks_cores { 2 } else { 4 },
            memory_mib: if host.lacks_memory { MEMORY_MIB / 2 } else { MEMORY_MIB },
            gpus: vec![Default::default(); self.setup.gpus.saturating_sub(host.lacks_gpu.into()) as usize],
            ..Baseline::default()
        }
    }

    pub fn has_steps(&self) -> bool {
        !self.has_rival
            && self.slurm.jobs.iter().any(|job| matches!(job.stage, Stage::Running | Stage::Suspended))
    }

    fn slurmd_has_key(&self) -> bool {
        self.is_sidecar() || self.host.slurmd_options.as_ref().is_some_and(|it| it.key == self.slurm.key)
    }

    /// slurmctld reaches the slurmd of this host.
    pub fn slurmd_answers(&self) -> bool {
        let (host, own) = (&self.host, address(self.host.address));
        let is_addressed = self.record().is_some_and(|node| node.attributes.address.parse() == Ok(own));
        let has_key = self.slurmd_has_key();
        host.slurmd.is_running() && host.has_registered && !host.hangs && has_key && is_addressed
    }

    pub fn set_slurmd(&mut self, state: Slurmd) {
        (self.host.slurmd, self.host.has_registered, self.host.hangs) = (state, false, false);
        self.wake_soon(Wake::Host);
    }

    pub fn start_slurmd(&mut self) {
        self.host.slurmd_options = self.host.installed.clone();
        self.set_slurmd(Slurmd::Running { since: wall(self.now) });
        let delay = self.dice.between(20, 400);
        self.after(delay, Due::Registration);
    }

    /// A slurmd tries until it gets through, and creates a record only then.
    pub fn register(&mut self) {
        let Slurmd::Running { since } = self.host.slurmd else { return };
        if self.host.has_registered || self.host.hangs || self.slurm.is_away || !self.slurmd_has_key() {
            return;
        }
        self.check_registration();
        let (now, is_sidecar, has, host) = (self.now, self.is_sidecar(), self.hardware(), &mut self.host);
        (host.has_registered, host.taken_away, self.slurm.heard_at) = (true, false, now);
        let (is_reserved, is_allocated) = (self.slurm.is_reserved(), self.slurm.is_allocated());
        let node = self.slurm.live.node.get_or_insert_with(|| {
            let options = host.slurmd_options.clone().unwrap_or_default();
            let attributes = Attributes {
                features: options.features,
                real_memory_mib: options.resources.real_memory_mib,
                gpus: if self.slurm.lacks_gres { 0 } else { options.resources.gpus.values().sum() },
                weight: self.setup.weight.filter(|_| !is_sidecar).unwrap_or(1),
                cpus: if is_sidecar { 1 } else { has.cores * 2 },
                ..Default::default()
            };
            let mut node = Node { attributes, boot: host.boot, drain: !is_sidecar, ..Node::default() };
            if node.drain {
                node.set_reason(BIRTH_REASON, true, now);
            }
            node
        });
        node.attributes.address = address(if host.behind_nat { GATEWAY } else { host.address }).to_string();
        (node.slurmd_started, node.awaits_registration) = (Some(since), false);
        let (before, recorded) = (node.clone(), &node.attributes);
        let valid = has.memory_mib >= recorded.real_memory_mib
            && has.cores * 2 >= recorded.cpus
            && has.gpus.len() >= recorded.gpus as usize;
        let expected = is_reserved || node.drain && !is_allocated;
        node.register(valid, host.boot, expected, self.setup.return_to_service, now);
        let has_booted = before.boot != host.boot;
        self.slurm.jobs.retain(|job| job.stage != Stage::Gone);
        for job in self.slurm.jobs.iter_mut().filter(|job| job.stage == Stage::Booting) {
            (job.stage, job.since) = (Stage::Running, now);
        }
        self.steps_changed();
        self.note_registration(&before, has_booted);
    }

    /// slurmd answers Slurm's request first, and registers a moment later.
    pub fn register_on_request(&mut self) {
        let is_ours = self.slurmd_answers() && !self.has_rival;
        let Some(node) = self.slurm.live.node.as_mut().filter(|_| is_ours || self.has_rival) else { return };
        if std::mem::take(&mut node.awaits_registration) && is_ours {
            let source = if self.host.behind_nat { GATEWAY } else { self.host.address };
            node.attributes.address = address(source).to_string();
        }
    }

    /// An orderly one. Only an agent under systemd hears of it.
    pub fn shut_down(&mut self, stays_off: bool) {
        self.host.stays_off = stays_off;
        if self.setup.mode != Mode::Systemd || self.agent.is_none() {
            return self.power_off();
        }
        if self.host.shutdown.replace(Shutdown::Host).is_none() {
            self.checks.unit_has_stopped = true;
            self.run_checks();
            self.after(STOP_TIMEOUT, Due::PowerOff(self.host.boot));
        }
    }

    pub fn power_off(&mut self) {
        self.stop_agent();
        self.set_slurmd(Slurmd::Stopped);
        self.queue.retain(|_, due| !matches!(due, Due::Lands(_) | Due::HookEnds(_)));
        let host = &mut self.host;
        (host.is_on, host.shutdown, host.gate, host.taken_away) = (false, None, None, false);
        (host.hooks, host.reboot_marker) = Default::default();
        for job in self.slurm.jobs.iter_mut().filter(|job| job.stage != Stage::Booting && !self.has_rival) {
            job.stage = Stage::Gone;
        }
        if !self.host.stays_off {
            self.after(BOOT_TIME, Due::Boot);
        }
    }

    pub fn boot(&mut self) {
        if std::mem::replace(&mut self.host.is_on, true) {
            return;
        }
        (self.host.boot, self.host.stays_off, self.repairs.is_hung) = (self.host.boot + 1, false, false);
        (self.checks.unit_has_stopped, self.checks.passed_since_boot) = (false, false);
        self.checks.polled.clear();
        self.checks.latches.iter_mut().for_each(|latch| latch.earlier_boot = true);
        self.start_agent();
    }
}
