//! Calls the crate the way the daemon does.

use sna_plan::{
    Action, Facts, Hold, HoldSource, Leave, Memory, NodeLookup, Notice, Owner, Phase, Policy, SlurmNode,
    Slurmd, decide, phase,
};

use crate::checker;
use crate::slurm::Author;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    None,
    ReadFails,
    SystemdSilent,
    WriteFails,
    ReplyLost,
    KilledBefore,
    KilledAfter,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    memory: Memory,
    saved: Memory,
    was_drained: bool,
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    pub owners: Vec<Owner>,
    pub phases: Vec<Phase>,
}

impl Agent {
    pub fn restart(&mut self, world: &mut World) {
        self.memory = serde_json::from_str(&serde_json::to_string(&self.saved).unwrap()).unwrap();
        self.was_drained = false;
        world.checks_ran = false;
    }

    pub fn step(&mut self, world: &mut World, mishap: Mishap) {
        let mut facts = self.read(world, mishap);
        self.notices.extend(self.memory.observe(&facts, world.now));
        if facts.reading == NodeLookup::Missing && std::mem::take(&mut world.rebuild) {
            facts.rebuild = false;
        }
        self.owners.extend(facts.reading.record().map(|record| self.memory.owner(record)));
        let phase = phase(&self.memory, &facts, world.now);
        self.phases.push(phase);
        checker::evidence(world, facts.reading != NodeLookup::Unknown, phase, facts.drained());

        let Some(action) = decide(&mut self.memory, &facts, world.now) else { return self.save() };
        checker::action_is_allowed(world, facts.reading != NodeLookup::Unknown, &action);
        if action.needs_saved_memory(&facts) {
            self.save();
        }
        let accepted = !matches!(mishap, Mishap::WriteFails | Mishap::KilledBefore) && world.apply(&action);
        match mishap {
            Mishap::KilledBefore | Mishap::KilledAfter => self.restart(world),
            _ if accepted && mishap != Mishap::ReplyLost => self.memory.performed(&action, world.now),
            // A failure ends the pass.
            _ => self.save(),
        }
        self.actions.push(action);
    }

    fn save(&mut self) {
        self.saved = self.memory.clone();
    }

    fn read(&mut self, world: &mut World, mishap: Mishap) -> Facts {
        let reading = match &world.node {
            _ if mishap == Mishap::ReadFails || world.rest_away && world.slurmd.is_none() => {
                NodeLookup::Unknown
            }
            None => NodeLookup::Missing,
            Some(node) => {
                if node.author == Author::Admin {
                    world.history.owed = Some(node.reason.clone());
                }
                world.history.complaint_read |= node.invalid;
                NodeLookup::Found(SlurmNode::new(&node.states(), &node.reason, node.by_slurm_user))
            }
        };
        let slurmd = match world.slurmd {
            _ if mishap == Mishap::SystemdSilent => Slurmd::Unknown,
            Some(_) => Slurmd::Running,
            None => Slurmd::Stopped,
        };
        let claims_read = self.was_drained
            && (world.rebuild
                || matches!(world.leave, Some(Leave::Graceful | Leave::BackOut { keep_record: false })));
        let finding = world.faulty.then(|| Hold::new(HoldSource::Health, "disk", "full"));
        let facts = Facts {
            read_through_slurmd: world.rest_away,
            slurmd,
            configured: true,
            registered: slurmd == Slurmd::Running && reading.record().is_some() && world.registered(),
            slurmd_outdated: world.slurmd.is_some_and(|process| process.outdated),
            admitted_this_boot: world.admitted,
            local_steps: world.has_jobs(),
            requested: world.requested(),
            findings: world.checks_ran.then(|| Vec::from_iter(finding)),
            leave: world.leave,
            rebuild: world.rebuild,
            unclaimed: claims_read && !world.claimed,
            in_standby: false,
            disowned: world.disowned,
            cut_off: false,
            external: false,
            shutting_down: false,
            policy: Policy {
                resume_after_outage: world.resume_after_outage,
                registration_lifts_down: world.return_to_service == 2,
            },
            reading,
        };
        self.was_drained = facts.drained();
        facts
    }
}
