//! The probes whose readings several checks share.

use std::time::Duration;

use futures::stream;
use sna_hardware::nvml;
use sna_plan::health::Policy;

use crate::discovery::{Discovery, HARDWARE, NVML};
use crate::netlink::NetworkChanges;
use crate::network::{LINKS, NETWORK, NetworkReading};
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::ProbeContext;

/// Beyond NVML's deadline, which names the culprit better.
const DISCOVERY_MARGIN: Duration = Duration::from_secs(30);
const LINK_RECHECK_GAP: Duration = Duration::from_secs(1);

pub fn hardware(context: &ProbeContext, policy: &Policy) -> Probe {
    let (root, nvml, left_out) = (context.root.clone(), context.nvml.clone(), context.left_out_gpus.clone());
    let deadline = policy.gpu_timeout().unwrap_or(nvml::DEADLINE);
    let read = move || Box::new(Discovery::read(&root, nvml.clone(), deadline, &left_out));
    let apply = |found, _: &_| vec![ProbeEffect::Hardware(found)];
    let probe = Probe::on_thread(HARDWARE, deadline + DISCOVERY_MARGIN, read, apply);
    Probe { second_source: Some(NVML), ..probe }
}

pub fn network(context: &ProbeContext) -> Probe {
    let root = context.root.clone();
    let read = move || Box::new(NetworkReading::read(&root));
    let probe = Probe::on_thread(NETWORK, 3 * DEADLINE, read, |reading, _| {
        vec![reading.map_or(ProbeEffect::Verdict(Some(NetworkReading::hung()).into()), ProbeEffect::Network)]
    });
    let next = async |mut links: NetworkChanges| {
        links.next().await;
        Some((LINK_RECHECK_GAP, links))
    };
    let changes = move || stream::unfold(NetworkChanges::of_links(), next);
    Probe { second_source: Some(LINKS), ..probe.woken_by(changes) }
}
