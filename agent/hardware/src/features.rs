//! Slurm features that describe the hardware.

use std::collections::BTreeSet;

use crate::Inventory;
use crate::display::word;
use crate::rdma::RdmaFabric;

impl Inventory {
    /// Sorted, and independent of link state, so that a flapping port changes nothing.
    ///
    /// A host belongs to every NodeSet whose name it carries as a feature. Each of these has an
    /// underscore, which Kubernetes allows in no NodeSet's name.
    pub fn features(&self) -> Vec<String> {
        let mut features = BTreeSet::new();
        let mut add = |prefix: &str, name: &str| {
            let safe = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if (1..=32).contains(&name.len()) && name.chars().all(safe) {
                features.insert(format!("{prefix}_{name}"));
            }
        };
        add("cpu", &word(&self.cpu.vendor));
        add("cpu", self.cpu.microarchitecture.as_deref().unwrap_or_default());
        for (flag, name) in [("avx2", "avx2"), ("avx512f", "avx512"), ("amx_tile", "amx"), ("sve", "sve")] {
            if self.cpu.instruction_sets.iter().any(|set| set == flag) {
                add("cpu", name);
            }
        }
        for gpu in &self.gpus {
            add("gpu", &word(&gpu.vendor));
            add("gpu", gpu.family.as_deref().unwrap_or_default());
        }
        for port in self.rdma.iter().flat_map(|adapter| &adapter.ports) {
            if port.fabric != RdmaFabric::Unknown {
                add("fabric", &word(&port.fabric));
            }
        }
        features.into_iter().collect()
    }
}
