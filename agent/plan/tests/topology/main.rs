//! Names, neighbours, leaves, and a file with which a model of slurmctld always starts.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod examples;
mod random;
mod slurmctld;
