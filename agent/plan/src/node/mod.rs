//! Every decision of the daemon on a host, as one function.
//!
//! The daemon calls [`step`] whenever anything happens. It saves the new state, starts the actions and
//! publishes the status. Reading Slurm is an action too, and the node is changed only in the step
//! that receives the answer, so that each write follows its read at once.
//!
//! `round` orders the rules, which are in `close`, `identity`, `record`, `attributes`, `slurmd`, `key`
//! and `work`. `holds` says why the node must be closed, and `ownership` whose drain it is under.

mod absent;
mod action;
mod attributes;
mod close;
mod explain;
mod holds;
mod identity;
mod inputs;
mod key;
mod leave;
pub mod maintenance;
mod observation;
mod outcomes;
mod ownership;
mod phase;
mod record;
mod requests;
mod requeue;
mod round;
mod slurm_node;
mod slurmd;
mod state;
mod status;
mod work;

use std::time::Duration;

pub use self::absent::{Removal, drain_for_absent_agent, remove_dead_host};
pub use self::action::{Action, ActionQueue, FilesRequest, Finished, Hook, ProbeResult, SlurmQuery};
pub use self::attributes::{AttributeUpdate, LiveAttributes};
pub use self::identity::machine_mark;
pub use self::key::{KeyChoice, KeyVerdict};
pub use self::leave::Leave;
pub use self::observation::*;
pub use self::ownership::MAX_RECOVERIES;
pub use self::phase::Phase;
pub use self::record::{ResourceBasis, Resources};
pub use self::requests::HostCommand;
pub use self::slurm_node::{Attributes, NodeLookup, Power, ReservedBy, SlurmNode};
pub use self::state::{PersistedState, StepState};
pub use self::status::{ConditionKind, ConfigProblem, NodeCondition, NodeStatus};
pub use self::work::WorkReport;
use self::{holds::HoldCause, state::Session};
use crate::{Event, Seconds};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For what is saved or was ordered by time. It may jump.
    pub wall: Seconds,
    /// Since the agent started.
    pub uptime: Duration,
}

#[derive(Debug)]
pub struct Step {
    pub state: StepState,
    pub actions: Vec<Action>,
    /// `None` in the middle of a change, when the last status stands.
    pub status: Option<NodeStatus>,
    pub events: Vec<Event>,
    /// The member's status, Events and Lease are this machine's to write.
    pub speaks_for_member: bool,
    /// Scripts that need a node without jobs may run. `None` until the host has been inspected.
    pub idle: Option<bool>,
    /// Wake with [`Wake::Steps`] when a job step comes or goes.
    pub watch_steps: bool,
    /// Wake with [`Wake::Timer`] after this long at the latest.
    pub requeue_after: Duration,
}

pub fn step(state: &StepState, observation: &Observation, now: Now) -> Step {
    let mut pass = Pass {
        before: &state.saved,
        saved: state.saved.clone(),
        session: state.session.clone(),
        seen: observation,
        now,
        holds: Vec::new(),
        actions: Vec::new(),
        events: Vec::new(),
    };
    pass.run();
    let status = pass.conclude();
    Step {
        status,
        speaks_for_member: pass.speaks_for_member(),
        idle: (pass.admitted() || observation.host.slurmd != Slurmd::Unknown).then(|| pass.is_idle()),
        watch_steps: pass.watches_steps(),
        requeue_after: pass.requeue_after(),
        state: StepState { saved: pass.saved, session: pass.session },
        actions: pass.actions,
        events: pass.events,
    }
}

/// One step in the making.
struct Pass<'a> {
    before: &'a PersistedState,
    saved: PersistedState,
    session: Session,
    seen: &'a Observation,
    now: Now,
    holds: Vec<HoldCause>,
    actions: Vec<Action>,
    events: Vec<Event>,
}

impl<'a> Pass<'a> {
    fn record(&self) -> Option<&'a SlurmNode> {
        self.seen.slurm.node.record()
    }

    fn since(&self, then: Duration) -> Duration {
        self.now.uptime.saturating_sub(then)
    }

    fn is_sidecar(&self) -> bool {
        self.seen.supervisor == Supervisor::Slinky
    }

    /// slurmd has been let into Slurm since this boot.
    fn admitted(&self) -> bool {
        self.seen.host.started_with.is_some() || self.is_sidecar()
    }

    /// The record shows the registration of the slurmd process that runs now.
    fn registered(&self) -> bool {
        let Slurmd::Running { since } = self.seen.host.slurmd else { return false };
        let registered_at = self.record().and_then(|record| record.slurmd_started);
        !self.is_displaced()
            && !self.session.slurmd.is_starting
            && registered_at.is_some_and(|at| at >= since)
    }

    /// Both Slurm and the host show that no job is left, and none can start.
    fn drained(&self) -> bool {
        self.record().is_some_and(SlurmNode::drained) && self.seen.steps == Jobs::None
    }
}
