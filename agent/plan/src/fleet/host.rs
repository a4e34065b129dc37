//! A member of a pool.

use super::grant::Work;
use crate::Seconds;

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
    pub timing: TurnTiming,
}

/// What says when a host's turn comes. The default is a host that drains as soon as there is a place.
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnTiming {
    pub jobs_end: JobsEnd,
    /// A reservation can keep its new jobs short, so it need not drain while it waits for the long ones.
    pub may_backfill: bool,
    /// When the reservation for its turn begins, if it has one.
    pub booked: Option<Seconds>,
    pub awaits_window: bool,
    /// An administrator has taken it out for maintenance, so its work needs no place.
    pub in_maintenance: bool,
}

/// When the time limits end the last of a host's jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobsEnd {
    At(Seconds),
    /// The list of jobs is about to be read.
    Unread,
    #[default]
    Unknown,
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
