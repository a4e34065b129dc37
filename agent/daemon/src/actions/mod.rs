//! How each action is carried out. Each takes a copy of what it needs, and runs beside the loop.

pub mod files;
pub mod host;
pub mod lookups;
mod probes;
mod scontrol;
pub mod signer;
pub mod slurm;
