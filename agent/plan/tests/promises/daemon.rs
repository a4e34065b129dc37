//! The daemon's loop around the step: observe, step, save, publish, execute.

use std::collections::BTreeSet;
use std::time::Duration;

use sna_plan::node::{
    self, Action, ActionQueue, ChecksView, ClusterTraits, ConfigView, CpuLayout, DesiredRecord,
    HostAddresses, HostView, Jobs, KubeView, Leave, LiveAttributes, Machine, Now, Observation,
    PersistedState, ResourceBasis, Resources, SlurmView, StepState, Storage, Wake,
};

use crate::host::address;
use crate::kubernetes::Spec;
use crate::world::{Due, Ms, World, wall};

/// All that outlives the agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kept {
    pub plan: PersistedState,
    pub spec: Spec,
    pub pool: u32,
    pub previous_key: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disk {
    #[default]
    Quick,
    Slow,
    Full,
}

#[derive(Default)]
pub struct Agent {
    /// Counts the starts.
    pub life: u32,
    started: Ms,
    pub state: StepState,
    pub kept: Kept,
    /// The last that the saver has tried to write, and whether that failed.
    tried: (Kept, bool),
    is_saving: bool,
    pub timer: Ms,
    pub queues: BTreeSet<ActionQueue>,
    pub idle: bool,
    pub watches_steps: bool,

    pub has_connected: bool,
    pub kubernetes: KubeView,
    pub version: u64,
    pub lookup_version: u64,
    /// The last answer to each kind of question.
    pub slurm: SlurmView,
    /// When Slurm gave it.
    pub read_at: Ms,
    pub steps: Jobs,
    pub host: HostView,
    pub network: HostAddresses,
    pub config: ConfigView,
    pub has_inventory: bool,
}

impl World {
    pub fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    pub fn leave(&self) -> Option<Leave> {
        self.agent.as_ref()?.kept.plan.leave
    }

    pub fn features(&self, Kept { pool, spec, .. }: &Kept) -> Vec<String> {
        let tier = self.setup.assigns_topology.then(|| format!("tier{}", spec.feature));
        [format!("pool{pool}"), format!("feature{}", spec.feature)].into_iter().chain(tier).collect()
    }

    pub fn start_agent(&mut self) {
        if self.agent.is_some() || !self.host.is_on || self.host.has_left || self.host.shutdown.is_some() {
            return;
        }
        self.note(|| "the agent starts".into());
        let plan = serde_json::from_value(serde_json::to_value(&self.on_disk.plan).unwrap()).unwrap();
        let kept = Kept { plan, ..self.on_disk.clone() };
        (self.checks.complete, self.lives) = (false, self.lives + 1);
        self.agent = Some(Agent {
            life: self.lives,
            started: self.now,
            state: StepState::new(kept.plan.clone(), self.checks.view(false).findings),
            tried: (kept.clone(), false),
            idle: self.host.gate.is_none() && !self.is_sidecar(),
            kept,
            ..Agent::default()
        });
        for (most, due) in [(600, Due::Connected), (900, Due::FirstChecks)] {
            let delay = self.dice.between(5, most);
            self.after(delay, due);
        }
        self.turn(Wake::Timer);
    }

    /// What it has sent may still land.
    pub fn stop_agent(&mut self) {
        self.note_agents_end();
        self.end_work();
        self.agent = None;
        self.queue.retain(|_, due| !due.is_the_agents());
    }

    pub fn turn(&mut self, wake: Wake) {
        self.save();
        let Some(observation) = self.observe(wake) else { return };
        let agent = self.agent.as_mut().unwrap();
        let wall = wall(self.now).saturating_add_signed(self.host.clock_skew);
        let now = Now { wall, uptime: Duration::from_millis(self.now - agent.started) };
        if let Some(coverage) = &mut self.coverage {
            coverage.note_wake(&observation.wake);
            // Noting all of it costs more than the step, and most of it lasts for several turns.
            if observation.jitter < 0.1 {
                coverage.note(&observation, now);
            }
        }
        let step = node::step(&agent.state, &observation, now);
        agent.kept.plan.clone_from(&step.state.saved);
        agent.timer = self.now + step.requeue_after.as_nanos().div_ceil(1_000_000) as Ms;
        agent.idle = step.idle.unwrap_or(agent.idle);
        (agent.state, agent.watches_steps) = (step.state, step.watch_steps);
        self.save();
        self.check_turn(&observation, step.status.as_ref());
        for event in step.events {
            self.note(|| format!("    says {}: {}", event.reason, event.text));
            self.announced.push(event.reason);
        }
        step.status.into_iter().for_each(|status| self.publish(status, step.may_write_member));
        for action in step.actions {
            self.actions.push(action.clone());
            let ends = matches!(action, Action::Exit | Action::FinishLeaving);
            self.execute(action);
            if ends {
                break;
            }
        }
    }

    pub fn save(&mut self) {
        let is_due = |agent: &&mut Agent| !agent.is_saving && agent.kept != agent.tried.0;
        let Some(agent) = self.agent.as_mut().filter(is_due) else { return };
        agent.is_saving = true;
        let kept = Box::new(agent.kept.clone());
        let delay = self.dice.between(1, if self.disk == Disk::Slow { 4000 } else { 12 });
        self.after(delay, Due::Saved(kept));
    }

