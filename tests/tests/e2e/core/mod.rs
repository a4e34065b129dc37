//! Joining, draining and leaving, by both REST routes. These also run on the oldest supported Slurm.

mod drain;
mod join;
mod leave;
