//! Resolves a Partition's names and selectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use sna_api::member::RecordPresence;
use sna_api::{NodeSetMember, Partition};
use sna_plan::partition::{Definition, Host, Names, Refusal, Wish};

use crate::context::Context;
use crate::slinky::{NodeSet, Release, slurm_name};

/// Empty if that cannot be told. Once published, a partition stays with its Controller.
pub fn controller_of(partition: &Partition, release: &Release) -> String {
    let only = match release.controllers.as_slice() {
        [only] => Some(only.name_any()),
        _ => None,
    };
    let published = partition.status.as_ref().and_then(|status| status.controller.clone());
    published.or(partition.spec.controller.clone()).or(only).unwrap_or_default()
}

/// The cluster's members, less the sidecars: a pod's features are Slinky's.
pub fn members(context: &Context, release: &Release, controller: &str) -> Vec<Arc<NodeSetMember>> {
    let mut pools: Names = release.node_sets_of(controller).map(ResourceExt::name_any).collect();
    // A host outlives its NodeSet.
    let links = context.pools.borrow().clone();
    pools.extend(
        links.into_iter().filter(|(_, link)| link.bundle.controller == controller).map(|(pool, _)| pool),
    );
    let mut members = context.members.state();
    members.retain(|member| pools.contains(member.pool()) && member.pod().is_none());
    members
}

pub fn hosts(members: &[Arc<NodeSetMember>]) -> BTreeMap<String, Host> {
    let host = |member: &NodeSetMember| Host {
        ordered: member.spec.partition_features().iter().map(|feature| feature.as_str().to_owned()).collect(),
        features: member
            .mirror()
            .filter(|mirror| mirror.record == RecordPresence::Found)
            .map(|mirror| mirror.features.iter().cloned().collect()),
    };
    members.iter().map(|member| (member.name_any(), host(member))).collect()
}

pub fn wish(
    partition: &Partition,
    release: &Release,
    controller: &str,
    members: &[Arc<NodeSetMember>],
) -> Wish {
    let spec = &partition.spec;
    let sets: Vec<&NodeSet> = release.node_sets_of(controller).collect();
    let ((node_sets, hosts), refusal) = match select(partition, controller, &sets, members) {
        Ok(selected) => (selected, None),
        Err(refusal) => (Default::default(), Some(refusal)),
    };

    Wish {
        name: partition.name_any(),
        definition: Definition {
            node_sets,
            state: spec.state.unwrap_or_default(),
            options: spec.options.clone().unwrap_or_default(),
        },
        hosts,
        refusal,
        deleted: partition.metadata.deletion_timestamp.is_some(),
        reached: partition.status.as_ref().and_then(|status| status.reached_state),
    }
}

/// The NodeSets' names in Slurm, and the members'.
fn select(
    partition: &Partition,
    controller: &str,
    sets: &[&NodeSet],
    members: &[Arc<NodeSetMember>],
) -> Result<(Names, Names), Refusal> {
    let spec = &partition.spec;
    if spec.controller.as_ref().is_some_and(|named| named != controller) {
        let message =
            format!("The partition is in the Controller {controller}. Delete the Partition to move it.");
        return Err(Refusal { reason: "OtherController", message });
    }
    let named = spec.node_sets.iter().map(|name| {
        let set = sets.iter().find(|set| set.name_any() == *name).or(sets.iter().find(|set| slurm_name(set) == *name));
        set.map(|set| slurm_name(set)).ok_or_else(|| Refusal {
            reason: "NodeSetNotFound",
            message: format!("The Controller {controller} has no NodeSet {name}. See `kubectl get nodesets`, and mend spec.nodeSets."),
        })
    });
    let mut node_sets = named.collect::<Result<Names, _>>()?;
    if let Some(selector) = selector("nodeSetSelector", spec.node_set_selector.as_ref())? {
        node_sets.extend(sets.iter().filter(|set| selector.matches(set.labels())).map(|set| slurm_name(set)));
    }
    let selector = selector("memberSelector", spec.member_selector.as_ref())?;
    let hosts = members
        .iter()
        .filter(|member| selector.as_ref().is_some_and(|selector| selector.matches(member.labels())));
    Ok((node_sets, hosts.map(|member| member.name_any()).collect()))
}

fn selector(field: &str, given: Option<&LabelSelector>) -> Result<Option<Selector>, Refusal> {
    let selector = given.cloned().map(Selector::try_from).transpose();
    selector.map_err(|error| Refusal {
        reason: "InvalidSelector",
        message: format!("Mend spec.{field}: {error}."),
    })
}
