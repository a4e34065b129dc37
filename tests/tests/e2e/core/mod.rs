//! Joining, draining and leaving, by both REST routes and on every supported Slurm.

mod drain;
mod join;
mod leave;

pub use drain::*;
pub use join::*;
pub use leave::*;
