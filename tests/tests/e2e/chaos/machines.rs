//! What no script on a host can do: boot it again, or boot another from its disk.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use sna_tests::Host;

use super::injector::attempt;
use super::step::Step;
use crate::support::Site;

/// The lab's last worker, which no run joins.
const SPARE: usize = 12;
static SPARE_IS_TAKEN: Mutex<bool> = Mutex::new(false);
static SPARE_IS_FREE: Condvar = Condvar::new();

pub fn boot_twin(site: &Site, step: &Step) {
    *SPARE_IS_FREE.wait_while(SPARE_IS_TAKEN.lock().unwrap(), |taken| *taken).unwrap() = true;
    let twin = site.host(SPARE);
    twin.sh(format!("tar -C / -xf /lab/tmp/disk-{}.tar", step.id));
    twin.reboot();
}

pub fn remove_twin(site: &Site) {
    site.host(SPARE).reset();
    *SPARE_IS_TAKEN.lock().unwrap() = false;
    SPARE_IS_FREE.notify_one();
}

fn is_ordered(node: &str) -> String {
    format!("[[ $(scontrol show node {node}) =~ REBOOT_ISSUED|POWERING_UP ]]")
}

/// Slurm gives the order once the node has no job, and the longest takes 13 s.
pub fn await_reboot_order(site: &Site, step: &Step) {
    let _ = attempt(&site.ctl(), &is_ordered(&step.node), Duration::from_secs(16));
}

/// Slurm's RebootProgram does nothing here, so that a host goes down only while it is the step's turn.
pub fn reboot_if_ordered(site: &Site, host: &Host) -> bool {
    let ordered =
        || site.ctl().try_sh(format!("until scontrol ping; do sleep 1; done; {}", is_ordered(host.name())));
    if !ordered().success() {
        return false;
    }
    host.try_sh("systemctl reboot");
    let _ = sna_tests::poll(Duration::from_secs(30), || host.is_off().then_some(()).ok_or_else(String::new));
    host.reboot();
    // The step keeps its turn until Slurm has the node back.
    let _ = sna_tests::poll(Duration::from_secs(30), || {
        (!ordered().success()).then_some(()).ok_or_else(String::new)
    });
    true
}

/// Boots the host when a repair has rebooted it, until the agent has done what it can or a while has passed.
pub fn attend_repair(host: &Host) {
    let is_over = "sleep 1; slurm-node-agent status -o json |
        jq -e '.work.quarantined or .phase == \"Ready\" or (.work.message // \"\") == \"\"'";
    let _ = sna_tests::poll(Duration::from_secs(30), || {
        host.boot();
        attempt(host, is_over, Duration::ZERO)
    });
}
