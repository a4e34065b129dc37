//! What a host has seen of the network.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps a member small.
pub const MAX_NEIGHBORS: usize = 24;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Neighbors {
    /// The switch that each port was last seen to be cabled to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 24))]
    pub neighbours: Vec<Neighbor>,
    /// The GPUs' NVLink domain: the cluster's UUID and the clique's id.
    #[schemars(length(max = 64))]
    pub clique: Option<String>,
    /// What kept the host from looking.
    #[schemars(length(max = 400))]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Neighbor {
    /// ethernet or infiniband.
    pub fabric: LinkLayer,
    /// The host's interface, or its adapter and port, such as `mlx5_0/1`.
    #[schemars(length(max = 64))]
    pub port: String,
    /// The switch's name, or its id if it has none.
    #[schemars(length(max = 64))]
    pub switch: String,
}

// InfiniBand sorts first, so that it is the last to be cut from a long list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    InfiniBand,
    #[default]
    #[serde(other)]
    Ethernet,
}

impl Neighbors {
    /// Takes in a new look. What has gone silent is kept, until a switch that is new to the host
    /// shows that it was recabled. Only a port that `counts` can show that.
    pub fn update(&mut self, seen: &Self, counts: impl Fn(&str) -> bool) {
        for fabric in [LinkLayer::InfiniBand, LinkLayer::Ethernet] {
            let now: Vec<&Neighbor> = seen.neighbours.iter().filter(|new| new.fabric == fabric).collect();
            let is_known = |new: &&Neighbor| {
                self.neighbours.iter().any(|old| old.fabric == fabric && old.switch == new.switch)
            };
            let recabled = !now.iter().filter(|new| counts(&new.port)).all(is_known);
            self.neighbours.retain(|old| {
                old.fabric != fabric || !recabled && now.iter().all(|new| new.port != old.port)
            });
            self.neighbours.extend(now.into_iter().cloned());
        }
        self.neighbours.sort();
        self.neighbours.truncate(MAX_NEIGHBORS);
        self.clique = seen.clique.clone().or(self.clique.take());
        self.problem.clone_from(&seen.problem);
    }
}
