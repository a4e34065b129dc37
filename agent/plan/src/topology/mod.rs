//! Pure decisions about the network: what a host remembers of its neighbours, which hosts share a
//! leaf, and a `topology.yaml` with which slurmctld always starts.

mod groups;
mod layout;
mod name;
mod neighbors;
mod position;
mod uplinks;

pub use groups::{Leaf, group};
pub use layout::{DesiredTopology, FILE_HEADER, FIRST_WITH_TOPOLOGY_FILE, MAX_SWITCHES, SwitchLayout};
pub use name::SwitchName;
pub use neighbors::{LinkLayer, MAX_NEIGHBORS, Neighbor, Neighbors};
pub use position::{BLOCK, FLAT, Position, ROOT, TREE, UNPLACED};
pub use uplinks::{MAX_TIERS, Uplinks};
