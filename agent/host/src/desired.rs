//! What the record should be: the bundle, the host's settings and the member's spec, laid over the
//! hardware.

use std::collections::BTreeSet;

use sna_api::Bundle;
use sna_api::member::{MemberSpec, Resources};
use sna_api::names::Feature;
use sna_hardware::{GresDevice, Inventory};
use sna_plan::health::memory_tolerance_mib;
use sna_plan::node::LiveAttributes;

use crate::gres::GpuOffer;
use crate::settings::Settings;

pub struct RecordSources<'a> {
    pub node: &'a str,
    pub bundle: &'a Bundle,
    pub settings: &'a Settings,
    pub spec: &'a MemberSpec,
    pub inventory: &'a Inventory,
}

impl RecordSources<'_> {
    pub fn reserved_mib(&self) -> u64 {
        self.settings.reserved.memory_mib.unwrap_or(self.bundle.node.reserved_memory_mib)
    }

    pub fn features(&self) -> Vec<Feature> {
        let Self { bundle, settings, spec, inventory, .. } = self;
        // A discovered feature that is also a NodeSet's name would put the host in that set.
        let discovered = inventory.features().into_iter().filter(|feature| {
            !bundle.set_names.contains(feature) && (settings.offers_gpus() || !feature.starts_with("gpu_"))
        });
        let placed =
            spec.topology_assignment().into_iter().flat_map(|place| place.features(&bundle.set_names));
        let own = [bundle.set_name.clone()].into_iter().chain(discovered).chain(placed);
        let own = own.filter_map(|name| name.try_into().ok());
        let asked =
            [&bundle.node.features, &settings.node.features, &spec.features].into_iter().flatten().cloned();
        let asked = asked.chain(spec.partition_features().iter().cloned());
        own.chain(asked).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn attributes(&self) -> LiveAttributes {
        let Self { bundle, settings, spec, .. } = self;
        let is_set = |topology: &String| !topology.is_empty();
        let assigned = spec.topology_assignment().map(|place| place.topology.clone()).filter(is_set);
        LiveAttributes {
            features: self.features().iter().map(|feature| feature.as_str().to_owned()).collect(),
            weight: settings.node.weight.or(bundle.node.weight),
            topology: spec.topology.clone().or(assigned).or(bundle.node.topology.clone()).filter(is_set),
        }
    }

    pub fn gres(&self) -> Vec<GresDevice> {
        self.gpu_offer().devices()
    }

    fn gpu_offer(&self) -> GpuOffer<'_> {
        GpuOffer::new(self.node, self.bundle, self.inventory, self.settings.offers_gpus())
    }

    /// `physical_mib` is what slurmd will report, which RealMemory must never exceed.
    pub fn resources(&self, physical_mib: u64) -> Result<Resources, String> {
        let Self { bundle, settings, inventory, .. } = self;
        let memory = match inventory.memory.host_mib {
            0 => physical_mib,
            discovered => discovered.min(physical_mib),
        };
        let reserved_mib = self.reserved_mib();
        // A kernel or firmware update moves MemTotal a little, and any shortfall invalidates the node.
        let offered = memory.saturating_sub(memory_tolerance_mib(memory)).saturating_sub(reserved_mib);
        let offered = offered / Resources::MEMORY_STEP_MIB * Resources::MEMORY_STEP_MIB;
        if offered == 0 {
            return Err(format!(
                "reserving {reserved_mib} MiB leaves jobs none of the host's {memory} MiB: lower reserved.memoryMiB"
            ));
        }
        let reserved_cores = settings.reserved.cores.unwrap_or(bundle.node.reserved_cores);
        if reserved_cores > 0 && reserved_cores >= inventory.cpu.cores {
            let cores = inventory.cpu.cores;
            return Err(format!(
                "reserving {reserved_cores} cores leaves jobs none of the host's {cores}: lower reserved.cores"
            ));
        }
        let most = bundle.node.max_memory_mib.filter(|most| *most > 0);
        Ok(Resources {
            real_memory_mib: most.map_or(offered, |most| most.min(offered)),
            reserved_cores,
            tmp_disk_mib: bundle.node.tmp_disk_mib,
            ..self.gpu_offer().resources()?
        })
    }

    /// The host's own part of gres.conf.
    pub fn gres_lines(&self, with_details: bool) -> String {
        self.gpu_offer().lines(with_details)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resources(host_mib: u64, reserved_mib: u64) -> Result<Resources, String> {
        let (mut bundle, mut inventory) = (Bundle::default(), Inventory::default());
        bundle.node.reserved_memory_mib = reserved_mib;
        inventory.memory.host_mib = host_mib;
        let (settings, spec) = Default::default();
        RecordSources { node: "n1", bundle: &bundle, settings: &settings, spec: &spec, inventory: &inventory }
            .resources(1 << 30)
    }

    #[test]
    fn memory_has_headroom_yet_a_lost_dimm_shows() {
        let declared = resources(515_000, 0).unwrap().real_memory_mib;
        assert!(declared < 515_000 - 1 && declared > 515_000 - 16_384, "{declared}");
        assert_eq!(resources(515_000, 8192).unwrap().real_memory_mib, declared - 8192);
        assert!(resources(4096, 4096).unwrap_err().contains("lower reserved.memoryMiB"));
    }
}
