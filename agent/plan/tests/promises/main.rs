//! Promises 1 to 4, checked on the daemon's own `step` against models of all that surrounds it.
//!
//! `world` keeps the time, and moves `slurm`, `host`, `checks`, `repairs` and `kubernetes`. `daemon` is
//! the loop around the step, and `execute` carries its actions out. `events` are what else happens. `checker`
//! watches every moment and lists the windows that it admits; `rest` judges how a run ends, and
//! `coverage` that every input of the step has varied.

#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a panic fails the test")]

mod checker;
mod checks;
mod coverage;
mod daemon;
mod dice;
mod events;
mod examples;
mod execute;
mod host;
mod incidents;
mod kubernetes;
mod random;
mod regressions;
mod repair_stories;
mod repairs;
mod rest;
mod slurm;
mod story;
mod world;