    pub fn finish_saving(&mut self, kept: Kept) {
        let (agent, fails) = (self.agent.as_mut().unwrap(), self.disk == Disk::Full);
        if !fails {
            self.on_disk = kept.clone();
        }
        (agent.tried, agent.is_saving) = ((kept, fails), false);
        self.turn(Wake::Input);
    }

    pub fn retry_saving(&mut self) {
        let failed = self.agent.as_ref().filter(|it| it.tried.1 && !it.is_saving && self.disk != Disk::Full);
        if let Some(kept) = failed.map(|agent| agent.kept.clone()) {
            self.finish_saving(kept);
        }
    }

    pub fn read_steps(&self) -> Jobs {
        match (self.host.steps_unreadable, self.has_steps()) {
            (true, _) => Jobs::Unknown,
            (false, true) => Jobs::Some,
            (false, false) => Jobs::None,
        }
    }

    pub fn read_addresses(&mut self) {
        let own = address(self.host.address);
        let pinned = Some(own).filter(|_| self.setup.pins_address);
        let source = Some(own).filter(|_| !self.host.addresses_unreadable);
        let network = HostAddresses { addresses: source.into_iter().collect(), source, pinned };
        self.agent.iter_mut().for_each(|it| it.network = network.clone());
    }

    fn desired(&self, agent: &Agent) -> Option<DesiredRecord> {
        let (spec, has) = (&agent.kept.spec, self.hardware());
        let (memory_mib, gpus) = (has.memory_mib, has.gpus.len() as u32);
        let resources = memory_mib.checked_sub(spec.reserved_mib).map(|real_memory_mib| Resources {
            real_memory_mib,
            reserved_cores: u32::from(spec.reserved_mib > 512),
            tmp_disk_mib: u64::from(agent.kept.pool) << 10,
            gpus: (gpus > 0).then(|| ("any".to_owned(), gpus)).into_iter().collect(),
            shared_gpus: (gpus > 0).then(|| ("shard".to_owned(), gpus * 4)).into_iter().collect(),
            cpu_layout: (spec.reserved_mib > 512)
                .then(|| CpuLayout { sockets: gpus, ..CpuLayout::default() }),
            gpu_details: spec.reserved_mib > 512,
        });
        let features = agent.slurm.node.record().into_iter().flat_map(|record| &record.attributes.features);
        (agent.has_inventory && !self.is_sidecar()).then(|| DesiredRecord {
            resources: resources.ok_or_else(|| "more memory is reserved than the host has".into()),
            attributes: LiveAttributes {
                features: self.features(&agent.kept),
                weight: self.setup.weight,
                topology: (spec.feature == 2).then(|| "default:leaf".into()),
            },
            topology_is_assigned: self.setup.assigns_topology && spec.feature == 2,
            tier_features: features.filter(|feature| feature.starts_with("tier")).cloned().collect(),
            basis: ResourceBasis { cores: has.cores, memory_mib, reserved_mib: spec.reserved_mib },
            threads: has.cores * 2,
            ready_gpus: gpus,
            physical_memory_mib: memory_mib,
        })
    }

    fn observe(&mut self, wake: Wake) -> Option<Observation> {
        let jitter = self.dice.below(1000) as f64 / 1000.0;
        let (agent, setup) = (self.agent.as_ref()?, &self.setup);
        let is_moving = agent.kept.spec.pool != agent.kept.pool;
        let problem = self.config_problem.map(|problem| (problem, "it is wrong".into()));
        let (id, boot_id) = (self.machine_id(), self.host.boot.to_string());
        Some(Observation {
            wake,
            node: format!("n{}", 1 + setup.seed % 2),
            pool: format!("pool{}", agent.kept.pool),
            mode: setup.mode,
            machine: Machine { id, from_firmware: setup.id_from_firmware, boot_id },
            shutdown: self.host.shutdown,
            slurm: agent.slurm.clone(),
            steps: agent.steps,
            host: agent.host.clone(),
            network: agent.network.clone(),
            config: ConfigView {
                version: agent.version,
                lookup_version: agent.lookup_version,
                desired: self.desired(agent),
                has_two_keys: agent.kept.previous_key.is_some() && !self.is_sidecar(),
                destination: agent.config.destination.clone().filter(|_| is_moving),
                cluster: ClusterTraits {
                    registration_lifts_down: setup.return_to_service == 2,
                    runs_epilog: setup.runs_epilog,
                    boots_nodes: setup.boots_nodes,
                    health_check_seconds: if setup.runs_epilog && setup.boots_nodes { 10 } else { 0 },
                    has_rest_api: !setup.lacks_rest_api,
                },
                wrong_version: self.host.wrong_version.then(|| "has another kernel".into()),
                problems: problem.into_iter().collect(),
                ..agent.config.clone()
            },
            checks: ChecksView {
                pointless_tests: self.pointless_tests(),
                ..self.checks.view(setup.has_idle_scripts)
            },
            orders: agent.kept.spec.orders.clone(),
            kubernetes: agent.kubernetes.clone(),
            storage: match &agent.tried {
                (tried, _) if agent.is_saving || *tried != agent.kept => Storage::Saving,
                (_, true) => Storage::Failed("no space left".into()),
                (_, false) => Storage::Saved,
            },
            jitter,
        })
    }
}
