//! The state and flapping of Ethernet links.

use std::collections::BTreeMap;

use sna_hardware::net::LinkState;
use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::discovery::ACCEPT;
use crate::network::{CABLE, NetworkView, links};

#[derive(Default)]
pub struct LinkCheck;

impl HealthCheck for LinkCheck {
    fn network_faults(&self, NetworkView { inventory, baseline, flaps, .. }: &NetworkView) -> Vec<Fault> {
        let mut faults = Vec::new();
        let links: BTreeMap<_, _> = links(inventory).collect();
        let enough = links.values().filter(|nic| nic.state == LinkState::Up).count() >= baseline.links.len();
        for name in &baseline.links {
            let device = format!("interface {name}");
            faults.extend(flaps.fault(Check::Link, name, &device));
            let what = match links.get(name).map(|nic| nic.state) {
                Some(LinkState::Down) if !enough => "is down",
                None if !enough => "is missing",
                _ => continue,
            };
            faults.push(Fault::new(Check::Link, &device, what, &format!("{CABLE}; {ACCEPT}")));
        }
        faults
    }
}
