//! Every decision of the daemon on a host, as one function.
//!
//! The daemon calls [`step`] whenever anything happens. It saves the new state, starts the actions and
//! publishes the status. Reading Slurm is an action too, and the node is changed only in the step
//! that receives the answer, so that each write follows its read at once.
//!
//! The decisions are in `rules`. The other files hold the types that those work on, and import no rule.

mod absent;
mod action;
mod attributes;
mod holds;
pub mod maintenance;
mod observation;
mod ownership;
mod resources;
mod rules;
mod slurm_node;
mod state;
mod status;
mod transient;

use std::time::Duration;

pub use self::absent::{Removal, drain_for_absent_agent, remove_dead_host};
pub use self::action::*;
pub use self::attributes::{AttributeUpdate, LiveAttributes};
pub use self::observation::*;
pub use self::ownership::MAX_RECOVERIES;
pub use self::resources::{CpuLayout, ResourceBasis, Resources};
use self::rules::NodeReconciler;
pub use self::rules::machine_mark;
pub use self::slurm_node::{Attributes, NodeLookup, Power, ReservedBy, SlurmNode};
pub use self::state::{PersistedState, StepState};
pub use self::status::{NodeCondition, NodeStatus, Phase, WorkStatus};
use crate::Event;

#[derive(Debug)]
pub struct Step {
    pub state: StepState,
    pub actions: Vec<Action>,
    /// `None` in the middle of a change, when the last status stands.
    pub status: Option<NodeStatus>,
    pub events: Vec<Event>,
    /// The member's status, Events and Lease are this machine's to write.
    pub may_write_member: bool,
    /// Scripts that need a node without jobs may run. `None` until the host has been inspected.
    pub idle: Option<bool>,
    /// Wake with [`Wake::Steps`] when a job step comes or goes.
    pub watch_steps: bool,
    /// A drain is on its way to Slurm. Saving and announcing would slow it, so they wait for a later step.
    pub is_urgent: bool,
    /// Wake with [`Wake::Timer`] after this long at the latest.
    pub requeue_after: Duration,
}

pub fn step(state: &StepState, observation: &Observation, now: Now) -> Step {
    let mut reconciler = NodeReconciler {
        before: &state.saved,
        saved: state.saved.clone(),
        transient: state.transient.clone(),
        observed: observation,
        now,
        holds: Vec::new(),
        actions: Vec::new(),
        events: Vec::new(),
    };
    reconciler.run();
    let status = reconciler.finish();
    Step {
        status,
        may_write_member: reconciler.may_write_member(),
        idle: (reconciler.admitted() || observation.host.slurmd != Slurmd::Unknown)
            .then(|| reconciler.is_idle()),
        watch_steps: reconciler.watches_steps(),
        is_urgent: reconciler.drain_has_head_start(),
        requeue_after: reconciler.requeue_after(),
        state: StepState { saved: reconciler.saved, transient: reconciler.transient },
        actions: reconciler.actions,
        events: reconciler.events,
    }
}
