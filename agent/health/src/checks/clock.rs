//! How far this host's clock is from the API server's.

use std::future::ready;
use std::time::Duration;

use futures::stream;
use sna_plan::health::{Check, Fault, Policy, ProbeVerdict};
use tokio::sync::watch;

use crate::check::HealthCheck;
use crate::probe::Probe;
use crate::setup::ProbeContext;

#[derive(Default)]
pub struct ClockCheck;

impl HealthCheck for ClockCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let (skew, changes) = (context.clock_skew.clone(), context.clock_skew.clone());
        let limit = policy.max_clock_skew().as_secs();
        let next =
            async |mut skew: watch::Receiver<_>| skew.changed().await.ok().map(|()| (Duration::ZERO, skew));
        let probe = Probe::new("clock", move |_| ready(verdict(*skew.borrow(), limit)));
        vec![probe.woken_by(move || stream::unfold(changes.clone(), next))]
    }
}

fn verdict(skew: Option<i64>, limit: u64) -> ProbeVerdict {
    let Some(skew) = skew else { return ProbeVerdict::Partial(Vec::new()) };
    let what = format!("is more than {limit} s from the API server's");
    let fault = Fault::new(Check::Clock, "the clock", &what, "check time synchronisation on both");
    (skew.unsigned_abs() > limit).then_some(fault).into()
}
