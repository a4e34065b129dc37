//! The state, rate, flapping and errors of RDMA ports.

use std::collections::BTreeMap;

use sna_hardware::rdma::{PortState, RdmaFabric, RdmaPort};
use sna_plan::health::{Baseline, BaselinePort, Check, Expect, Fault};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, CORRECT_EXPECT};
use crate::network::{CABLE, NetworkView, PORT_COUNTERS, gbps, identities};

#[derive(Default)]
pub struct RdmaCheck;

/// A port that the host has now.
struct PresentPort<'a> {
    is: BaselinePort,
    port: &'a RdmaPort,
}

impl HealthCheck for RdmaCheck {
    fn network_faults(&self, network: &NetworkView) -> Vec<Fault> {
        let NetworkView { inventory, baseline, expect, policy, flaps, errors } = network;
        let present = identities(inventory).map(|(is, port)| PresentPort { is, port });
        let counts = |present: &PresentPort| !policy.ignores_device(&fault(&present.is.name, "", ""));
        let present: Vec<_> = present.filter(counts).collect();
        let mut faults = against_baseline(&present, baseline);
        faults.retain(|fault| !policy.ignores_device(fault));
        let declared = expect.rdma_ports.is_some() || expect.rdma_gbps.is_some();
        if declared {
            faults.extend(against_expect(&present, expect, faults.is_empty()));
        }
        for PresentPort { is: BaselinePort { name, .. }, port } in &present {
            if baseline.rdma.contains_key(name) || (declared && port.state == PortState::Active) {
                faults.extend(flaps.fault(Check::Rdma, name, &format!("RDMA port {name}")));
            }
            faults.extend(errors.get(name).into_iter().flatten().filter_map(|(file, count)| {
                let ((_, limits), (_, counter)) =
                    (PORT_COUNTERS.iter().find(|(known, _)| known == file)?, file.split_once('/')?);
                let found = fault(name, &format!("has a rising count of {counter}"), CABLE);
                Some(found.kind(counter).evidence(counter).if_rising(*count, *limits))
            }));
        }
        faults
    }
}

fn fault(port: &str, what: &str, step: &str) -> Fault {
    Fault::new(Check::Rdma, &format!("RDMA port {port}"), what, step)
}

fn trouble(port: &RdmaPort, least_gbps: u32) -> Option<String> {
    Some(match port.state {
        PortState::Active if port.speed_mbps.is_none() || gbps(port) >= least_gbps => return None,
        PortState::Active => format!("runs at {} Gb/s instead of {least_gbps}", gbps(port)),
        PortState::Down => "is down".into(),
        PortState::Init | PortState::Armed => "is waiting for a subnet manager".into(),
        PortState::Unknown => "does not report its state".into(),
    })
}

fn against_baseline(present: &[PresentPort], baseline: &Baseline) -> Vec<Fault> {
    let was = |name: &str| baseline.ports.iter().find(|port| port.name == name);
    // A driver update may rename or renumber every port, but its GUID stays.
    let is_same = |was: &BaselinePort, now: &BaselinePort| {
        !was.guid.is_empty()
            && was.guid == now.guid
            && was.name.rsplit('/').next() == now.name.rsplit('/').next()
    };
    let is_spare = |now: &&PresentPort| {
        !baseline.rdma.contains_key(&now.is.name) && !baseline.ports.iter().any(|was| is_same(was, &now.is))
    };
    let mut spares: Vec<_> = present.iter().filter(is_spare).collect();
    let mut wanted: Vec<_> = baseline.rdma.iter().collect();
    wanted.sort_by_key(|(_, rate)| std::cmp::Reverse(**rate));
    let mut faults = Vec::new();
    for (name, rate) in wanted {
        let was = was(name);
        let falls_short = |now: &PresentPort| match was
            .filter(|was| was.fabric != now.is.fabric && now.port.fabric != RdmaFabric::Unknown)
        {
            Some(was) => Some(format!("is in {} mode instead of {}", now.is.fabric, was.fabric)),
            None => {
                let is_unknown = *rate > 0 && now.port.speed_mbps.is_none();
                trouble(now.port, *rate).or(is_unknown.then(|| "does not report its rate".into()))
            }
        };
        let twins = || present.iter().filter(|now| was.is_some_and(|was| is_same(was, &now.is)));
        let itself = twins().find(|now| now.is.name == *name).or(twins().next());
        let now = itself.or(present.iter().find(|now| now.is.name == *name));
        let Some(what) = now.map_or(Some("is missing".into()), falls_short) else { continue };
        // Only an adapter that has been replaced, or that has no GUID, may have another stand in for it.
        let is_alike =
            |spare: &PresentPort| was.is_some() || now.is_none_or(|now| now.is.fabric == spare.is.fabric);
        match spares
            .iter()
            .position(|spare| itself.is_none() && is_alike(spare) && falls_short(spare).is_none())
        {
            Some(index) => _ = spares.remove(index),
            None => {
                faults.push(fault(now.map_or(name, |now| &now.is.name), &what, &format!("{CABLE}; {ACCEPT}")))
            }
        }
    }
    faults
}

fn against_expect(present: &[PresentPort], expect: &Expect, unchanged: bool) -> Option<Fault> {
    let (wanted, rate) = (expect.rdma_ports.unwrap_or(1) as usize, expect.rdma_gbps.unwrap_or(0));
    // A storage or management port must not make up for one of the compute fabric.
    let is_meant = |fabric: &RdmaFabric| {
        let ports = || present.iter().filter(|now| now.port.fabric == *fabric);
        // A single port that is down is more likely the unused one of a card with two.
        ports().count() >= wanted && (wanted > 1 || ports().any(|now| now.port.state == PortState::Active))
    };
    let fabrics = [RdmaFabric::InfiniBand, RdmaFabric::OmniPath, RdmaFabric::Efa, RdmaFabric::Roce];
    let fabric = fabrics.into_iter().find(is_meant);
    let ports = present.iter().filter(|now| fabric.is_none_or(|fabric| now.port.fabric == fabric));
    let ports: BTreeMap<_, _> = ports.map(|now| (&now.is.name, now.port)).collect();
    let troubles: Vec<_> =
        ports.iter().filter_map(|(name, port)| Some(format!("; {name} {}", trouble(port, rate)?))).collect();
    let good = ports.len() - troubles.len();
    let message =
        format!("the number of working RDMA ports is {good} instead of {wanted}{}", troubles.concat());
    let fault = Fault::new(Check::Rdma, "RDMA ports", "", CORRECT_EXPECT).message(&message);
    (good < wanted).then(|| fault.only_expected_if(unchanged))
}
