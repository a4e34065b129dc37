//! The reading of RDMA ports and Ethernet links that several checks share.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sna_hardware::net::{self, NicKind};
use sna_hardware::rdma::{self, PortState, RdmaPort};
use sna_hardware::sysfs::Dir;
use sna_hardware::{Inventory, Nic, counters};
use sna_plan::health::{Baseline, BaselinePort, Check, Expect, Fault, Policy, RateLimits};
use sna_plan::one_line;

/// The name of the probe.
pub const NETWORK: &str = "network";
/// The source of what it finds.
pub const LINKS: &str = "links";

const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(600);
pub const CABLE: &str = "check the cable and the switch port";

/// Only the errors of a port's own link can drain. The others may stem from another host, or from a job.
pub const PORT_COUNTERS: [(&str, RateLimits); 12] = [
    ("counters/symbol_error", RateLimits::in_ten_minutes(10, Some(1000))),
    ("counters/port_rcv_errors", RateLimits::in_ten_minutes(10, Some(1000))),
    ("counters/link_error_recovery", RateLimits::in_ten_minutes(2, Some(10))),
    ("counters/local_link_integrity_errors", RateLimits::in_ten_minutes(1, Some(3))),
    ("counters/excessive_buffer_overrun_errors", RateLimits::in_ten_minutes(1, Some(3))),
    // mlx5
    ("hw_counters/rx_icrc_encapsulated", RateLimits::in_ten_minutes(10, None)),
    ("hw_counters/local_ack_timeout_err", RateLimits::in_ten_minutes(1000, None)),
    // ionic
    ("hw_counters/tx_rdma_ack_timeout", RateLimits::in_ten_minutes(1000, None)),
    ("hw_counters/req_tx_retry_excd_err", RateLimits::in_ten_minutes(100, None)),
    // EFA
    ("hw_counters/rx_drops", RateLimits::in_ten_minutes(1000, None)),
    ("hw_counters/retrans_timeout_events", RateLimits::in_ten_minutes(1000, None)),
    ("hw_counters/impaired_remote_conn_events", RateLimits::in_ten_minutes(100, None)),
];

/// Of each active port, those of [`PORT_COUNTERS`] that it has.
pub type PortErrors = BTreeMap<String, Vec<(&'static str, u64)>>;

pub struct NetworkReading {
    /// Only its network parts are filled in.
    found: Inventory,
    /// How often each link has gone down.
    pub downs: BTreeMap<String, u64>,
    pub errors: PortErrors,
}

impl NetworkReading {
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
        let files = PORT_COUNTERS.map(|(file, _)| file);
        let errors =
            ports(&found).filter(|(_, port)| port.state == PortState::Active).filter_map(|(name, port)| {
                let counts = counters::rdma_counters(&root, name.rsplit_once('/')?.0, port.number, &files);
                Some((name, counts))
            });
        Self { downs, errors: errors.collect(), found }
    }

    pub fn hung() -> Fault {
        Fault::new(Check::Nic, "a network adapter", "does not answer", "see `dmesg` for its driver")
    }

    pub fn store(self, inventory: &mut Inventory) {
        (inventory.nics, inventory.bonds, inventory.rdma) =
            (self.found.nics, self.found.bonds, self.found.rdma);
    }
}

/// Ports and links that were down at the baseline are spares.
pub struct NetworkView<'a> {
    pub inventory: &'a Inventory,
    pub baseline: &'a Baseline,
    pub expect: &'a Expect,
    pub policy: &'a Policy,
    pub flaps: &'a Flaps,
    pub errors: &'a PortErrors,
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

    pub fn fault(&self, check: Check, name: &str, device: &str) -> Option<Fault> {
        let what = format!("went down {FLAPS} or more times in {} minutes", FLAP_WINDOW.as_secs() / 60);
        (self.0.get(name)?.1.len() >= FLAPS)
            .then(|| Fault::new(check, device, &what, CABLE).kind("flap").immediate())
    }
}

/// By names such as `mlx5_0/1`. Virtual functions are left out, as they come and go with jobs.
pub fn ports(inventory: &Inventory) -> impl Iterator<Item = (String, &RdmaPort)> {
    inventory.rdma.iter().filter(|adapter| adapter.physical_function.is_none()).flat_map(|adapter| {
        let name = |port: &RdmaPort| one_line(&format!("{}/{}", adapter.name, port.number), Baseline::LIMIT);
        adapter.ports.iter().map(move |port| (name(port), port))
    })
}

/// The [`ports`], each with what the baseline knows it by.
pub fn identities(inventory: &Inventory) -> impl Iterator<Item = (BaselinePort, &RdmaPort)> {
    ports(inventory).map(|(name, port)| {
        let adapter = inventory
            .rdma
            .iter()
            .find(|adapter| name.rsplit_once('/').is_some_and(|(of, _)| of == adapter.name));
        let guid = adapter.and_then(|adapter| adapter.node_guid.as_deref());
        let guid = guid.filter(|guid| guid.chars().any(|c| !matches!(c, '0' | ':'))).unwrap_or_default();
        (BaselinePort { name, fabric: <&str>::from(port.fabric).into(), guid: one_line(guid, 19) }, port)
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
