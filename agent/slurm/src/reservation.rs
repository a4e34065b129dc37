//! Reservations: those of others that name a node, and our own, which keep it closed.

use serde::Deserialize;
use sna_api::names::NodeName;
use sna_plan::Seconds;
use sna_plan::node::ReservedBy;

use crate::wire::Number;
use crate::{Slurm, SlurmError, hostlist};

/// Ten years, since Slurm takes an infinite duration for one.
pub(crate) const MINUTES: u32 = 3650 * 24 * 60;
/// Only a job of this user that asks for the reservation by name runs inside it.
pub(crate) const USER: &str = "root";
pub(crate) const COMMENT: &str = "Keeps new jobs off the node. See `slurm-node-agent members`.";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub name: String,
    node_list: NodeList,
    start_time: Number,
    end_time: Number,
    /// By Slurm's clock.
    #[serde(skip)]
    pub(crate) read_at: Seconds,
}

/// slurmrestd lists a reservation with a hostlist, and echoes a new one with an array of them.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum NodeList {
    One(String),
    Many(Vec<String>),
}

impl Default for NodeList {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl NodeList {
    fn contains(&self, node: &str) -> bool {
        match self {
            Self::One(list) => hostlist::contains(list, node),
            Self::Many(lists) => lists.iter().any(|list| hostlist::contains(list, node)),
        }
    }
}

impl Reservation {
    /// Slurm goes on listing a reservation for some minutes after its end.
    pub fn names(&self, node: &str) -> bool {
        self.end_time.get().is_none_or(|end| end >= self.read_at) && self.node_list.contains(node)
    }

    pub fn is_in_force_for(&self, node: &str) -> bool {
        self.names(node) && self.start_time.get().is_some_and(|start| start <= self.read_at)
    }
}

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
