//! GPUs, network adapters, and the two output formats.

use std::fs;
use std::process::Command;

use serde_json::json;
use sna_hardware::gpu::NotOffered::*;
use sna_hardware::rdma::{PortState, RdmaFabric};
use sna_hardware::{GresDevice, NvmlSource, discover};

use crate::tree::Tree;

#[test]
fn the_tree_is_readable() {
    let expected = "\
CPU: AMD EPYC 9124 16-Core
├─ 2 sockets, 2 cores, 4 threads, 2 NUMA nodes
└─ avx2 avx512f
Memory: 8192 MiB
GPUs: 1
└─ 0000:1b:00.0  NVIDIA A100-SXM4-80GB, NUMA node 1
   └─ /dev/nvidia2, driver nvidia
Not offered to jobs: 1
└─ 0000:03:00.0  1a03:2000, ast, display only
Network interfaces: 2
├─ eth0  ethernet, up, 25 Gb/s, MTU 9000, i40e, 0000:41:00.0, NUMA node 1, in bond0, 1 virtual function
└─ ib0  infiniband, down, mlx5_core, 0000:c1:00.0, NUMA node 1
Bonds: 1
└─ bond0  up, 802.3ad, over eth0
RDMA adapters: 1
└─ mlx5_0  0000:c1:00.0, NUMA node 1
   └─ port 1  infiniband, active, 400 Gb/s
Features: cpu_amd, cpu_avx2, cpu_avx512, cpu_zen4, fabric_infiniband, gpu_a100, gpu_nvidia
";
    assert_eq!(Tree::server().discover().to_string(), expected);
}

/// Scripts depend on these names. Add fields, but change none.
#[test]
fn the_json_is_stable() {
    let found = serde_json::to_value(Tree::server().discover()).unwrap();
    let cpu = json!({"sockets": 2, "cores": 2, "threads": 4, "numaNodes": 2, "efficiencyCores": 0,
        "offlineThreads": 0, "model": "AMD EPYC 9124 16-Core", "vendor": "amd", "microarchitecture": "zen4",
        "instructionSets": ["avx2", "avx512f"]});
    let gpu = json!({"vendor": "nvidia", "model": "NVIDIA A100-SXM4-80GB", "family": "a100",
        "gresType": "nvidia_a100-sxm4-80gb", "pciAddress": "0000:1b:00.0", "pciId": "10de:20b2", "numaNode": 1,
        "uuid": null, "memoryMiB": null, "driver": "nvidia", "driverVersion": null, "minor": 2,
        "deviceFiles": ["/dev/nvidia2"], "ready": true, "migInstances": null, "nvlinks": null,
        "affinity": null, "nvlinkPeers": [], "pcieWidth": null, "serial": null, "firmwareVersion": null,
        "partitioning": null, "partitions": [], "xgmiLinks": null,
        "fabricClique": null});
    let nic = json!({"name": "eth0", "kind": "ethernet", "state": "up", "speedMbps": 25000, "mtu": 9000,
        "macAddress": null, "driver": "i40e", "pciAddress": "0000:41:00.0", "numaNode": 1, "bond": "bond0",
        "virtualFunctions": 1, "physicalFunction": null});
    let rdma = json!({"name": "mlx5_0", "model": null, "firmwareVersion": null, "nodeGuid": null,
        "driver": "mlx5_core", "pciAddress": "0000:c1:00.0", "numaNode": 1, "physicalFunction": null,
        "interfaces": ["ib0"], "pcieWidth": null,
        "ports": [{"number": 1, "fabric": "infiniband", "state": "active", "speedMbps": 400000}]});
    assert_eq!([&found["cpu"], &found["gpus"][0]], [&cpu, &gpu]);
    assert_eq!([&found["nics"][0], &found["rdma"][0]], [&nic, &rdma]);
    assert_eq!(found["memory"], json!({"totalMiB": 8192, "hostMiB": 8192, "gpuNumaNodes": []}));
    assert_eq!(found["otherGpus"][0]["reason"], "displayOnly");
    assert_eq!(found["bonds"][0]["members"], json!(["eth0"]));
    assert_eq!(found["warnings"], json!([]));
}

#[test]
fn a_gpu_counts_before_its_driver_and_device_file_appear() {
    let tree = Tree::empty();
    tree.pci("0000:1b:00.0", "0x030200", "10de:1eb8", None);
    let warned = |text: &str| tree.discover().warnings.iter().any(|warning| warning.contains(text));
    assert_eq!(tree.discover().gres(), [GresDevice::default()]);
    assert!(warned("the nvidia driver is not bound"));

    tree.nvidia("0000:1b:00.0", "Model: Tesla T4\nDevice Minor: 0");
    let mut gres =
        GresDevice { kind: Some("tesla_t4".into()), files: vec!["/dev/nvidia0".into()], ready: false };
    assert_eq!(tree.discover().gres(), [gres.clone()]);
    assert!(warned("/dev/nvidia0 does not exist"));

    tree.write("dev", &[("nvidia0", "")]);
    gres.ready = true;
    assert_eq!(tree.discover().gres(), [gres]);
}

#[test]
fn types_are_parts_of_what_autodetect_sees() {
    for (model, kind, family) in [
        ("NVIDIA GeForce RTX 4090", "nvidia_geforce_rtx_4090", "rtx4090"),
        ("NVIDIA RTX A6000", "nvidia_rtx_a6000", "a6000"),
        ("NVIDIA H20 (rev 2)", "nvidia_h20", "h20"),
    ] {
        let tree = Tree::empty();
        tree.nvidia("0000:1b:00.0", &format!("Model: {model}"));
        let gpu = tree.discover().gpus.remove(0);
        assert_eq!((gpu.gres_type.as_deref(), gpu.family.as_deref()), (Some(kind), Some(family)));
    }
}

