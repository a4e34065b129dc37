//! The controller's probes and metrics. Only a host that has had an incident or is in trouble is named in a label.

use futures::FutureExt;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use sna_api::conditions::{is_false, is_true};
use sna_api::member::PENDING;
use sna_api::{HostPool, NodeSetMember};
use sna_metrics::{ProbeResponse, Registry, Route};
use sna_plan::ConditionType::{
    AddressRoutable, BmcsUsable, ConfigApplied, ConfigValid, Healthy, HostsAlike, Ready, RestApiReachable,
    RolloutHealthy, RoomForNodes, VersionsSupported,
};
use sna_plan::Phase;
use sna_plan::health::Check;
use sna_plan::repair::FaultTotal;

use crate::shared::context::Context;
use crate::shared::election::LeaderScope;
use crate::shared::metrics::{ControllerMetrics, PREFIX};
use crate::shared::troubles;

pub fn answer(context: &Context, route: Route) -> ProbeResponse {
    let has_members = context.members.wait_until_ready().now_or_never().is_some();
    let pools = context.host_pools.borrow().clone().filter(|_| has_members);
    match (route, pools) {
        (Route::Health, _) | (Route::Ready, Some(_)) => Ok("ok".to_owned()),
        // Zeros would read as a fleet that has vanished.
        (_, None) => Err("the controller has not read the members and pools yet".to_owned()),
        (Route::Metrics, Some(pools)) => text(context, pools).map_err(|error| error.to_string()),
    }
}

/// Only a pool's leader reports it, so that sums over replicas are right.
fn text(context: &Context, mut pools: Vec<HostPool>) -> prometheus::Result<String> {
    let (led, mut members) = (context.led(), context.members.state());
    pools.retain(|pool| context.leads_pool(&pool.name_any()));
    members.retain(|member| !member.is_login() && context.leads_pool(member.pool()));
    let clusters = led.cluster_map.iter().flat_map(|cluster_map| &cluster_map.clusters);
    let clusters =
        clusters.map(|name| (name.as_str(), led.term(&LeaderScope::Cluster(name.clone())).is_some()));
    let leaders = leaders(clusters.chain([("", led.term(&LeaderScope::Namespace).is_some())]))?;
    let totals = members.iter().filter_map(|member| {
        let found = context.histories.get(&ObjectRef::new(&member.name_any()).within(context.namespace()))?;
        Some((member.pool().clone(), member.name_any(), found.spec.history.totals(sna_api::now())))
    });
    Ok(fleet(&pools, members.iter().map(|member| &**member))?.text()?
        + &troubles::metrics(&pools, members.iter().map(|member| &**member).collect())?.text()?
        + &incidents(totals)?.text()?
        + &leaders.text()?
        + &context.metrics.counted.text()?)
}

/// Takes the totals of each host, with its pool and its name.
fn incidents(hosts: impl Iterator<Item = (String, String, Vec<FaultTotal>)>) -> prometheus::Result<Registry> {
    let (registry, labels) = (Registry::new(PREFIX), ["pool", "node", "check", "part"]);
    let faults = registry.counter("incidents_total", "A host's incidents, by their first fault.", labels)?;
    let help = "The host's GPUs, times the seconds for which those incidents kept it out.";
    let lost = registry.counter("incident_gpu_seconds_total", help, labels)?;
    for (pool, node, totals) in hosts {
        for total in totals {
            let labels = [&pool, &node, &total.check, &total.part];
            faults.with_label_values(&labels).inc_by(total.faults.into());
            lost.with_label_values(&labels).inc_by(total.gpu_seconds);
        }
    }
    Ok(registry)
}

fn leaders<'a>(led: impl Iterator<Item = (&'a str, bool)>) -> prometheus::Result<Registry> {
    let registry = Registry::new(PREFIX);
    let help = "1 while this replica leads the Slurm cluster of that Slinky Controller; with no name, the \
         rest of the namespace.";
    let leader = registry.gauge("leader", help, ["controller"])?;
    led.for_each(|(controller, leads)| leader.with_label_values(&[controller]).set(leads.into()));
    Ok(registry)
}

