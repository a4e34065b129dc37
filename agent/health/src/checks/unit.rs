//! Whether the systemd units in `units` are active.

use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use sna_plan::health::{Check, Fault, Policy, ProbeVerdict};

use crate::check::HealthCheck;
use crate::probe::{DEADLINE, Probe};
use crate::setup::{ProbeContext, UnitState};

#[derive(Default)]
pub struct UnitCheck;

impl HealthCheck for UnitCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let probe = |name: String| {
            let (units, followed) = (context.units.clone(), (context.units.clone(), name.clone()));
            Probe::new(format!("unit:{name}"), move |_| verdict(units.state(&name), name.clone()))
                .woken_by(move || followed.0.changes(&followed.1).map(|()| Duration::ZERO))
        };
        policy.units.iter().flatten().map(|name| probe(full_name(name))).collect()
    }
}

async fn verdict(state: BoxFuture<'static, UnitState>, name: String) -> ProbeVerdict {
    let fault =
        |what| Fault::new(Check::Unit, &name, what, &format!("see `systemctl status {name}`")).definite();
    match tokio::time::timeout(DEADLINE, state).await.unwrap_or(UnitState::Unknown) {
        UnitState::Active => None.into(),
        UnitState::NotActive => Some(fault("is not active")).into(),
        UnitState::ShuttingDown => ProbeVerdict::Partial(Vec::new()),
        UnitState::Unknown => {
            let fault = fault("cannot be checked, because systemd does not answer");
            ProbeVerdict::Partial(vec![fault.minor().immediate()])
        }
    }
}

/// D-Bus takes no short names.
fn full_name(name: &str) -> String {
    const TYPES: &str = "service socket target mount automount swap timer path device slice scope";
    let typed = name.rsplit_once('.').is_some_and(|(_, kind)| TYPES.split(' ').any(|known| known == kind));
    if typed { name.to_owned() } else { format!("{name}.service") }
}
