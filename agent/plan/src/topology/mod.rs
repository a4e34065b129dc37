//! Pure decisions about the network: what a host remembers of its neighbours, which hosts share a
//! leaf, and a `topology.yaml` with which slurmctld always starts.

mod file;
mod groups;
mod layout;
mod name;
mod neighbors;
mod position;
mod uplinks;

pub use file::FIRST_WITH_TOPOLOGY_FILE;
pub use groups::{Leaf, group};
pub use layout::{Layout, MAX_SWITCHES, MAX_TIERS, Wishes};
pub use name::Name;
pub use neighbors::{LinkLayer, MAX_NEIGHBORS, Neighbor, Neighbors};
pub use position::{BLOCK, FLAT, Position, ROOT, TREE, UNPLACED};
pub use uplinks::Uplinks;