fn fleet<'a>(
    pools: &[HostPool],
    members: impl Iterator<Item = &'a NodeSetMember>,
) -> prometheus::Result<Registry> {
    let registry = Registry::new(PREFIX);
    registry.build_info(env!("CARGO_PKG_VERSION"))?;
    let by_phase = registry.gauge("members", "Members by phase.", ["pool", "phase"])?;
    let of_pool = |name, help| registry.gauge(name, help, ["pool"]);
    let totals = [
        of_pool("members_unhealthy", "Members with a fault that calls for a drain.")?,
        of_pool("members_silent", "Members whose agent has stopped renewing its Lease.")?,
        of_pool("members_misconfigured", "Members that could not apply their settings.")?,
        of_pool("cpus", "The members' hardware threads.")?,
        of_pool("gpus", "The members' GPUs.")?,
    ];
    let budget = [
        of_pool("members_updated", "Members that have applied every setting, and owe no reboot or restart.")?,
        of_pool("disruptions", "Members that hold a share of the disruption budget.")?,
        of_pool("disruptions_allowed", "maxUnavailable as a count.")?,
        of_pool("members_in_repair", "Members that hold one of the pool's places for repairs.")?,
        of_pool("members_quarantined", "Members in quarantine.")?,
    ];
    let help = "Members with a finding of that check which does not close the node.";
    let warned = registry.gauge("members_warned", help, ["pool", "check"])?;
    let conditions =
        registry.gauge("pool_condition", "1 while a HostPool's condition is true.", ["pool", "condition"])?;
    let add = |pool: &str, phase: Option<Phase>, amounts: [i64; 5]| {
        for each in Phase::ALL {
            by_phase.with_label_values(&[pool, &each.to_string()]).add((Some(each) == phase).into());
        }
        totals.iter().zip(amounts).for_each(|(total, amount)| total.with_label_values(&[pool]).add(amount));
    };
    for found in pools {
        let name = found.name_any();
        add(&name, None, [0; 5]);
        Check::ALL.iter().for_each(|check| warned.with_label_values(&[name.as_str(), check.name()]).set(0));
        let status = found.status.clone().unwrap_or_default().fleet;
        let amounts = [
            status.updated_hosts as usize,
            status.disruptions.len(),
            status.max_unavailable as usize,
            status.repairs.len(),
            status.quarantined_hosts as usize,
        ];
        for (gauge, amount) in budget.iter().zip(amounts) {
            gauge.with_label_values(&[&name]).set(amount as i64);
        }
        let of_cluster = [Ready, ConfigValid, AddressRoutable, RestApiReachable, RoomForNodes];
        for kind in of_cluster.into_iter().chain([
            ConfigApplied,
            RolloutHealthy,
            VersionsSupported,
            HostsAlike,
            BmcsUsable,
        ]) {
            let holds = found.condition(kind).is_some_and(is_true);
            conditions.with_label_values(&[name.as_str(), kind.into()]).set(holds.into());
        }
    }
    for member in members {
        for check in member.agent().iter().flat_map(|agent| &agent.warnings) {
            warned.with_label_values(&[member.pool().as_str(), check.name()]).inc();
        }
        let failed = |kind| member.condition(kind).filter(|condition| is_false(condition));
        let misconfigured = failed(ConfigApplied).is_some_and(|applied| applied.reason != PENDING);
        let [cpus, gpus] = member.hardware().map_or([0, 0], |found| [found.cpus, found.gpus]).map(i64::from);
        let [unhealthy, silent] =
            [failed(Healthy).is_some(), member.is_silent() && !member.is_switched_off()].map(i64::from);
        add(member.pool(), Some(member.phase()), [unhealthy, silent, misconfigured.into(), cpus, gpus]);
    }
    Ok(registry)
}

/// The rows of the manual's table.
pub fn reference() -> prometheus::Result<String> {
    Ok(fleet(&[HostPool::new("any", Default::default())], [].into_iter())?.reference()
        + &incidents([(String::new(), String::new(), vec![FaultTotal::default()])].into_iter())?.reference()
        + &troubles::reference()?
        + &leaders([("any", false)].into_iter())?.reference()
        + &ControllerMetrics::new()?.counted.reference())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn members_add_up_by_pool_and_an_empty_pool_shows_zeros() {
        let member = |phase: &str| -> NodeSetMember {
            let status = json!({"phase": phase, "hardware": {"cpus": 64, "gpus": 8}});
            serde_json::from_value(json!({"metadata": {}, "spec": {"nodeSet": "gpu"}, "status": status}))
                .unwrap()
        };
        let members = [member("Ready"), member("Ready"), member("A newer phase")];
        let text =
            fleet(&[HostPool::new("cpu", Default::default())], members.iter()).unwrap().text().unwrap();
        for line in [
            r#"members{phase="Ready",pool="gpu"} 2"#,
            r#"members{phase="Unknown",pool="gpu"} 1"#,
            r#"members{phase="Ready",pool="cpu"} 0"#,
            r#"gpus{pool="gpu"} 24"#,
            r#"pool_condition{condition="Ready",pool="cpu"} 0"#,
        ] {
            assert!(text.contains(&format!("\n{PREFIX}_{line}\n")), "no {line} in {text}");
        }
    }
}
