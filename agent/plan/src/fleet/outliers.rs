//! Finds the hosts whose firmware, drivers or links differ from those of most hosts of their model.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each is empty if unknown. Where a host's devices differ, it lists every value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HostTraits {
    /// The machine's product name.
    #[schemars(length(max = 64))]
    pub model: String,
    /// The BIOS's version.
    #[schemars(length(max = 64))]
    pub bios: String,
    /// The operating system's PRETTY_NAME.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub os: String,
    /// The kernel's release.
    #[schemars(length(max = 64))]
    pub kernel: String,
    /// The GPU driver's version.
    #[schemars(length(max = 64))]
    pub gpu_driver: String,
    /// The GPUs' VBIOS version.
    #[schemars(length(max = 64))]
    pub gpu_firmware: String,
    /// The GPUs' PCIe lanes.
    #[schemars(length(max = 64))]
    pub gpu_link_width: String,
    /// The RDMA adapters' firmware version.
    #[schemars(length(max = 64))]
    pub rdma_firmware: String,
    /// The RDMA adapters' PCIe lanes.
    #[schemars(length(max = 64))]
    pub rdma_link_width: String,
    /// The slowest DIMM's speed.
    #[schemars(length(max = 64))]
    pub memory_speed: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outlier<'a> {
    pub host: &'a str,
    pub what: &'static str,
    pub has: &'a str,
    pub usual: &'a str,
}

impl HostTraits {
    pub const MAX_CHARS: usize = 64;
    /// Between the values of devices that differ.
    pub const SEPARATOR: &str = " and ";

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn compared(&self) -> [(&'static str, &str); 9] {
        [
            ("BIOS", &self.bios),
            ("OS", &self.os),
            ("kernel", &self.kernel),
            ("GPU driver", &self.gpu_driver),
            ("GPU firmware", &self.gpu_firmware),
            ("GPU link width", &self.gpu_link_width),
            ("RDMA firmware", &self.rdma_firmware),
            ("RDMA link width", &self.rdma_link_width),
            ("memory speed", &self.memory_speed),
        ]
    }
}

/// Each of the `hosts` is a name, its traits, and its CPU and GPU models. Only like machines are compared.
pub fn outliers<'a, M: Ord + Copy>(
    hosts: impl Iterator<Item = (&'a str, &'a HostTraits, M)>,
) -> Vec<Outlier<'a>> {
    let mut groups = BTreeMap::<_, BTreeMap<&str, Vec<&str>>>::new();
    for (host, traits, models) in hosts {
        for (what, value) in traits.compared().into_iter().filter(|(_, value)| !value.is_empty()) {
            groups.entry((&traits.model, models, what)).or_default().entry(value).or_default().push(host);
        }
    }
    let mut found = Vec::new();
    for ((.., what), values) in groups {
        // Nearer to a tie, the site is more likely to be halfway through an update of its own.
        let all: usize = values.values().map(Vec::len).sum();
        let Some((usual, _)) = values.iter().find(|(_, hosts)| 3 * hosts.len() >= 2 * all) else { continue };
        for (has, hosts) in values.iter().filter(|(value, _)| *value != usual) {
            found.extend(hosts.iter().map(|host| Outlier { host, what, has, usual }));
        }
    }
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is its model and then its BIOS.
    fn odd(hosts: &[&'static str]) -> Vec<String> {
        let traits = |host: &&str| {
            let (model, bios) = host.split_once(' ').unwrap();
            HostTraits { model: model.into(), bios: bios.into(), ..HostTraits::default() }
        };
        let all: Vec<_> = hosts.iter().map(traits).collect();
        let found = outliers(hosts.iter().zip(&all).map(|(name, traits)| (*name, traits, ())));
        found.iter().map(|it| format!("{} {} for {}", it.what, it.has, it.usual)).collect()
    }

    #[test]
    fn a_host_is_compared_with_a_clear_majority_of_its_model() {
        assert_eq!(odd(&["a 2", "a 1", "a 2"]), ["BIOS 1 for 2"]);
        assert_eq!(odd(&["a 2", "a 2", "a 2", "b 7", "a "]), [""; 0]);
        assert_eq!(odd(&["a 1", "a 2"]), [""; 0]);
        assert_eq!(odd(&["a 1", "a 1", "a 2", "a 2", "a 2"]), [""; 0]);
    }
}
