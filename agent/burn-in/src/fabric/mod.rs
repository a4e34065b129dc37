//! Tests between hosts. `search` submits a Slurm job for each pair, and `peer` is what that job runs on each host.

mod peer;
mod search;

pub use peer::{FabricTool, PEER_COMMAND, run_peer};
pub use search::{FabricOptions, FabricReport, find_slow_hosts};
