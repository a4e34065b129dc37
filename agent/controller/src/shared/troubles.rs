//! The metrics from which an alert says which hosts it is about, and why.

use std::collections::HashMap;

use kube::ResourceExt;
use sna_api::conditions::is_false;
use sna_api::member::PENDING;
use sna_api::{HostPool, NodeSetMember};
use sna_metrics::Registry;
use sna_plan::ConditionType::{ConfigApplied, Healthy, Ready};
use sna_plan::{Phase, one_line};

use crate::shared::metrics::PREFIX;

/// For each pool and trouble, so that an outage of a whole fleet adds few series.
const MAX_HOSTS: usize = 20;
const MAX_CAUSE_CHARS: usize = 300;

fn of_member(member: &NodeSetMember) -> Vec<(&'static str, &str)> {
    let said = |kind| member.condition(kind).map_or("", |condition| &condition.message);
    let failed = |kind| member.condition(kind).filter(|condition| is_false(condition));
    let whole = [
        ("unhealthy", failed(Healthy).is_some(), Healthy),
        ("quarantined", member.work().is_some_and(|work| work.quarantined), Ready),
        ("silent", member.is_silent() && !member.is_switched_off(), Ready),
        (
            "misconfigured",
            failed(ConfigApplied).is_some_and(|applied| applied.reason != PENDING),
            ConfigApplied,
        ),
        ("down", member.phase() == Phase::Down, Ready),
    ];
    let whole =
        whole.into_iter().filter(|(_, holds, _)| *holds).map(|(trouble, _, kind)| (trouble, said(kind)));
    let warnings = member.agent().into_iter().flat_map(|agent| &agent.warnings);
    whole.chain(warnings.map(|check| (check.name(), said(Healthy)))).collect()
}

pub fn metrics(pools: &[HostPool], mut members: Vec<&NodeSetMember>) -> prometheus::Result<Registry> {
    let registry = Registry::new(PREFIX);
    let help = "1 for up to 20 members of a pool that are unhealthy, quarantined, silent, misconfigured or down, or \
         have a warning from the check of that name.";
    let of_members = registry.gauge("member_trouble", help, ["pool", "node", "trouble", "cause"])?;
    let help = "1 for a HostPool's condition that is false, with its message.";
    let of_pools = registry.gauge("pool_trouble", help, ["pool", "condition", "cause"])?;
    members.sort_by_key(|member| &member.metadata.name);
    let mut counts = HashMap::<_, usize>::new();
    for member in members {
        for (trouble, cause) in of_member(member) {
            let count = counts.entry((member.pool(), trouble)).or_default();
            *count += 1;
            if *count <= MAX_HOSTS {
                let (node, cause) = (member.name_any(), one_line(cause, MAX_CAUSE_CHARS));
                of_members.with_label_values(&[member.pool().as_str(), &node, trouble, &cause]).set(1);
            }
        }
    }
    for pool in pools {
        let failed = pool.status.iter().flat_map(|status| &status.conditions).filter(|it| is_false(it));
        // Its message counts the hosts of a rollout, which would make a new series for each.
        for condition in failed.filter(|it| it.type_ != <&str>::from(ConfigApplied)) {
            let cause = one_line(&condition.message, 2 * MAX_CAUSE_CHARS);
            of_pools.with_label_values(&[&pool.name_any(), &condition.type_, &cause]).set(1);
        }
    }
    Ok(registry)
}

/// A metric without a series has no row in the manual.
pub fn reference() -> prometheus::Result<String> {
    let (mut pool, mut member) =
        (HostPool::new("any", Default::default()), NodeSetMember::new("any", Default::default()));
    pool.status.get_or_insert_default().conditions.push(sna_api::conditions::new(Ready, Some(false), "", ""));
    member.status.get_or_insert_default().phase = Some(Phase::Down);
    Ok(metrics(&[pool], vec![&member])?.reference())
}
