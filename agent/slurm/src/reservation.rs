//! Reservations: those of others that name a node, and our own, which keep it closed.

use serde::Deserialize;
use sna_plan::Seconds;

use crate::hostlist;
use crate::number::Number;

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

impl Reservation {
    /// Slurm goes on listing a reservation for some minutes after its end.
    pub fn names(&self, node: &str) -> bool {
        let lists = match &self.node_list {
            NodeList::One(list) => std::slice::from_ref(list),
            NodeList::Many(lists) => lists,
        };
        self.end_time.get().is_none_or(|end| end >= self.read_at)
            && lists.iter().any(|list| hostlist::contains(list, node))
    }

    pub fn is_in_force_for(&self, node: &str) -> bool {
        self.names(node) && self.start_time.get().is_some_and(|start| start <= self.read_at)
    }
}
