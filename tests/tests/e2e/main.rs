//! End-to-end tests against the lab's real daemons. Those under `core` also run on Slurm 24.11.
//!
//! "Scenario" in a comment names a fault that users of other node agents have met.

// A helper that cannot go on fails its test.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[macro_use]
mod support;

mod accounting;
mod api_server;
mod automation;
mod bad_input;
mod chaos;
mod cluster;
mod core;
mod credentials;
mod doctor;
mod drain_requests;
mod election;
mod fleet;
mod foreign;
mod gpus;
mod health;
mod health_of_pools;
mod host_group;
mod hosts;
mod identity;
mod joining;
mod key_change;
mod kubelet;
mod lab;
mod listing;
mod login;
mod mirror;
mod modes;
mod outages;
mod overlay;
mod packages;
mod partitions;
mod prometheus;
mod promises;
mod removal;
mod repair;
mod settings;
mod setup;
mod slinky;
mod stand_in;
mod strange_objects;
mod text_order;
mod topology;
mod upgrade;
mod vm;
mod watching;
