//! Drives the lab that `tests/lab/lab.sh` runs, for end-to-end tests and benchmarks. See `docs/lab.md`.

// Test code: a panic is how it reports a failure.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod audit;
mod clusters;
mod firmware;
mod host;
mod job;
mod lab;
mod node;
mod process;
mod wait;

pub use audit::{Request, requests_of_n1};
pub use host::Host;
pub use job::Job;
pub use lab::Lab;
pub use node::SlurmNode;
pub use process::{Output, Running};
pub use wait::{poll, wait_for, wait_for_within};
