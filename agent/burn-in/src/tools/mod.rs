//! One file for each tool: how it is started, and what its output means.
//!
//! Only what a tool says of the hardware is a failure. Output without a verdict means that the test cannot run.

pub mod dcgm;
pub mod fabric_manager;
pub mod fio;
pub mod gpu_burn;
pub mod iperf;
pub mod nccl;
pub mod nvbandwidth;
pub mod perftest;
pub mod rvs;
pub mod site;
pub mod stress_ng;

use sna_hardware::Inventory;

/// The cast saturates, and makes 0 of what is not a number.
fn score(value: f64) -> u64 {
    value.round() as u64
}

pub(crate) fn inventory() -> Inventory {
    let settings = sna_host::settings::Settings::system().unwrap_or_default();
    let mut inventory = sna_host::hardware::discover(settings.root(), false);
    inventory.leave_out(&settings.node.exclude_gpus);
    inventory
}
