//! The state, rate and flapping of RDMA ports.

use std::collections::BTreeMap;

use sna_hardware::rdma::{PortState, RdmaPort};
use sna_plan::health::{Baseline, Check, Expect, Fault};

use crate::check::HealthCheck;
use crate::discovery::{ACCEPT, CORRECT_EXPECT};
use crate::network::{CABLE, NetworkView, gbps, ports};

#[derive(Default)]
pub struct RdmaCheck;

impl HealthCheck for RdmaCheck {
    fn network_faults(&self, NetworkView { inventory, baseline, expect, flaps }: &NetworkView) -> Vec<Fault> {
        let ports: BTreeMap<_, _> = ports(inventory).collect();
        let declared = expect.rdma_ports.is_some() || expect.rdma_gbps.is_some();
        let mut faults = against_baseline(&ports, baseline);
        if declared {
            faults = Vec::from_iter(against_expect(&ports, expect, faults.is_empty()));
        }
        for (name, port) in &ports {
            if baseline.rdma.contains_key(name) || (declared && port.state == PortState::Active) {
                faults.extend(flaps.fault(Check::Rdma, name, &format!("RDMA port {name}")));
            }
        }
        faults
    }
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

fn against_baseline(ports: &BTreeMap<String, &RdmaPort>, baseline: &Baseline) -> Vec<Fault> {
    // A driver update may rename or renumber every port, so a like port under another name will do.
    let mut others: Vec<_> = ports.iter().filter(|(name, _)| !baseline.rdma.contains_key(*name)).collect();
    let mut wanted: Vec<_> = baseline.rdma.iter().collect();
    wanted.sort_by_key(|(_, rate)| std::cmp::Reverse(**rate));
    let mut faults = Vec::new();
    for (name, rate) in wanted {
        let Some(what) = ports.get(name).map_or(Some("is missing".into()), |port| trouble(port, *rate))
        else {
            continue;
        };
        match others.iter().position(|(_, other)| trouble(other, *rate).is_none()) {
            Some(index) => _ = others.remove(index),
            None => {
                let step = format!("{CABLE}; {ACCEPT}");
                faults.push(Fault::new(Check::Rdma, &format!("RDMA port {name}"), &what, &step));
            }
        }
    }
    faults
}

fn against_expect(ports: &BTreeMap<String, &RdmaPort>, expect: &Expect, unchanged: bool) -> Option<Fault> {
    let (wanted, rate) = (expect.rdma_ports.unwrap_or(1) as usize, expect.rdma_gbps.unwrap_or(0));
    let troubles: Vec<_> =
        ports.iter().filter_map(|(name, port)| Some(format!("; {name} {}", trouble(port, rate)?))).collect();
    let good = ports.len() - troubles.len();
    let message =
        format!("the number of working RDMA ports is {good} instead of {wanted}{}", troubles.concat());
    let fault = Fault::new(Check::Rdma, "RDMA ports", "", CORRECT_EXPECT).message(&message);
    (good < wanted).then(|| fault.only_expected_if(unchanged))
}
