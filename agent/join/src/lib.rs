//! Joining a cluster, migrating from another one, and leaving.

mod back_out;
mod command;
pub mod enrol;
mod install;
pub mod leave;
pub mod login;
mod migrate;
mod options;
mod paths;
mod preflight;
mod rejoin;
mod steps;
pub mod unattended;

pub use command::join;
pub use enrol::{JoinCredential, read_token};
pub use options::{JoinOptions, JoinOutcome};
