//! What the examples share. The checker watches every moment of these too.

use sna_plan::node::{Action, ActionQueue};

use crate::events::Event;
use crate::slurm::Node;
use crate::world::{Ms, Setup, World};

/// Long enough for any round, and for slurmctld to save what it changed.
pub const SETTLE: Event = Event::Wait(20_000);
/// Includes the host's boot.
pub const MINUTE: Event = Event::Wait(60_000);
/// Past SlurmdTimeout, and past the time in which a lost write may still land.
pub const AGES: Event = Event::Wait(400_000);

pub fn usual() -> Setup {
    Setup { can_reserve: true, resume_after_outage: true, id_from_firmware: true, ..Setup::default() }
}

/// A host that has joined and takes jobs.
pub fn serving(setup: Setup) -> World {
    let mut world = World::new(setup, true);
    assert!(world.then(&[SETTLE]).takes_jobs());
    world.actions.clear();
    world
}

/// The usual host, once it has served and these events have happened.
pub fn after(events: &[Event]) -> World {
    let mut world = serving(usual());
    world.then(events);
    world
}

impl World {
    pub fn then(&mut self, events: &[Event]) -> &mut Self {
        self.play(events);
        // The test runner shows this only if the test fails.
        println!("{}", self.tell());
        self.history = Some(Vec::new());
        assert_eq!(self.checker.broken, None);
        self
    }

    pub fn wait_until(&mut self, pause: Ms, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.then(&[Event::Wait(pause)]);
        }
    }

    pub fn ends_at_rest(&mut self) {
        self.come_to_rest();
        self.then(&[]);
    }

    pub fn takes_jobs(&self) -> bool {
        self.slurm.is_open() && self.slurmd_answers()
    }

    pub fn node(&self) -> &Node {
        self.record().unwrap()
    }

    pub fn latched(&self) -> Vec<u32> {
        self.checks.latches.iter().map(|latch| latch.code).collect()
    }

    pub fn count(&self, action: &Action) -> usize {
        self.actions.iter().filter(|other| *other == action).count()
    }

    pub fn writes(&self) -> usize {
        self.actions.iter().filter(|action| action.queue() == Some(ActionQueue::Write)).count()
    }
}