#[test]
fn amd_and_intel_gpus_use_their_render_nodes() {
    let tree = Tree::empty();
    let amd = tree.pci("0000:05:00.0", "0x120000", "1002:74a1", Some("amdgpu"));
    tree.write(&amd, &[("drm/card1/dev", ""), ("drm/renderD128/dev", "")]);
    tree.write(&amd, &[("mem_info_vram_total", "206141652992")]);
    let intel = tree.pci("0000:29:00.0", "0x038000", "8086:0bd5", Some("i915"));
    tree.write(&intel, &[("drm/renderD129/dev", "")]);
    tree.write("dev/dri", &[("renderD128", ""), ("renderD129", "")]);
    let inventory = tree.discover();
    let gres = |file: &str| GresDevice { kind: None, files: vec![file.into()], ready: true };
    assert_eq!(inventory.gres(), [gres("/dev/dri/renderD128"), gres("/dev/dri/renderD129")]);
    assert_eq!(inventory.gpus[0].memory_mib, Some(196592));
    assert_eq!(inventory.features(), ["gpu_amd", "gpu_intel", "gpu_max1550", "gpu_mi300x"]);
}

#[test]
fn display_chips_and_reserved_gpus_are_not_offered() {
    let tree = Tree::empty();
    tree.pci("0000:00:02.0", "0x030000", "8086:46a6", Some("i915"));
    tree.pci("0000:01:00.0", "0x030000", "102b:0536", Some("mgag200"));
    tree.pci("0000:02:00.0", "0x030000", "1002:515e", None);
    tree.pci("0000:03:00.0", "0x030000", "1002:164e", Some("amdgpu"));
    tree.pci("0000:03:00.2", "0x108000", "1022:1649", None);
    tree.pci("0000:04:00.0", "0x030200", "10de:2330", Some("vfio-pci"));
    let slice = tree.pci("0000:04:00.4", "0x030200", "10de:2330", Some("nvidia"));
    tree.link(&format!("{slice}/physfn"), "../0000:04:00.0");
    tree.pci("0000:05:00.0", "0x030200", "10de:2330", Some("nvidia"));
    tree.nvidia("0000:05:00.0", "GPU Excluded:\t Yes");
    // An NVSwitch.
    tree.pci("0000:06:00.0", "0x068000", "10de:22a3", None);
    let inventory = tree.discover();
    assert_eq!(inventory.gpus, []);
    assert_eq!(
        inventory.other_gpus.iter().map(|other| other.reason).collect::<Vec<_>>(),
        [Integrated, DisplayOnly, DisplayOnly, Integrated, Passthrough, VirtualFunction, Excluded]
    );
}

#[test]
fn nvml_is_asked_only_where_there_is_an_nvidia_gpu() {
    for (tree, asked) in [(Tree::empty(), false), (Tree::server(), true)] {
        let mut command = Command::new("touch");
        command.arg(tree.root().join("asked"));
        discover(tree.root(), NvmlSource::Child(command, sna_hardware::nvml::DEADLINE));
        assert_eq!(fs::exists(tree.root().join("asked")).unwrap(), asked);
    }
}

#[test]
fn only_physical_interfaces_are_listed() {
    let tree = Tree::server();
    tree.class("sys/devices/virtual", "net", "veth0", &[("type", "1")]);
    let partition = [("type", "32"), ("parent", "ib0")];
    tree.class("sys/devices/pci0000:00/0000:c1:00.0", "net", "ib0.8001", &partition);
    tree.write("sys/class/net", &[("bonding_masters", "bond0")]);
    let slice = tree.pci("0000:41:02.0", "0x020000", "8086:154c", None);
    tree.link(&format!("{slice}/physfn"), "../0000:41:00.0");
    tree.class(&slice, "net", "eth10", &[("type", "1")]);
    let virtio = tree.pci("10000:00:03.0", "0x020000", "1af4:1000", None);
    tree.class(&format!("{virtio}/virtio0"), "net", "eth2", &[("type", "1")]);
    let nics = tree.discover().nics;
    assert_eq!(nics.iter().map(|nic| &nic.name).collect::<Vec<_>>(), ["eth0", "eth2", "eth10", "ib0"]);
    assert_eq!(nics[1].pci_address.unwrap().to_string(), "10000:00:03.0");
    assert_eq!(nics[2].physical_function, nics[0].pci_address);
}

#[test]
fn fabrics_are_told_apart() {
    let tree = Tree::empty();
    let port =
        |layer| [("ports/1/link_layer", layer), ("ports/1/state", "2: INIT"), ("ports/1/rate", "2.5 Gb/sec")];
    for (bus, driver, layer) in
        [(1, "hfi1", "InfiniBand"), (2, "efa", "Unknown"), (3, "mlx5_core", "Ethernet")]
    {
        let function = tree.pci(&format!("0000:0{bus}:00.0"), "0x020000", "0000:0000", Some(driver));
        tree.class(&function, "infiniband", &format!("rdmap{bus}"), &port(layer));
    }
    tree.class("sys/devices/virtual", "infiniband", "rxe0", &port("Ethernet"));
    let ports: Vec<_> = tree.discover().rdma.into_iter().flat_map(|adapter| adapter.ports).collect();
    let fabrics: Vec<_> = ports.iter().map(|port| port.fabric).collect();
    assert_eq!(fabrics, [RdmaFabric::OmniPath, RdmaFabric::Efa, RdmaFabric::Roce]);
    assert_eq!((ports[0].state, ports[0].speed_mbps), (PortState::Init, Some(2500)));
}
