//! What the cluster's pods and settings mean for hosts that had no route to pods when they joined.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt};
use sna_api::NodeSetMember;
use sna_api::names::NO_ROUTE_TO_PODS_ANNOTATION;
use sna_slurm::conf::Conf;
use sna_slurm::paths::{self, NetworkedPods, NodeSample};

use super::pools::PoolResults;
use crate::verdicts::unreadable;
use crate::{CheckName, Verdict, ask, within};

pub async fn examine(
    client: &Client,
    members: &[NodeSetMember],
    pools: &BTreeMap<String, PoolResults>,
) -> Vec<(CheckName, Option<String>, Verdict)> {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for member in members.iter().filter(|member| member.has_host() && !member.is_login()) {
        if member.annotations().contains_key(NO_ROUTE_TO_PODS_ANNOTATION) {
            by_pool.entry(member.pool()).or_default().push(member.name_any());
        }
    }
    if by_pool.is_empty() {
        return Vec::new();
    }
    let pods = within(NetworkedPods::read(client, "login,slurmd")).await;
    let mut all = Vec::new();
    for (pool, hosts) in by_pool {
        let judge = judge(client, pools.get(pool), &pods).await;
        for host in hosts {
            all.extend(
                judge(&host).into_iter().map(|verdict| (CheckName::Paths, Some(host.clone()), verdict)),
            );
        }
    }
    all
}

/// Returns the verdicts on a host of the pool.
async fn judge<'a>(
    client: &Client,
    pool: Option<&'a PoolResults>,
    pods: &'a Result<NetworkedPods, String>,
) -> Box<dyn Fn(&str) -> Vec<Verdict> + 'a> {
    let all = |verdict: Verdict| Box::new(move |_: &str| vec![verdict.clone()]);
    let Some(PoolResults { bundle: Some(bundle), nodes, .. }) = pool else {
        return all(Verdict::needs(CheckName::Bundle));
    };
    let pods = match pods {
        Ok(pods) => pods,
        Err(cause) => return all(Verdict::skipped(format!("the pods cannot be listed: {cause}"))),
    };
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let conf = match ask(maps.get_opt(&format!("{}-config", bundle.controller))).await {
        Ok(map) => map.and_then(|map| Some(Conf::parse(map.data?.get("slurm.conf")?))),
        Err(error) => return all(unreadable(&error)),
    };
    let sample = NodeSample::of(nodes.iter().flat_map(|nodes| nodes.values()), &bundle.set_names);
    Box::new(move |host| {
        let own = nodes.as_ref().and_then(|nodes| nodes.get(host));
        let survey = sample.survey(conf.as_ref(), own.map_or(&[], |node| &node.partitions));
        let groups = survey.groups.into_iter().chain(pods.groups());
        let unreached: Vec<_> = groups.filter(|group| pods.contain(group)).collect();
        let verdict = |fault: paths::PathFault| {
            let fix = format!(
                "{}. `join` found this, so if the network has changed since, remove the member's annotation \
                 {NO_ROUTE_TO_PODS_ANNOTATION}",
                fault.fix
            );
            (if fault.harms_jobs { Verdict::failed } else { Verdict::warning })(fault.message, fix)
        };
        match paths::node_faults(survey.relaying, &unreached) {
            faults if !faults.is_empty() => faults.into_iter().map(verdict).collect(),
            _ if nodes.is_none() => vec![Verdict::needs(CheckName::Slurmrestd)],
            _ => vec![Verdict::ok("the host has no route to pods, and nothing in the cluster needs one")],
        }
    })
}
