//! Reservations: those of others that name a node, and our own, which keep it closed.

use serde::Deserialize;
use serde::de::IgnoredAny;
use sna_plan::Seconds;

use crate::hostlist;
use crate::number::Number;

/// Ten years, since Slurm takes an infinite duration for one.
pub(crate) const MINUTES: u32 = 3650 * 24 * 60;
/// Only a job of this user that asks for the reservation by name runs inside it.
pub(crate) const USER: &str = "root";
pub(crate) const COMMENT: &str = "Keeps new jobs off the node. See `slurm-node-agent members`.";

/// Begins the names of the controller's reservations for turns and maintenance.
pub const PLANNED_PREFIX: &str = "slurm-node-agent.";
/// Slurm deletes no node of a reservation that has begun.
const MARGIN: Seconds = 60;

/// What the names of all the reservations for one maintenance begin with, if this is one of them.
pub(crate) fn maintenance_stem(name: &str) -> Option<&str> {
    let is_maintenance = name.strip_prefix(PLANNED_PREFIX)?.split('.').nth(1) == Some("maintenance");
    name.get(..=name.rfind('.')?).filter(|_| is_maintenance)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub name: String,
    node_list: NodeList,
    start_time: Number,
    end_time: Number,
    flags: Vec<String>,
    core_specializations: Vec<IgnoredAny>,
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
    fn lists(&self) -> &[String] {
        match &self.node_list {
            NodeList::One(list) => std::slice::from_ref(list),
            NodeList::Many(lists) => lists,
        }
    }

    pub fn nodes(&self) -> Vec<String> {
        self.lists().iter().flat_map(|list| hostlist::expand(list).unwrap_or_default()).collect()
    }

    /// Slurm goes on listing a reservation for some minutes after its end.
    pub fn names(&self, node: &str) -> bool {
        self.end_time.get().is_none_or(|end| end >= self.read_at)
            && self.lists().iter().any(|list| hostlist::contains(list, node))
    }

    /// A start in the past is as good as any other there.
    pub fn spans(&self, start: Seconds, end: Seconds) -> bool {
        let starts =
            self.start_time.get().is_some_and(|own| own.max(self.read_at) == start.max(self.read_at));
        starts && self.end_time.get() == Some(end)
    }

    fn has_flag(&self, flags: &[&str]) -> bool {
        self.flags.iter().any(|flag| flags.contains(&flag.as_str()))
    }

    /// It was made with `Nodes=ALL`, which naming any node would undo.
    pub(crate) fn is_for_all(&self) -> bool {
        self.has_flag(&["ALL_NODES", "PART_NODES"])
    }

    /// The controller's, and for this node alone. It makes another if there is still a need.
    pub(crate) fn is_planned_for(&self, node: &str) -> bool {
        self.name.starts_with(PLANNED_PREFIX) && self.lists() == [node]
    }

    /// It lies ahead, and Slurm lets nodes be taken out of it and put back.
    pub(crate) fn can_change(&self) -> bool {
        let has_chosen_nodes = self.is_for_all() || self.has_flag(&["SPEC_NODES"]);
        let is_ahead = self.start_time.get().is_some_and(|start| start > self.read_at + MARGIN);
        is_ahead && has_chosen_nodes && self.core_specializations.is_empty()
    }

    /// Slurm purges a reservation whose last node is deleted.
    pub(crate) fn can_spare(&self, node: &str) -> bool {
        self.can_change() && (self.is_for_all() || self.lists() != [node])
    }

    pub fn is_in_force_for(&self, node: &str) -> bool {
        self.names(node) && self.start_time.get().is_some_and(|start| start <= self.read_at)
    }
}
