//! What the reconcilers share. Nothing here imports a reconciler.

pub mod context;
pub mod election;
pub mod exporter;
pub mod finalizers;
pub mod heartbeats;
pub mod hung;
pub mod identity;
pub mod key_request;
pub mod launches;
pub mod maintenance;
pub mod metrics;
pub mod node_samples;
pub mod nodes;
pub mod partitions;
pub mod pods;
pub mod problem;
pub mod removed_nodes;
pub mod secrets;
pub mod setup;
pub mod slinky;
pub mod throttle;
pub mod tokens;
pub mod troubles;
pub mod uninstall;
pub mod watching;
