//! Which nodes a partition gains, and which it may let go.

use super::ledger::{aliased, feature};
use super::{Facts, Names, Wait, Wish};

pub(super) struct Membership {
    pub node_sets: Names,
    /// The members that are to carry the partition's feature.
    pub hosts: Names,
    pub wait: Option<Wait>,
    pub wants_details: bool,
}

/// `published` are the NodeSets that the file gives the partition now.
pub(super) fn decide(wish: &Wish, published: &Names, facts: &Facts) -> Membership {
    let Wish { name, definition, .. } = wish;
    let own = feature(name);
    let shown = facts.shown(name);
    let loaded: Names = shown
        .iter()
        .flat_map(|shown| &shown.sets)
        .filter_map(|set| aliased(set))
        .map(str::to_owned)
        .collect();
    let carriers = facts.carrying(&[own.clone()].into());
    let by_set = facts.carrying(&loaded);
    let ordered: Names = facts
        .hosts
        .iter()
        .filter(|(_, host)| host.ordered.contains(&own))
        .map(|(name, _)| name.clone())
        .collect();

    // Until Slurm has let a node go, a job may start there. The node then stays after all.
    let lingers = |host: &&String| {
        carriers.contains(*host)
            || shown.is_some_and(|shown| shown.nodes.contains(*host)) && !by_set.contains(*host)
    };
    let spare_hosts = &(&ordered | &facts.hosts.keys().filter(lingers).cloned().collect()) - &wish.hosts;
    let spare_sets = &(published | &loaded) - &definition.node_sets;

    let staying = &facts.carrying(&definition.node_sets) | &(&carriers & &wish.hosts);
    let leaving = &(&spare_hosts | &facts.carrying(&spare_sets)) - &staying;
    let (mut held, mut jobs) = (Names::new(), Vec::new());
    for job in facts.jobs(name) {
        // A queued job that would find too few nodes is put on hold by Slurm.
        let claimed = if job.needs > staying.len() { leaving.clone() } else { job.named_among(&leaving) };
        if !claimed.is_empty() {
            jobs.push(job.id);
            held.extend(claimed);
        }
    }

    let known = facts.fresh() && facts.slurm.is_some();
    let keeps_set = |set: &&String| {
        !known && published.contains(*set) || !facts.carrying(&[(*set).clone()].into()).is_disjoint(&held)
    };
    let keeps_host = |host: &&String| !known && ordered.contains(*host) || held.contains(*host);
    let node_sets = definition.node_sets.iter().chain(spare_sets.iter().filter(keeps_set)).cloned().collect();
    let hosts: Names = wish.hosts.iter().chain(spare_hosts.iter().filter(keeps_host)).cloned().collect();
    let behind =
        |host: &&String| facts.features(host).is_some() && hosts.contains(*host) != carriers.contains(*host);
    let behind: Names = facts.hosts.keys().filter(behind).cloned().collect();
    let wait = if !held.is_empty() {
        Some(Wait::Departure { nodes: held.clone(), jobs })
    } else if node_sets != definition.node_sets || hosts != wish.hosts {
        Some(Wait::Slurm)
    } else {
        (!behind.is_empty()).then_some(Wait::Agents(behind))
    };
    Membership { wants_details: !spare_sets.is_empty() || !spare_hosts.is_empty(), node_sets, hosts, wait }
}
