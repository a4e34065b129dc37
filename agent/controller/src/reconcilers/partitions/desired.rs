//! Resolves a Partition's names and selectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use sna_api::member::RecordPresence;
use sna_api::{NodeSetMember, Partition};
use sna_plan::partition::{
    Definition, DesiredPartition, NameSet, PartitionHost, PartitionProblem, PartitionReason,
};

use crate::shared::context::Context;
use crate::shared::slinky::{NodeSet, SlinkyObjects, slurm_name};

/// Empty if that cannot be told. Once published, a partition stays with its Controller.
pub fn controller_of(partition: &Partition, objects: &SlinkyObjects) -> String {
    let only = match objects.controllers.as_slice() {
        [only] => Some(only.name_any()),
        _ => None,
    };
    let published = partition.status.as_ref().and_then(|status| status.controller.clone());
    published.or(partition.spec.controller.clone()).or(only).unwrap_or_default()
}

/// The cluster's members, less the sidecars: a pod's features are Slinky's.
pub fn members(context: &Context, objects: &SlinkyObjects, controller: &str) -> Vec<Arc<NodeSetMember>> {
    let mut pools: NameSet = objects.node_sets_of(controller).map(ResourceExt::name_any).collect();
    // A host outlives its NodeSet.
    let connected = context.pools.borrow().clone().into_iter();
    pools.extend(connected.filter_map(|(name, pool)| (pool.bundle.controller == controller).then_some(name)));
    let mut members = context.members.state();
    members.retain(|member| pools.contains(member.pool()) && member.pod().is_none() && !member.is_login());
    members
}

pub fn hosts(members: &[Arc<NodeSetMember>]) -> BTreeMap<String, PartitionHost> {
    let host = |member: &NodeSetMember| {
        let assigned = member.spec.partition_features().iter().map(|feature| feature.as_str().to_owned());
        let mirror = member.mirror().filter(|mirror| mirror.record == RecordPresence::Found);
        let features = mirror.map(|mirror| mirror.features.iter().cloned().collect());
        PartitionHost { assigned: assigned.collect(), features }
    };
    members.iter().map(|member| (member.name_any(), host(member))).collect()
}

pub fn partition(
    partition: &Partition,
    objects: &SlinkyObjects,
    controller: &str,
    members: &[Arc<NodeSetMember>],
) -> DesiredPartition {
    let spec = &partition.spec;
    let sets: Vec<&NodeSet> = objects.node_sets_of(controller).collect();
    let ((node_sets, hosts), problem) = match select(partition, controller, &sets, members) {
        Ok(selected) => (selected, None),
        Err(problem) => (Default::default(), Some(problem)),
    };

    let options = spec.options.clone().unwrap_or_default();
    DesiredPartition {
        name: partition.name_any(),
        definition: Definition { node_sets, state: spec.state.unwrap_or_default(), options },
        hosts,
        problem,
        deleted: partition.is_deleted(),
        reached: partition.status.as_ref().and_then(|status| status.reached_state),
    }
}

/// The NodeSets' names in Slurm, and the members'.
fn select(
    partition: &Partition,
    controller: &str,
    sets: &[&NodeSet],
    members: &[Arc<NodeSetMember>],
) -> Result<(NameSet, NameSet), PartitionProblem> {
    let spec = &partition.spec;
    if spec.controller.as_ref().is_some_and(|named| named != controller) {
        let message = format!(
            "The partition already exists under the Controller {controller}. To move it, delete the \
             Partition and create it again."
        );
        return Err(PartitionProblem { reason: PartitionReason::OtherController, message });
    }
    let named = spec.node_sets.iter().map(|name| {
        let by_object = sets.iter().find(|set| set.name_any() == *name);
        let set = by_object.or(sets.iter().find(|set| slurm_name(set) == *name));
        set.map(|set| slurm_name(set)).ok_or_else(|| PartitionProblem {
            reason: PartitionReason::NodeSetNotFound,
            message: format!(
                "The Controller {controller} has no NodeSet {name}. Set spec.nodeSets to names from \
                 `kubectl get nodesets`."
            ),
        })
    });
    let mut node_sets = named.collect::<Result<NameSet, _>>()?;
    if let Some(selector) = selector("nodeSetSelector", spec.node_set_selector.as_ref())? {
        node_sets.extend(sets.iter().filter(|set| selector.matches(set.labels())).map(|set| slurm_name(set)));
    }
    let selector = selector("memberSelector", spec.member_selector.as_ref())?;
    let hosts = members
        .iter()
        .filter(|member| selector.as_ref().is_some_and(|selector| selector.matches(member.labels())));
    Ok((node_sets, hosts.map(|member| member.name_any()).collect()))
}

fn selector(field: &str, given: Option<&LabelSelector>) -> Result<Option<Selector>, PartitionProblem> {
    let selector = given.cloned().map(Selector::try_from).transpose();
    selector.map_err(|error| {
        PartitionReason::InvalidSelector.problem(format!("spec.{field} is not valid: {error}."))
    })
}
