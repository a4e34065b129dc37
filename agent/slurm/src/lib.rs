//! Talking to Slurm: the REST and `scontrol` clients, slurm.conf, versions and slurmd's options.

pub mod conf;
mod error;
pub mod extra_conf;
pub mod gres_conf;
pub mod hostlist;
mod job;
mod limits;
pub mod needs;
pub mod notice;
mod number;
pub mod options;
mod partitions;
pub mod paths;
pub mod reader;
mod reservation;
mod rest;
pub mod sack;
mod scontrol;
mod transport;
pub mod version;
mod wire;

pub use error::SlurmError;
pub use job::Job;
pub use partitions::Partitions;
use reservation::maintenance_stem;
pub use reservation::{PLANNED_PREFIX, Reservation};
pub use rest::{Overview, Rest};
pub use scontrol::Scontrol;
use sna_api::names::NodeName;
use sna_plan::Seconds;
use sna_plan::node::ReservedBy;
pub use wire::{Node, NodeUpdate, Reply, StateChange};

const REPLACEMENT_POLLS: usize = 30;

/// Slurm rejects a host's messages once their clocks are this far apart. A reservation that is dated back by
/// as much is therefore in force at once.
pub const MAX_CLOCK_SKEW: Seconds = 60;

/// One way of reaching slurmctld.
#[derive(Clone)]
pub enum Slurm {
    Rest(Rest),
    Scontrol(Scontrol),
}

#[derive(Default)]
pub struct NodeClaims {
    /// The reservations, or else the unfinished jobs, that keep the node from being deleted, described for people.
    pub blocking: Vec<String>,
    /// The names of the reservations that [`Scontrol::rebook`] can put the node back into.
    pub bookings: Vec<String>,
}

/// Awaits the method of that name, which both routes have.
macro_rules! on_route {
    ($slurm:ident.$method:ident($($argument:expr),*)) => {
        match $slurm {
            Slurm::Rest(rest) => rest.$method($($argument),*).await,
            Slurm::Scontrol(scontrol) => scontrol.$method($($argument),*).await,
        }
    };
}

