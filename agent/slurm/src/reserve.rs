//! Makes and deletes our own reservations, which keep a node closed.

use sna_api::names::NodeName;
use sna_plan::Seconds;
use sna_plan::node::ReservedBy;

use crate::{Slurm, SlurmError};

impl Slurm {
    pub async fn is_reserved(&self, node: &NodeName, holder: ReservedBy) -> Result<bool, SlurmError> {
        let name = holder.name(node.as_str());
        let found = match self {
            Self::Rest(rest) => rest.reservation(&name).await?,
            Self::Scontrol(scontrol) => scontrol.reservation(&name).await?,
        };
        Ok(found.is_some_and(|reservation| reservation.is_in_force_for(node.as_str())))
    }

    /// Keeps new jobs off the node, and leaves running ones alone. `now` must not be ahead of Slurm's clock.
    pub async fn reserve(&self, node: &NodeName, holder: ReservedBy, now: Seconds) -> Result<(), SlurmError> {
        let name = holder.name(node.as_str());
        let create = async || match self {
            Self::Rest(rest) => rest.create_reservation(&name, node, now).await,
            Self::Scontrol(scontrol) => scontrol.create_reservation(&name, node, now).await,
        };
        match create().await {
            Err(SlurmError::ReservationExists) if self.is_reserved(node, holder).await? => Ok(()),
            // It has lost its node with an earlier record.
            Err(SlurmError::ReservationExists) => self.unreserve(node, holder).await.and(create().await),
            outcome => outcome,
        }
    }

    pub async fn unreserve(&self, node: &NodeName, holder: ReservedBy) -> Result<(), SlurmError> {
        let name = holder.name(node.as_str());
        let deleted = match self {
            Self::Rest(rest) => rest.delete_reservation(&name).await,
            Self::Scontrol(scontrol) => scontrol.delete_reservation(&name).await,
        };
        match deleted {
            Err(SlurmError::NoSuchReservation) => Ok(()),
            Err(SlurmError::Unsupported(_)) if !self.is_reserved(node, holder).await? => Ok(()),
            outcome => outcome,
        }
    }
}
