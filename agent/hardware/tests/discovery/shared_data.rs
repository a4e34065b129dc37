//! Real machines. The captures are third-party data, so they lie outside the repository, in
//! `$SNA_SHARED/hardware`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use sna_hardware::gpu::Vendor;
use sna_hardware::nvml::{FabricState, Mig, MigDevice, NvmlGpu, smi};
use sna_hardware::rdma::{PortState, RdmaFabric};
use sna_hardware::{Inventory, NvmlSource, discover};

/// The cells that the table marks as disputed. We give hwloc's answer to each, mostly because
/// slurmd counts with hwloc.
const DISPUTED: &[(&str, &str)] = &[
    // 8 with the GPU memory nodes, as the kernel shows them; `hostMiB` leaves their memory out.
    ("nvidiagpunumanodes", "numa_nodes"),
    // 64: the kernel gives no package ids, and makes each core its own package.
    ("256ppc-8n8s4t", "packages"),
    // 64: the two halves of a Bulldozer compute unit are cores.
    ("64amd64-4s2n4ca2co", "cores"),
    // 1: scif0 is a Xeon Phi's software interface, not an adapter.
    ("dax+nvme+mic+dimms", "ib_devices"),
    // 4: the sibling masks win over the package ids, although the machine has 2.
    ("buggycoresiblings", "packages"),
    // 1: eight nodes that each claim every CPU.
    ("buggynuma", "numa_nodes"),
];

/// Where we differ on purpose, or know more than the table: capture, column and our value.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    // The integrated GPU is in `otherGpus`.
    ("i7-1270P", "gpus_intel", "0"),
    // The PCI entries lack vendor files, but the driver lists six GPUs.
    ("nvidiagpunumanodes", "gpus_nvidia", "6"),
];

fn shared(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("SNA_SHARED").expect("SNA_SHARED is not set")).join("hardware").join(path)
}

fn unpack(archive: &str, top: &str) -> Inventory {
    let (archive, dir) = (shared(archive), tempfile::tempdir().unwrap());
    let mut tar = Command::new("tar");
    assert!(tar.arg("-xf").arg(archive).arg("-C").arg(dir.path()).status().unwrap().success());
    let inventory = discover(&dir.path().join(top), NvmlSource::Off);
    // Some archives hold read-only directories.
    Command::new("chmod").args(["-R", "u+rwX"]).arg(dir.path()).status().unwrap();
    inventory
}

fn cells(found: &Inventory) -> [(&'static str, String); 12] {
    let gpus = |vendor| found.gpus.iter().filter(|gpu| gpu.vendor == vendor).count().to_string();
    [
        ("packages", found.cpu.sockets.to_string()),
        ("cores", found.cpu.cores.to_string()),
        ("threads_online", found.cpu.threads.to_string()),
        ("numa_nodes", found.cpu.numa_nodes.to_string()),
        ("mem_total_mib", found.memory.total_mib.to_string()),
        ("gpus_nvidia", gpus(Vendor::Nvidia)),
        ("gpus_amd", gpus(Vendor::Amd)),
        ("gpus_intel", gpus(Vendor::Intel)),
        ("ib_devices", found.rdma.len().to_string()),
        ("net_physical", found.nics.len().to_string()),
        ("ib_names", found.rdma.iter().map(|rdma| &*rdma.name).collect::<Vec<_>>().join(",")),
        ("net_names", found.nics.iter().map(|nic| &*nic.name).collect::<Vec<_>>().join(",")),
    ]
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn every_machine_agrees_with_the_table() {
    let table = fs::read_to_string(shared("expected.tsv")).unwrap();
    let (header, rows) = table.split_once('\n').unwrap();
    let mut wrong = Vec::new();
    for row in rows.lines() {
        let row: BTreeMap<_, _> = header.split('\t').zip(row.split('\t')).collect();
        let file = row["file"];
        let found = unpack(file, row["top_dir"]);
        println!("{file}\n{found}");
        for column in row["disputed"].split(',').filter(|column| !column.is_empty()) {
            if !DISPUTED.iter().any(|known| file.contains(known.0) && known.1 == column) {
                wrong.push(format!("{file}: no stand is taken on the disputed {column}"));
            }
        }
        for (column, value) in cells(&found) {
            let ours = DIFFERENCES.iter().find(|known| file.contains(known.0) && known.1 == column);
            let expected = ours.map_or(row[column], |known| known.2);
            // An empty cell means that the capture lacks the data.
            if !expected.is_empty() && expected != value {
                wrong.push(format!("{file}: {column} is {value}, not {expected}"));
            }
        }
        let host_mib = if file.contains("nvidiagpunumanodes") { 257608 } else { found.memory.total_mib };
        assert_eq!(found.memory.host_mib, host_mib, "{file}");
        let hybrid = file.contains("hybrid") || file.contains("i7-1270P");
        assert_eq!(found.cpu.efficiency_cores, if hybrid { 8 } else { 0 }, "{file}");
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn fragments_give_their_adapters() {
    let h100 = unpack("fragments/h100-host-infiniband.tar.gz", ".");
    let ports: Vec<_> = h100.rdma.iter().flat_map(|adapter| &adapter.ports).collect();
    let count = |kind| ports.iter().filter(|port| (port.fabric, port.speed_mbps) == kind).count();
    assert_eq!(count((RdmaFabric::InfiniBand, Some(400_000))), 8);
    assert_eq!(count((RdmaFabric::Roce, Some(200_000))), 1);
    assert!(ports.iter().all(|port| port.state == PortState::Active));

    let mixed = unpack("fragments/node-exporter-ib-net-edac.tar.gz", ".");
    assert_eq!(mixed.rdma.iter().find(|adapter| adapter.name == "mlx4_0").unwrap().ports.len(), 2);
    assert_eq!(mixed.bonds.iter().map(|bond| &bond.name).collect::<Vec<_>>(), ["bond0", "dmz", "int"]);
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn real_nvidia_smi_output_gives_fabric_state_and_mig_ids() {
    let dir = shared("nvidia-smi");
    let apply = |file, address: &str| {
        let instances = (0..4).map(|index| MigDevice { index, ..MigDevice::default() }).collect();
        let mig = Some(Mig { instances, ..Mig::default() });
        let mut gpus = [NvmlGpu { pci_address: address.parse().ok(), mig, ..NvmlGpu::default() }];
        smi::apply(&fs::read_to_string(dir.join(file)).unwrap(), &mut gpus);
        gpus[0].clone()
    };
    assert_eq!(apply("h100x8.txt", "0000:75:00.0").fabric.unwrap().state, FabricState::Registered);
    let gpu = apply("h100-mig-all-queries.txt", "0000:00:09.0");
    assert_eq!(gpu.fabric.unwrap().clique_id, Some(0));
    let ids: Vec<_> = gpu.mig.unwrap().instances.iter().map(|one| one.ids.unwrap().gpu_instance).collect();
    assert_eq!(ids, [2, 3, 9, 10]);
}
