//! Makes the lab into a cluster of another kind, until it is reset.

use crate::host::Host;
use crate::lab::Lab;
use crate::process::lab_sh;

impl Lab {
    /// Starts slurmdbd and enforces associations, which only root has at first.
    #[track_caller]
    pub fn start_accounting(&self) {
        lab_sh(&["accounting"]);
    }

    /// Starts worker and login pods on `node`, which no other worker has a route to.
    #[track_caller]
    pub fn start_overlay(&self, node: &Host, worker_pods: usize) {
        lab_sh(&["overlay", node.name(), &worker_pods.to_string()]);
    }
}