impl Slurm {
    /// `None` only when Slurm confirmed that it has no such node.
    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        on_route!(self.node(name))
    }

    pub async fn update(&self, name: &NodeName, update: &NodeUpdate) -> Result<(), SlurmError> {
        on_route!(self.update(name, update))
    }

    pub async fn delete(&self, name: &NodeName) -> Result<(), SlurmError> {
        on_route!(self.delete(name))
    }

    /// When slurmctld last started, by its own clock. slurmrestd may give a later time.
    pub async fn slurmctld_started(&self) -> Result<Seconds, SlurmError> {
        on_route!(self.slurmctld_started())?
            .ok_or_else(|| SlurmError::Malformed("it has no start time".to_owned()))
    }

    /// What names the node. Without its record a reservation loses the node for good, and a job is killed at
    /// the next reconfigure.
    pub async fn claims(&self, name: &NodeName, may_rebook: bool) -> Result<NodeClaims, SlurmError> {
        let (node, mut claims) = (name.as_str(), NodeClaims::default());
        for found in on_route!(self.reservations())? {
            if !found.names(node) || ReservedBy::of(&found.name, node).is_some() {
                continue;
            }
            match may_rebook && found.can_spare(node) {
                _ if found.is_planned_for(node) => claims
                    .bookings
                    .extend((may_rebook && maintenance_stem(&found.name).is_some()).then_some(found.name)),
                true => claims.bookings.push(found.name),
                false => claims.blocking.push(format!("reservation {}", sna_plan::one_line(&found.name, 64))),
            }
        }
        // The job list is large, and a reservation may stand for weeks.
        if claims.blocking.is_empty() {
            let named = self.jobs().await?.into_iter().filter(|job| job.names(node));
            claims.blocking.extend(named.map(|job| format!("job {}", job.job_id)));
        }
        Ok(claims)
    }

    /// For a node that is about to be deleted. Slurm would otherwise go on holding its place in the node table.
    pub async fn unbook(&self, name: &NodeName, scontrol: Option<&Scontrol>) -> Result<(), SlurmError> {
        let node = name.as_str();
        for found in on_route!(self.reservations())?.into_iter().filter(|found| found.names(node)) {
            if found.is_planned_for(node) {
                match on_route!(self.delete_reservation(&found.name)) {
                    Err(SlurmError::NoSuchReservation) => {}
                    outcome => outcome?,
                }
            } else if let Some(scontrol) = scontrol.filter(|_| found.can_change() && !found.is_for_all()) {
                // Slurm refuses this for the last node, so hosts that go at once cannot empty it.
                scontrol.set_nodes_of_reservation(&found.name, &format!("Nodes-={node}")).await?;
            }
        }
        Ok(())
    }

    /// Puts the node into the reservation `booking`. One that ends in a dot stands for those of a maintenance.
    pub async fn rebook(
        &self,
        booking: &str,
        name: &NodeName,
        scontrol: Option<&Scontrol>,
    ) -> Result<(), SlurmError> {
        let stem = maintenance_stem(booking);
        if stem != Some(booking) {
            let missing = || SlurmError::Refused("scontrol is not installed".to_owned());
            scontrol.ok_or_else(missing)?.rebook(booking, name).await?;
        }
        // The controller replaces a maintenance's reservation. If none follows, it is down, or cannot reserve.
        let Some(stem) = stem else { return Ok(()) };
        for _ in 0..REPLACEMENT_POLLS {
            let mut own = on_route!(self.reservations())?;
            own.retain(|found| found.name.starts_with(stem));
            if !own.is_empty() && own.iter().all(|found| found.names(name.as_str())) {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// `None` if Slurm no longer has the job.
    async fn job(&self, id: u32) -> Result<Option<Job>, SlurmError> {
        match on_route!(self.job(id)) {
            Err(SlurmError::Refused(_)) => Ok(None),
            listed => Ok(listed?.into_iter().find(|job| job.job_id == id)),
        }
    }

    async fn jobs(&self) -> Result<Vec<Job>, SlurmError> {
        on_route!(self.jobs())
    }

    async fn set_admin_comment(&self, job: &Job, text: &str) -> Result<(), SlurmError> {
        match self {
            // slurmrestd refuses the id of an array's task, and takes a plain id for one task alone.
            Self::Rest(rest) => rest.set_admin_comment(job.job_id, text).await,
            Self::Scontrol(scontrol) => scontrol.set_admin_comment(&job.exact_id(), text).await,
        }
    }

    pub async fn is_reserved(&self, node: &NodeName, holder: ReservedBy) -> Result<bool, SlurmError> {
        let found = on_route!(self.reservation(&holder.name(node.as_str())))?;
        Ok(found.is_some_and(|reservation| reservation.is_in_force_for(node.as_str())))
    }

    /// Keeps new jobs off the node, and leaves running ones alone. `now` must not be ahead of Slurm's clock.
    pub async fn reserve(&self, node: &NodeName, holder: ReservedBy, now: Seconds) -> Result<(), SlurmError> {
        let name = holder.name(node.as_str());
        let create = async || on_route!(self.create_reservation(&name, node, now));
        match create().await {
            Err(SlurmError::ReservationExists) if self.is_reserved(node, holder).await? => Ok(()),
            // It has lost its node with an earlier record.
            Err(SlurmError::ReservationExists) => self.unreserve(node, holder).await.and(create().await),
            outcome => outcome,
        }
    }

    pub async fn unreserve(&self, node: &NodeName, holder: ReservedBy) -> Result<(), SlurmError> {
        match on_route!(self.delete_reservation(&holder.name(node.as_str()))) {
            Err(SlurmError::NoSuchReservation) => Ok(()),
            Err(SlurmError::Unsupported(_)) if !self.is_reserved(node, holder).await? => Ok(()),
            outcome => outcome,
        }
    }
}
