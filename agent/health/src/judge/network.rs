//! RDMA ports and Ethernet links. Those that were down at the baseline are spares.

use std::{collections::BTreeMap, path::Path, time::Duration};

use sna_hardware::{
    Inventory, Nic, counters,
    net::{self, LinkState, NicKind},
    rdma::{self, PortState, RdmaPort},
    sysfs::Dir,
};
use sna_plan::{
    health::{Baseline, Check, Expect, Fault},
    one_line,
};

use super::{ACCEPT, CORRECT_EXPECT};

const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(600);
const CABLE: &str = "check the cable and the switch port";

pub struct Network {
    /// Only its network parts are filled in.
    found: Inventory,
    /// How often each link has gone down.
    pub downs: BTreeMap<String, u64>,
}

impl Network {
    pub fn read(root: &Path) -> Self {
        let root = Dir::root(root);
        let (nics, bonds) = net::read(&root);
        let found =
            Inventory { nics, bonds, rdma: rdma::read(&root, &mut Vec::new()), ..Inventory::default() };
        let of_port = |(name, port): (String, &RdmaPort)| {
            let count = counters::rdma_link_downs(&root, name.rsplit_once('/')?.0, port.number)?;
            Some((name, count))
        };
        let of_link = |(name, nic): (String, &Nic)| Some((name, counters::carrier_downs(&root, &nic.name)?));
        let downs = ports(&found).filter_map(of_port).chain(links(&found).filter_map(of_link)).collect();
        Self { found, downs }
    }

    pub fn store(self, inventory: &mut Inventory) {
        (inventory.nics, inventory.bonds, inventory.rdma) =
            (self.found.nics, self.found.bonds, self.found.rdma);
    }
}

/// Each link's counter, and when it last rose. What it showed at first is history.
#[derive(Default)]
pub struct Flaps(BTreeMap<String, (u64, Vec<Duration>)>);

impl Flaps {
    pub fn update(&mut self, downs: &BTreeMap<String, u64>, now: Duration) {
        self.0.retain(|name, _| downs.contains_key(name));
        for (name, count) in downs {
            let (last, times) = self.0.entry(name.clone()).or_insert((*count, Vec::new()));
            times.extend((*last..*count).take(FLAPS).map(|_| now));
            times.retain(|time| now.saturating_sub(*time) < FLAP_WINDOW);
            times.drain(..times.len().saturating_sub(FLAPS));
            *last = *count;
        }
    }

    pub fn forgive(&mut self) {
        self.0.clear();
    }

    fn fault(&self, check: Check, name: &str, device: &str) -> Option<Fault> {
        let what = format!("went down {FLAPS} or more times in {} minutes", FLAP_WINDOW.as_secs() / 60);
        (self.0.get(name)?.1.len() >= FLAPS)
            .then(|| Fault::new(check, device, &what, CABLE).kind("flap").plain())
    }
}

/// By names such as `mlx5_0/1`. Virtual functions are left out, as they come and go with jobs.
pub fn ports(inventory: &Inventory) -> impl Iterator<Item = (String, &RdmaPort)> {
    inventory.rdma.iter().filter(|adapter| adapter.physical_function.is_none()).flat_map(|adapter| {
        let name = |port: &RdmaPort| one_line(&format!("{}/{}", adapter.name, port.number), Baseline::LIMIT);
        adapter.ports.iter().map(move |port| (name(port), port))
    })
}

pub fn links(inventory: &Inventory) -> impl Iterator<Item = (String, &Nic)> {
    let wired =
        inventory.nics.iter().filter(|nic| nic.kind == NicKind::Ethernet && nic.physical_function.is_none());
    wired.map(|nic| (one_line(&nic.name, Baseline::LIMIT), nic))
}

pub fn gbps(port: &RdmaPort) -> u32 {
    port.speed_mbps.unwrap_or(0) / 1000
}

pub fn faults(inventory: &Inventory, baseline: &Baseline, expect: &Expect, flaps: &Flaps) -> Vec<Fault> {
    let ports: BTreeMap<_, _> = ports(inventory).collect();
    let declared = expect.rdma_ports.is_some() || expect.rdma_gbps.is_some();
    let mut faults = against_baseline(&ports, baseline);
    if declared {
        let as_ever = faults.is_empty();
        faults =
            against_expect(&ports, expect).into_iter().map(|fault| fault.only_expected_if(as_ever)).collect();
    }
    for (name, port) in &ports {
        if baseline.rdma.contains_key(name) || (declared && port.state == PortState::Active) {
            faults.extend(flaps.fault(Check::Rdma, name, &format!("RDMA port {name}")));
        }
    }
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

fn trouble(port: &RdmaPort, least_gbps: u32) -> Option<String> {
    Some(match port.state {
        PortState::Active if port.speed_mbps.is_none() || gbps(port) >= least_gbps => return None,
        PortState::Active => format!("runs at {} Gb/s instead of {least_gbps}", gbps(port)),
        PortState::Down => "is down".into(),
        PortState::Init | PortState::Armed => "is waiting for a subnet manager".into(),
        PortState::Unknown => "does not tell its state".into(),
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

fn against_expect(ports: &BTreeMap<String, &RdmaPort>, expect: &Expect) -> Vec<Fault> {
    let (wanted, rate) = (expect.rdma_ports.unwrap_or(1) as usize, expect.rdma_gbps.unwrap_or(0));
    let troubles: Vec<_> =
        ports.iter().filter_map(|(name, port)| Some(format!("; {name} {}", trouble(port, rate)?))).collect();
    let good = ports.len() - troubles.len();
    if good >= wanted {
        return Vec::new();
    }
    let what = format!("in order number {good} instead of {wanted}{}", troubles.concat());
    vec![Fault::new(Check::Rdma, "RDMA ports", &what, CORRECT_EXPECT)]
}
