//! `support-bundle`: one archive for the hardware's vendor.
//!
//! `collect` says what is in it, and `scrub` keeps users' data out.

mod archive;
mod collect;
mod scrub;

pub use collect::{from_cluster, from_host};
