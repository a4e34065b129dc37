//! The trait behind which every health check stands.

use std::path::Path;

use sna_hardware::Inventory;
use sna_plan::health::{Fault, Policy, ProbeVerdict};

use crate::discovery::HardwareView;
use crate::network::NetworkView;
use crate::probe::Probe;
use crate::setup::ProbeContext;

/// A check implements the methods for what it reads, and leaves out the others. None may block.
///
/// It only says what is wrong now. Damping, latching and the configured action are applied to its faults
/// afterwards. Its name and default action are in [`sna_plan::health_checks`].
pub trait HealthCheck: Send {
    /// What it reads for itself, on a timer or on events. Asked again whenever the settings change,
    /// unless the check is ignored.
    fn probes(&self, _context: &ProbeContext, _policy: &Policy) -> Vec<Probe> {
        Vec::new()
    }

    /// Whether the last verdict of `source` stands although no probe has that name now.
    fn keeps_verdict(&self, _source: &str) -> bool {
        false
    }

    /// Called after each hardware discovery.
    fn hardware_faults(&self, _hardware: &HardwareView) -> Vec<Fault> {
        Vec::new()
    }

    /// Called after each hardware discovery in which NVML answered.
    fn nvml_faults(&self, _hardware: &HardwareView) -> Vec<Fault> {
        Vec::new()
    }

    /// Called after each discovery, and whenever a link changes.
    fn network_faults(&self, _network: &NetworkView) -> Vec<Fault> {
        Vec::new()
    }

    /// Called with each message of the kernel log, on an instance that sees nothing else. A serious fault
    /// latches. Match only how a message starts: the rest may hold a process name that a job chose.
    /// A message that one pattern can tell belongs in [`sna_plan::health::BUILT_IN_RULES`] instead.
    fn kernel_fault(&mut self, _message: &str) -> Option<Fault> {
        None
    }

    /// The probe that can tell more about a new [`HealthCheck::kernel_fault`], and so runs soon after it.
    fn probe_after_kernel_fault(&self) -> Option<&'static str> {
        None
    }

    /// Called before each report, once the kernel log has been tried.
    fn log_verdict(&self, _log: &LogView) -> Option<ProbeVerdict> {
        None
    }
}

/// Whether the kernel log can be read, and what decides how much that matters.
pub struct LogView<'a> {
    pub path: &'a Path,
    pub error: Option<&'a str>,
    pub was_readable: bool,
    pub inventory: Option<&'a Inventory>,
    pub policy: &'a Policy,
}
