//! How far this host's clock is from the API server's.

use sna_plan::health::{Check, Fault, Policy, ProbeVerdict};

use crate::check::HealthCheck;
use crate::probe::Probe;
use crate::setup::ProbeContext;

#[derive(Default)]
pub struct ClockCheck;

impl HealthCheck for ClockCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let limit = policy.max_clock_skew().as_secs();
        vec![Probe::following("clock", &context.clock_skew, move |skew| verdict(skew, limit))]
    }
}

fn verdict(skew: Option<i64>, limit: u64) -> ProbeVerdict {
    let Some(skew) = skew else { return ProbeVerdict::Partial(Vec::new()) };
    let what = format!("is more than {limit} s from the API server's");
    let fault = Fault::new(Check::Clock, "the clock", &what, "check time synchronisation on both");
    (skew.unsigned_abs() > limit).then(|| fault.evidence(&format!("the difference is {skew} s"))).into()
}
