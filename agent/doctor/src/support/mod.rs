//! `support-bundle`: one archive for the hardware's vendor.
//!
//! `collect` says what is in it, and `scrub` keeps users' data out. `transfer` brings it from the host.

mod archive;
mod collect;
mod scrub;
mod transfer;

pub use collect::{from_cluster, from_host};
pub use transfer::{fetch, send};
