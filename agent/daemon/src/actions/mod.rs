//! How each action is carried out. Each takes a copy of what it needs, and runs beside the loop.

mod files;
mod host;
mod incidents;
mod lookups;
mod probes;
pub mod signer;
mod slurm;
