//! A black hole: a host on which jobs fail as they start, so that it takes one after another from the queue.
//!
//! Only the controller sees how jobs fare on other hosts, so it does the counting.

use sna_plan::health::{Check, FailedLaunches, Fault, Policy};

use crate::check::HealthCheck;
use crate::probe::Probe;
use crate::setup::ProbeContext;

#[derive(Default)]
pub struct LaunchCheck;

impl HealthCheck for LaunchCheck {
    fn probes(&self, context: &ProbeContext, _: &Policy) -> Vec<Probe> {
        vec![Probe::following("launch", &context.failed_launches, |seen| seen.map(fault).into())]
    }
}

fn fault(FailedLaunches { jobs, users, last_job }: FailedLaunches) -> Fault {
    let what = "fails several users' jobs at launch, while they run elsewhere";
    let step = format!("see the output of job {last_job} and slurmd's log");
    let evidence = format!("{jobs} jobs in a row of {users} users failed, the last being job {last_job}");
    Fault::new(Check::Launch, "the host", what, &step).evidence(&evidence).counted(last_job.into())
}
