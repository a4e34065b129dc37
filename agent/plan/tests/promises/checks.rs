//! The health monitor, as far as the step sees it.

use sna_plan::format_time;
use sna_plan::health::{Baseline, Check, Finding};
use sna_plan::node::ChecksView;

/// The fault that needs a new part, and so outlives a boot.
pub const XID_64: u32 = 64;

const GPU: &str = "0000:12:00.0";
const BELOW_EXPECT: &str = "the pool expects more";

#[derive(Debug)]
pub struct Latch {
    pub code: u32,
    pub sequence: u64,
    pub since: u64,
    /// The GPU that logged it.
    pub part: String,
    pub earlier_boot: bool,
    /// For the checker: a reason in Slurm has named it.
    pub shown: bool,
    /// For the checker: an administrator has said "fixed" after that.
    pub forgiven: bool,
}

#[derive(Default)]
pub struct Checks {
    pub latches: Vec<Latch>,
    pub sequence: u64,
    pub gpu_serial: u32,
    pub mount_is_lost: bool,
    pub unit_has_stopped: bool,
    pub link_is_down: bool,
    /// The pool's `expect` asks for more than the host ever had.
    pub expects_more: bool,
    pub baseline: Baseline,
    /// A check does not answer, so the first run and rechecks do not end.
    pub hang: bool,
    pub complete: bool,
    pub passed_since_boot: bool,
    /// What the polled checks last found.
    pub polled: Vec<Finding>,
}

impl Latch {
    pub fn message(&self) -> String {
        format!("Xid {}", self.code)
    }
}

fn finding(check: Check, message: &str) -> Finding {
    let (drains, only_expected) = (check != Check::Link, message == BELOW_EXPECT);
    let next_step = format!("mend the {}", check.name());
    Finding { check, message: message.into(), next_step, drains, only_expected, ..Finding::default() }
}

impl Checks {
    pub fn gpu_part(&self) -> String {
        format!("serial 1-{}", self.gpu_serial)
    }

    pub fn latch(&mut self, code: u32, since: u64) {
        self.sequence += 1;
        self.latches.retain(|latch| latch.code != code);
        let (sequence, part) = (self.sequence, self.gpu_part());
        self.latches.push(Latch {
            code,
            sequence,
            since,
            part,
            earlier_boot: false,
            shown: false,
            forgiven: false,
        });
        self.latches.sort_by_key(|latch| latch.code);
    }

    pub fn run(&mut self, hardware: &Baseline) {
        let found = [
            (hardware.memory_mib < self.baseline.memory_mib, Check::Hardware, "memory is missing"),
            (hardware.cores < self.baseline.cores, Check::Hardware, "cores are missing"),
            (hardware.gpus.len() < self.baseline.gpus.len(), Check::Gpu, "a GPU is missing"),
            (self.expects_more, Check::Hardware, BELOW_EXPECT),
            (self.mount_is_lost, Check::Mount, "/scratch is not mounted"),
            (self.unit_has_stopped, Check::Unit, "nfs has stopped"),
            (self.link_is_down, Check::Link, "eth1 is down"),
        ];
        self.polled = found.iter().filter(|it| it.0).map(|(_, check, text)| finding(*check, text)).collect();
        self.complete |= !self.hang;
        if self.complete {
            self.latches.retain(|latch| !latch.earlier_boot || latch.code == XID_64);
        }
        self.passed_since_boot |= self.complete && !self.knows_fault();
    }

    pub fn knows_fault(&self) -> bool {
        !self.latches.is_empty() || self.polled.iter().any(|finding| finding.drains)
    }

    pub fn view(&self, has_idle_scripts: bool) -> ChecksView {
        let latched = self.latches.iter().map(|latch| Finding {
            device: format!("GPU {GPU}"),
            part: latch.part.clone(),
            since: format_time(latch.since),
            latched: true,
            repairable: latch.code != XID_64,
            ..finding(Check::Xid, &latch.message())
        });
        ChecksView {
            findings: latched.chain(self.polled.iter().cloned()).collect(),
            complete: self.complete,
            sequence: self.sequence,
            baseline: self.complete.then(|| self.baseline.clone()),
            has_idle_scripts,
            parts: [(GPU.to_owned(), self.gpu_part())].into(),
            pointless_tests: Default::default(),
        }
    }
}
