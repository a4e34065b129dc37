//! Whether the kernel log can be read.

use sna_plan::health::{Check, CheckAction, Fault, ProbeVerdict};

use crate::check::{HealthCheck, LogView};

#[derive(Default)]
pub struct LogCheck;

impl HealthCheck for LogCheck {
    fn log_verdict(&self, log: &LogView) -> Option<ProbeVerdict> {
        let Some(error) = log.error else { return Some(None.into()) };
        let what = format!("cannot be read, so hardware errors go unseen: {error}");
        let step = "let the agent read it, or set host.kernel_log";
        let fault = Fault::new(Check::Log, &log.path.to_string_lossy(), &what, step).immediate();
        if log.was_readable {
            return Some(Some(fault).into());
        }
        // A log that never could be read, as in most containers, drains only if the settings say so.
        let fault = fault.serious_if(log.policy.checks.log == Some(CheckAction::Drain));
        log.inventory.map(|has| (!has.gpus.is_empty() || !has.rdma.is_empty()).then_some(fault).into())
    }
}
