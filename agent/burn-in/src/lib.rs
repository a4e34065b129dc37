//! Runs the tools that prove a host healthy, and reads their results.
//!
//! Each file in [`tools`] has one tool's arguments and reads its output. `host_test` runs one test for the agent,
//! in a process of its own. [`fabric`] tests hosts in pairs, as Slurm jobs.

pub mod fabric;
mod host_test;
mod session;
pub mod tools;

pub use host_test::run_ordered_test;
pub use session::ToolOutput;
