//! A member of a pool.

use super::grant::Work;

/// One member, as these decisions see it.
#[derive(Clone, Debug, Default)]
pub struct FleetHost {
    pub name: String,
    pub wants: Vec<Work>,
    /// What its grant allows, if it has one.
    pub granted: Option<Vec<Work>>,
    /// Slurm shows it open and answering.
    pub open: bool,
    /// Slurm shows it without jobs.
    pub idle: bool,
    /// Something other than standby or a rollout keeps it from taking jobs.
    pub unfit: bool,
    /// Its agent is there to act on an order.
    pub agent_alive: bool,
    /// `None` for a host that cannot stand by.
    pub standby: Option<bool>,
}

impl FleetHost {
    pub fn stands_by(&self) -> bool {
        self.standby == Some(true)
    }

    /// It should serve, and does not or soon will not.
    pub fn is_unavailable(&self) -> bool {
        self.granted.is_some() || !self.open && !self.stands_by()
    }
}
