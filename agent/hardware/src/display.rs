//! The inventory as a tree for a terminal.

use std::fmt::{self, Write};

use serde::Serialize;

use crate::gpu::OtherGpu;
use crate::net::Bond;
use crate::{Cpu, Gpu, Inventory, Nic, Platform, RdmaAdapter};

struct Branch(String, Vec<Branch>);

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut memory = format!("Memory: {} MiB", self.memory.total_mib);
        if self.memory.host_mib != self.memory.total_mib {
            write!(memory, ", {} MiB without GPU memory", self.memory.host_mib)?;
        }
        let features = self.features().join(", ");
        let sections = [
            unless_empty(machine(&self.platform)),
            Some(cpu(&self.cpu)),
            Some(leaf(memory)),
            Some(section("GPUs", self.gpus.iter().map(gpu))),
            unless_empty(section("Not offered to jobs", self.other_gpus.iter().map(other_gpu))),
            Some(section("Network interfaces", self.nics.iter().map(nic))),
            unless_empty(section("Bonds", self.bonds.iter().map(bond))),
            Some(section("RDMA adapters", self.rdma.iter().map(rdma))),
            (!features.is_empty()).then(|| leaf(format!("Features: {features}"))),
            unless_empty(section("Warnings", self.warnings.iter().cloned().map(leaf))),
        ];
        sections.iter().flatten().try_for_each(|section| draw(f, section, "", ""))
    }
}

fn draw(f: &mut impl Write, Branch(text, children): &Branch, lead: &str, indent: &str) -> fmt::Result {
    // Firmware writes some of this text, so nothing that could steer a terminal gets through.
    let plain = |c: char| if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() { c } else { '?' };
    writeln!(f, "{lead}{}", text.chars().map(plain).collect::<String>())?;
    for (index, child) in children.iter().enumerate() {
        let (lead, more) =
            if index + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(f, child, &format!("{indent}{lead}"), &format!("{indent}{more}"))?;
    }
    Ok(())
}

fn machine(platform: &Platform) -> Branch {
    let firmware = list([named("BIOS", &platform.bios), named("serial", &platform.serial)]);
    let software = list([platform.os.clone(), named("kernel", &platform.kernel)]);
    let model = platform.model.as_deref().unwrap_or("unknown model");
    Branch(format!("Machine: {model}"), leaves([firmware, software]))
}

fn named(what: &str, value: &Option<String>) -> Option<String> {
    value.as_ref().map(|value| format!("{what} {value}"))
}

fn cpu(cpu: &Cpu) -> Branch {
    let some = |count: u32, what: &str| (count > 0).then(|| plural(count, what));
    let counts = [
        Some(plural(cpu.sockets, "socket")),
        Some(plural(cpu.cores, "core")),
        Some(plural(cpu.threads, "thread")),
        Some(plural(cpu.numa_nodes, "NUMA node")),
        some(cpu.efficiency_cores, "efficiency core"),
        some(cpu.offline_threads, "offline thread"),
    ];
    let model = if cpu.model.is_empty() { "unknown model" } else { &cpu.model };
    Branch(format!("CPU: {model}"), leaves([list(counts), cpu.instruction_sets.join(" ")]))
}

fn gpu(gpu: &Gpu) -> Branch {
    let memory = |mib: Option<u64>| mib.map(|mib| format!("{mib} MiB"));
    let unready = |ready: bool| (!ready).then(|| "not ready".to_owned());
    let driver = gpu.driver.as_ref().map(|driver| match &gpu.driver_version {
        Some(version) => format!("driver {driver} {version}"),
        None => format!("driver {driver}"),
    });
    let mut details = leaves([
        list([gpu.device_files.first().cloned(), driver, gpu.uuid.clone()]),
        list([named("firmware", &gpu.firmware_version), named("serial", &gpu.serial)]),
        list([
            gpu.nvlinks.map(|links| format!("{} of {} NVLinks active", links.active, links.total)),
            gpu.fabric_clique.as_ref().map(|clique| format!("clique {clique}")),
        ]),
    ]);
    details.extend(gpu.mig_instances.iter().flatten().map(|mig| {
        let name = format!("MIG {}", mig.profile.as_deref().unwrap_or("instance"));
        leaf(describe(name, [memory(mig.memory_mib), mig.uuid.clone(), unready(mig.ready)]))
    }));
    let facts = [Some(gpu.model.clone()), memory(gpu.memory_mib), numa(gpu.numa_node), unready(gpu.ready)];
    Branch(describe(gpu.pci_address, facts), details)
}

fn other_gpu(gpu: &OtherGpu) -> Branch {
    leaf(describe(gpu.pci_address, [gpu.pci_id.clone(), gpu.driver.clone(), Some(gpu.reason.to_string())]))
}

fn nic(nic: &Nic) -> Branch {
    let facts = [
        Some(word(&nic.kind)),
        Some(word(&nic.state)),
        speed(nic.speed_mbps),
        nic.mtu.map(|mtu| format!("MTU {mtu}")),
        nic.driver.clone(),
        nic.pci_address.map(|address| address.to_string()),
        numa(nic.numa_node),
        nic.bond.as_ref().map(|bond| format!("in {bond}")),
        nic.virtual_functions.filter(|count| *count > 0).map(|count| plural(count, "virtual function")),
        nic.physical_function.map(|parent| format!("virtual function of {parent}")),
    ];
    leaf(describe(&nic.name, facts))
}

fn bond(bond: &Bond) -> Branch {
    let members = (!bond.members.is_empty()).then(|| format!("over {}", bond.members.join(" ")));
    leaf(describe(&bond.name, [Some(word(&bond.state)), speed(bond.speed_mbps), bond.mode.clone(), members]))
}

fn rdma(adapter: &RdmaAdapter) -> Branch {
    let facts = [
        adapter.model.clone(),
        named("firmware", &adapter.firmware_version),
        adapter.pci_address.map(|address| address.to_string()),
        numa(adapter.numa_node),
    ];
    let ports = adapter.ports.iter().map(|port| {
        let facts = [Some(word(&port.fabric)), Some(word(&port.state)), speed(port.speed_mbps)];
        describe(format!("port {}", port.number), facts)
    });
    Branch(describe(&adapter.name, facts), leaves(ports))
}

/// An enum's name in the JSON, so that the tree and the features use the same words.
pub(crate) fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

fn section(title: &str, children: impl Iterator<Item = Branch>) -> Branch {
    let children: Vec<_> = children.collect();
    Branch(format!("{title}: {}", children.len()), children)
}

fn unless_empty(branch: Branch) -> Option<Branch> {
    (!branch.1.is_empty()).then_some(branch)
}

fn leaf(text: String) -> Branch {
    Branch(text, Vec::new())
}

fn leaves(lines: impl IntoIterator<Item = String>) -> Vec<Branch> {
    lines.into_iter().filter(|line| !line.is_empty()).map(leaf).collect()
}

fn list(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(name: impl fmt::Display, facts: impl IntoIterator<Item = Option<String>>) -> String {
    format!("{name}  {}", list(facts)).trim_end().to_owned()
}

fn plural(count: u32, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

fn numa(node: Option<u32>) -> Option<String> {
    node.map(|node| format!("NUMA node {node}"))
}

fn speed(mbps: Option<u32>) -> Option<String> {
    mbps.map(|mbps| format!("{} Gb/s", f64::from(mbps) / 1000.0))
}
