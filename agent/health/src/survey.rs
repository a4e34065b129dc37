//! Each check's verdict after one pass, for `slurm-node-agent check`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use sna_hardware::gpu::Vendor;
use sna_plan::health::{Check, CheckAction, Finding, Policy};

use crate::checks::BMC;
use crate::engine::LOG;
use crate::publisher::HealthReport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckVerdict {
    Ok,
    Skipped,
    Warning,
    Fault,
}

/// Fields are only ever added.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckOutcome {
    pub name: Check,
    pub verdict: CheckVerdict,
    /// Why it was skipped, or what it could not look at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Cow<'static, str>>,
    pub findings: Vec<Finding>,
}

pub fn survey(report: &HealthReport, policy: &Policy) -> Vec<CheckOutcome> {
    let outcome = |name: &Check| {
        let findings: Vec<_> =
            report.findings.iter().filter(|finding| finding.check == *name).cloned().collect();
        let skipped = why_skipped(*name, report, policy).filter(|_| findings.is_empty());
        let verdict = match (findings.first(), skipped) {
            (Some(worst), _) if worst.drains => CheckVerdict::Fault,
            (Some(_), _) => CheckVerdict::Warning,
            (None, Some(_)) => CheckVerdict::Skipped,
            (None, None) => CheckVerdict::Ok,
        };
        CheckOutcome {
            name: *name,
            verdict,
            note: skipped.or_else(|| blind_spot(*name, report)).map(Cow::from),
            findings,
        }
    };
    Check::ALL.iter().map(outcome).collect()
}

fn has_log(report: &HealthReport) -> bool {
    report.tracker.has_run(|source| source == LOG)
}

fn why_skipped(check: Check, report: &HealthReport, policy: &Policy) -> Option<&'static str> {
    let gpus = || report.inventory.iter().flat_map(|inventory| &inventory.gpus);
    let lacks = |vendor| !gpus().any(|gpu| gpu.vendor == vendor);
    let has_probed = |prefix: &str| report.tracker.has_run(|source| source.starts_with(prefix));
    Some(match check {
        _ if policy.action(check) == CheckAction::Ignore => "the settings ignore it",
        Check::Gpu | Check::Slowdown | Check::Leftover if gpus().next().is_none() => "the host has no GPU",
        Check::Xid | Check::Sxid | Check::Nvlink if lacks(Vendor::Nvidia) => "the host has no NVIDIA GPU",
        Check::Nvlink | Check::Slowdown | Check::Leftover
            if !lacks(Vendor::Nvidia) && gpus().all(|gpu| gpu.memory_mib.is_none()) =>
        {
            "NVML gave no readings"
        }
        Check::Amd if lacks(Vendor::Amd) => "the host has no AMD GPU",
        Check::Rdma if report.inventory.iter().all(|inventory| inventory.rdma.is_empty()) => {
            "the host has no RDMA adapter"
        }
        Check::Xid | Check::Sxid | Check::Nic | Check::Log if !has_log(report) => {
            "the kernel log cannot be read"
        }
        Check::Bmc if !report.tracker.has_worked(BMC) => "/dev/ipmi0 is missing or cannot be opened",
        Check::Mount if !has_probed("mount:") => "neither `mounts` nor fstab names a file system to watch",
        Check::Disk if !has_probed("disk:") => "`disks` names none",
        Check::Unit if policy.units.iter().flatten().next().is_none() => "`units` names none",
        Check::User if !has_probed("user:") => "`users` names none",
        Check::Script if !has_probed("script:") => "checks.d has no script that runs beside jobs",
        Check::Cpu => "it measures a rate, which takes the running agent",
        Check::Clock | Check::Launch => "only the agent's regular rounds run it",
        _ => return None,
    })
}

fn blind_spot(check: Check, report: &HealthReport) -> Option<&'static str> {
    let has_rules = sna_plan::health::BUILT_IN_RULES.iter().any(|rule| rule.check == check);
    (has_rules && !has_log(report)).then_some("without the kernel log, which cannot be read")
}
