//! Talking to Slurm: the REST and `scontrol` clients, slurm.conf, versions and slurmd's options.

pub mod conf;
mod error;
pub mod extra_conf;
pub mod hostlist;
pub mod options;
mod partitions;
pub mod reader;
mod reservation;
mod rest;
pub mod sack;
mod scontrol;
pub mod version;
mod wire;

pub use error::SlurmError;
pub use reservation::Reservation;
pub use rest::{Overview, Partitions, Rest};
pub use scontrol::Scontrol;
use sna_api::names::NodeName;
use sna_plan::Seconds;
use sna_plan::node::ReservedBy;
pub use wire::{Job, Node, NodeUpdate, Reply, StateChange};

/// Slurm rejects a host's messages once their clocks are this far apart. A reservation that is dated back by
/// as much is therefore in force at once.
pub const MAX_CLOCK_SKEW: Seconds = 60;

/// One way of reaching slurmctld.
#[derive(Clone)]
pub enum Slurm {
    Rest(Rest),
    Scontrol(Scontrol),
}

impl Slurm {
    /// `None` only when Slurm confirmed that it has no such node.
    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        match self {
            Self::Rest(rest) => rest.node(name).await,
            Self::Scontrol(scontrol) => scontrol.node(name).await,
        }
    }

    pub async fn update(&self, name: &NodeName, update: &NodeUpdate) -> Result<(), SlurmError> {
        match self {
            Self::Rest(rest) => rest.update(name, update).await,
            Self::Scontrol(scontrol) => scontrol.update(name, update).await,
        }
    }

    pub async fn delete(&self, name: &NodeName) -> Result<(), SlurmError> {
        match self {
            Self::Rest(rest) => rest.delete(name).await,
            Self::Scontrol(scontrol) => scontrol.delete(name).await,
        }
    }

    /// When slurmctld last started, by its own clock. slurmrestd may give a later time.
    pub async fn slurmctld_started(&self) -> Result<Seconds, SlurmError> {
        let started = match self {
            Self::Rest(rest) => rest.statistics_began().await?,
            Self::Scontrol(scontrol) => scontrol.slurmctld_started().await?,
        };
        started.ok_or_else(|| SlurmError::Malformed("it has no start time".to_owned()))
    }

    /// Others' reservations, or else the unfinished jobs, that name the node, described for people.
    ///
    /// Without its record such a reservation loses the node for good, and such a job is killed at
    /// the next reconfigure.
    pub async fn claims(&self, name: &NodeName) -> Result<Vec<String>, SlurmError> {
        let reservations = match self {
            Self::Rest(rest) => rest.reservations().await?,
            Self::Scontrol(scontrol) => scontrol.reservations().await?,
        };
        let theirs = reservations.iter().filter(|found| ReservedBy::of(&found.name, name.as_str()).is_none());
        let named = theirs.filter(|reservation| reservation.names(name.as_str()));
        let named: Vec<String> =
            named.map(|found| format!("reservation {}", sna_plan::one_line(&found.name, 64))).collect();
        // The job list is large, and a reservation may stand for weeks.
        if !named.is_empty() {
            return Ok(named);
        }
        let jobs = match self {
            Self::Rest(rest) => rest.jobs().await?,
            Self::Scontrol(scontrol) => scontrol.jobs().await?,
        };
        Ok(jobs
            .iter()
            .filter(|job| job.names(name.as_str()))
            .map(|job| format!("job {}", job.job_id))
            .collect())
    }
}
