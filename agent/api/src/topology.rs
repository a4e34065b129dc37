//! The fields by which pools ask for topology, and by which hosts are told where they are.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::topology::LinkLayer;

/// On a member and on its Node. The tier's number follows.
pub const TIER_LABEL_PREFIX: &str = "topology.slurm-node-agent.io/tier-";
/// Slinky's, on a Node.
pub const SLINKY_ANNOTATION: &str = "topology.slinky.slurm.net/spec";
pub const FILE: &str = "topology.yaml";

/// Our own ConfigMap, which holds the original of a Slinky Controller's [`FILE`].
pub fn config_map(controller: &str) -> String {
    format!("sna-topology-{controller}")
}

/// The ConfigMap that Slinky's chart makes of its value `configFiles`. slurmctld gets [`FILE`] from there.
pub fn chart_config_map(controller: &str) -> String {
    format!("{controller}-config-extra")
}

/// Tells our [`FILE`] from one of the site's own.
pub fn is_ours(text: &str) -> bool {
    text.starts_with(sna_plan::topology::FILE_HEADER)
}

pub fn tier_feature(tier: usize, switch: &str) -> String {
    format!("tier{tier}_{switch}")
}

pub fn is_tier_feature(feature: &str) -> bool {
    let tier = feature.strip_prefix("tier").and_then(|rest| rest.split_once('_'));
    tier.is_some_and(|(tier, _)| tier.parse::<u8>().is_ok())
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologySpec {
    /// The network that places hosts: ethernet or infiniband. Default: InfiniBand on a host that has
    /// seen such a switch, else Ethernet.
    pub fabric: Option<LinkLayer>,
    /// The interfaces or InfiniBand adapters that count, such as `ens1*` or `mlx5_0`. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 64), pattern(r"^[^*]*\*?$")))]
    pub interfaces: Vec<String>,
    /// The tiers that hosts cannot see: each higher switch with those under it, such as
    /// `spine1: ["leaf[01-08]"]`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub switches: BTreeMap<String, Vec<String>>,
    /// Use the tree in every partition that names no topology. Slurm then gives no multi-node job
    /// to a node outside the tree, such as a pod or a host of a pool without `topology`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_default: bool,
    /// The hosts in a full NVLink block. Default: as many as the largest has.
    #[schemars(range(min = 1, max = 4096))]
    pub block_size: Option<u32>,
}

/// Whether `interfaces` has `port`, which is an interface, or `ADAPTER/PORT`.
pub fn counts(interfaces: &[String], port: &str) -> bool {
    let matches = |pattern: &String| match pattern.strip_suffix('*') {
        Some(start) => port.starts_with(start),
        None => port == pattern || port.split('/').next() == Some(pattern),
    };
    interfaces.is_empty() || interfaces.iter().any(matches)
}

// Every field is always written, since the controller writes these by a merge patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopologyStatus {
    /// Whether Slurm has every host where it belongs, and uses the tree.
    pub ready: bool,
    /// Why, in a word.
    pub reason: String,
    /// Why, and what mends it.
    pub message: String,
    /// The ConfigMap that holds topology.yaml.
    pub config_map: String,
    /// Hosts whose place is known.
    pub placed_hosts: u32,
    /// Hosts that have seen no switch.
    pub unplaced_hosts: u32,
    /// Hosts whose record in Slurm does not show their place yet.
    pub pending_hosts: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopologyAssignment {
    /// The host's switches, tier 1 first. Empty until it has seen one.
    #[schemars(length(max = 16), inner(length(max = 56)))]
    pub tiers: Vec<String>,
    /// Its NVLink block, which is tier 0.
    #[schemars(length(max = 56))]
    pub block: String,
    /// The node's Topology. Empty while Slurm cannot take one.
    #[schemars(length(max = 512), pattern(r"^[A-Za-z0-9._:,-]*$"))]
    pub topology: String,
}

impl TopologyAssignment {
    /// The block and the switches, each with its tier.
    pub fn by_tier(&self) -> impl Iterator<Item = (usize, &str)> {
        let names = [&self.block].into_iter().chain(&self.tiers).map(String::as_str);
        names.enumerate().filter(|(_, name)| !name.is_empty())
    }

    /// Less any that is a NodeSet's name, which would put the host in that set.
    pub fn features(&self, set_names: &[String]) -> Vec<String> {
        let features = self.by_tier().map(|(tier, name)| tier_feature(tier, name));
        features.filter(|feature| !set_names.contains(feature)).collect()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.by_tier().map(|(tier, name)| (format!("{TIER_LABEL_PREFIX}{tier}"), name.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_feature_is_a_node_sets_name() {
        let (tiers, block) = (vec!["a".into(), "b".into()], "c".into());
        let place = TopologyAssignment { tiers, block, ..TopologyAssignment::default() };
        assert_eq!(place.features(&["tier1_a".into()]), ["tier0_c", "tier2_b"]);
    }

    #[test]
    fn interfaces_match_by_name_adapter_or_start() {
        let interfaces = ["ens1*".into(), "mlx5_1".into()];
        let ports = ["ens1f0", "eno1", "mlx5_1/1", "mlx5_10/1"];
        assert_eq!(ports.map(|port| counts(&interfaces, port)), [true, false, true, false]);
    }
}
