//! Processes that are stuck in the kernel. The rules for its log find lockups and the host's OOM kills.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use sna_hardware::sysfs::Dir;
use sna_hardware::tasks::{self, Task};
use sna_plan::health::{Check, Fault, Policy};

use crate::check::HealthCheck;
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::schedule::RESTING_POLLS;
use crate::setup::ProbeContext;

#[derive(Default)]
struct BlockedTasks {
    searched_at: Option<Instant>,
    blocked: Vec<Task>,
    /// Those that have not woken between two searches.
    stuck: Vec<Task>,
}

#[derive(Default)]
pub struct KernelCheck(Arc<Mutex<BlockedTasks>>);

impl HealthCheck for KernelCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let (root, known, pause) = (context.root.clone(), self.0.clone(), policy.interval() * RESTING_POLLS);
        let read = move || {
            let (root, mut known) = (Dir::root(&root), known.lock().unwrap_or_else(PoisonError::into_inner));
            if known.searched_at.is_none_or(|at| at.elapsed() >= pause) {
                let blocked = tasks::blocked(&root);
                let stuck = blocked.iter().filter(|task| known.blocked.contains(task)).cloned().collect();
                *known = BlockedTasks { searched_at: Some(Instant::now()), blocked, stuck };
            }
            known.stuck.retain(|task| tasks::task(&root, task.pid).as_ref() == Some(task));
            let listed: Vec<_> =
                known.stuck.iter().map(|task| format!("{} ({})", task.pid, task.name)).collect();
            (!listed.is_empty())
                .then(|| fault("a process", "is stuck in the kernel (state D)").evidence(&listed.join(", ")))
        };
        vec![Probe::on_thread("processes", DEADLINE, read, |found, _| {
            let found = found.unwrap_or_else(|| Some(fault("/proc", "does not answer")));
            // A busy host has thousands of processes to look at.
            let rest = found.is_none().then_some(ProbeEffect::Rest);
            rest.into_iter().chain([ProbeEffect::Verdict(found.into())]).collect()
        })]
    }
}

/// It only reports, because a job can bring it about with a file system of its own.
fn fault(device: &str, what: &str) -> Fault {
    Fault::new(Check::Kernel, device, what, "see what it waits for in /proc/PID/stack")
        .kind("stuck")
        .minor()
        .immediate()
}
