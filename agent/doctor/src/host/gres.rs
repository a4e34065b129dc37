//! The host's GPUs, the cluster's gres.conf and Slurm's record.

use std::path::Path;

use sna_api::Bundle;
use sna_api::bundle::GresSupport;
use sna_hardware::Inventory;
use sna_host::desired::RecordSources;
use sna_host::settings::ReservedSettings;
use sna_slurm::Node;

use super::saved::SavedHost;
use crate::{Verdict, verdicts};

pub fn check(
    saved: &SavedHost,
    bundle: &Bundle,
    inventory: &Result<Inventory, String>,
    node: Option<&Node>,
) -> Verdict {
    if let GresSupport::Include(path) = &bundle.gres
        && !Path::new(path).exists()
    {
        return Verdict::failed(
            format!("the cluster's gres.conf includes {path}, without which slurmd hangs at its start"),
            "restart the agent, which writes that file",
        );
    }
    let inventory = match inventory {
        Ok(inventory) => inventory,
        Err(cause) => {
            let fix = "look for a hung GPU driver with `slurm-node-agent discover` and `dmesg`";
            return Verdict::warning(format!("the hardware cannot be listed: {cause}"), fix);
        }
    };
    // With nothing reserved, only the GPUs can be at fault.
    let mut settings = saved.settings().clone();
    settings.reserved = ReservedSettings { cores: Some(0), memory_mib: Some(0) };
    let (mut inventory, name) = (inventory.clone(), saved.node.as_ref().map(|name| name.as_str()));
    inventory.leave_out(&settings.node.exclude_gpus);
    let inventory = &inventory;
    let sources = RecordSources {
        node: name.unwrap_or_default(),
        bundle,
        settings: &settings,
        spec: &saved.host.spec,
        inventory,
    };
    match (sources.resources(u64::MAX), node) {
        (Err(advice), _) => Verdict::from_advice(&advice),
        (Ok(offered), Some(node)) => verdicts::gpus(offered.gpus.values().sum(), node.gpu_count()),
        (Ok(_), None) => verdicts::unseen(),
    }
}
