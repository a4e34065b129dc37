//! The rules of the step. Each file adds methods to [`NodeReconciler`], and `round` calls them in order.

mod attributes;
mod close;
mod commands;
mod conditions;
mod explain;
mod holds;
mod identity;
mod incidents;
mod inputs;
mod key;
mod leave;
mod notices;
mod outcomes;
mod phase;
mod quarantine;
mod reads;
mod record;
mod repair;
mod requeue;
mod round;
mod slurmd;
mod testing;
mod work;

use std::time::Duration;

pub use self::identity::machine_mark;
use super::holds::HoldCause;
use super::transient::TransientState;
use super::{
    Action, DesiredRecord, Jobs, KubeContact, MemberView, Mode, NodeLookup, Now, Observation, PersistedState,
    SlurmNode, Slurmd,
};
use crate::Event;

/// One step in the making: the state as the rules have changed it so far, and what they have decided.
pub struct NodeReconciler<'a> {
    pub before: &'a PersistedState,
    pub saved: PersistedState,
    pub transient: TransientState,
    pub observed: &'a Observation,
    pub now: Now,
    pub holds: Vec<HoldCause>,
    pub actions: Vec<Action>,
    pub events: Vec<Event>,
}

impl<'a> NodeReconciler<'a> {
    fn record(&self) -> Option<&'a SlurmNode> {
        self.observed.slurm.node.record()
    }

    fn record_is_missing(&self) -> bool {
        self.observed.slurm.node == NodeLookup::Missing
    }

    fn slurm_is_away(&self) -> bool {
        self.observed.slurm.node == NodeLookup::Unknown
    }

    fn desired(&self) -> Option<&'a DesiredRecord> {
        self.observed.config.desired.as_ref()
    }

    fn member(&self) -> Option<&'a MemberView> {
        self.observed.kubernetes.member.as_ref()
    }

    fn hears_kubernetes(&self) -> bool {
        self.observed.kubernetes.contact == KubeContact::Current
    }

    fn since(&self, then: Duration) -> Duration {
        self.now.uptime.saturating_sub(then)
    }

    fn is_sidecar(&self) -> bool {
        self.observed.mode == Mode::External
    }

    /// slurmd has been let into Slurm since this boot.
    pub fn admitted(&self) -> bool {
        self.observed.host.started_with.is_some() || self.is_sidecar()
    }

    /// The record shows the registration of the slurmd process that runs now.
    fn registered(&self) -> bool {
        let Slurmd::Running { since } = self.observed.host.slurmd else { return false };
        let registered_at = self.record().and_then(|record| record.slurmd_started);
        !self.name_is_taken() && !self.transient.slurmd.is_starting && registered_at >= Some(since)
    }

    /// Both Slurm and the host show that no job is left, and none can start.
    fn drained(&self) -> bool {
        self.record().is_some_and(SlurmNode::drained) && self.observed.steps == Jobs::None
    }
}
