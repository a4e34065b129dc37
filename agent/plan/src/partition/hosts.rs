//! Which nodes a partition gains, and which it may let go.

use super::names::{MARKERS, feature};
use super::{DesiredPartition, NameSet, PartitionInputs, Wait};

pub(super) struct Membership {
    pub node_sets: NameSet,
    /// The members that are to carry the partition's feature.
    pub hosts: NameSet,
    pub wait: Option<Wait>,
    pub wants_details: bool,
}

/// `published` are the NodeSets that slurm.conf gives the partition now.
pub(super) fn decide(
    desired: &DesiredPartition,
    published: &NameSet,
    inputs: &PartitionInputs,
) -> Membership {
    let DesiredPartition { name, definition, .. } = desired;
    let own = feature(name);
    let observed = inputs.observed(name);
    let sets = observed.iter().flat_map(|observed| &observed.sets);
    let loaded: NameSet = sets.filter(|set| !MARKERS.contains(&set.as_str())).cloned().collect();
    let carriers = inputs.carrying(&[own.clone()].into());
    let by_set = inputs.carrying(&loaded);
    let assigned = inputs.hosts.iter().filter(|(_, host)| host.assigned.contains(&own));
    let assigned: NameSet = assigned.map(|(name, _)| name.clone()).collect();

    // Until Slurm has let a node go, a job may start there. The node then stays after all.
    let lingers = |host: &&String| {
        carriers.contains(*host)
            || observed.is_some_and(|observed| observed.nodes.contains(*host)) && !by_set.contains(*host)
    };
    let spare_hosts = &(&assigned | &inputs.hosts.keys().filter(lingers).cloned().collect()) - &desired.hosts;
    let spare_sets = &(published | &loaded) - &definition.node_sets;

    let staying = &inputs.carrying(&definition.node_sets) | &(&carriers & &desired.hosts);
    let leaving = &(&spare_hosts | &inputs.carrying(&spare_sets)) - &staying;
    let (mut held, mut jobs) = (NameSet::new(), Vec::new());
    for job in inputs.jobs(name) {
        // A queued job that would find too few nodes is put on hold by Slurm.
        let claimed = if job.needs > staying.len() { leaving.clone() } else { job.named_among(&leaving) };
        if !claimed.is_empty() {
            jobs.push(job.id);
            held.extend(claimed);
        }
    }

    let known = inputs.fresh() && inputs.slurm.is_some();
    let keeps_set = |set: &&String| {
        !known && published.contains(*set) || !inputs.carrying(&[(*set).clone()].into()).is_disjoint(&held)
    };
    let keeps_host = |host: &&String| !known && assigned.contains(*host) || held.contains(*host);
    let node_sets = definition.node_sets.iter().chain(spare_sets.iter().filter(keeps_set)).cloned().collect();
    let hosts: NameSet = desired.hosts.iter().chain(spare_hosts.iter().filter(keeps_host)).cloned().collect();
    let behind =
        |host: &&String| inputs.features(host).is_some() && hosts.contains(*host) != carriers.contains(*host);
    let behind: NameSet = inputs.hosts.keys().filter(behind).cloned().collect();
    let wait = if !held.is_empty() {
        Some(Wait::Departure { nodes: held.clone(), jobs })
    } else if node_sets != definition.node_sets || hosts != desired.hosts {
        Some(Wait::SlurmUnknown)
    } else {
        (!behind.is_empty()).then_some(Wait::Agents(behind))
    };
    Membership { wants_details: !spare_sets.is_empty() || !spare_hosts.is_empty(), node_sets, hosts, wait }
}
