//! Joining, draining and leaving, by both REST routes. These also run on the oldest supported Slurm.

pub mod drain;
pub mod join;
pub mod leave;
