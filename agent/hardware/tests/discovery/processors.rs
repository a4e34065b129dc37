//! CPUs and memory.

use crate::tree::{CPUS, Tree};

fn counts(tree: &Tree) -> [u32; 4] {
    let cpu = tree.discover().cpu;
    [cpu.sockets, cpu.cores, cpu.threads, cpu.numa_nodes]
}

#[test]
fn offline_cpus_are_left_out() {
    let tree = Tree::server();
    assert_eq!(counts(&tree), [2, 2, 4, 2]);
    tree.write(CPUS, &[("online", "0-2"), ("cpu1/online", "0")]);
    assert_eq!(counts(&tree), [1, 1, 2, 2]);
    assert_eq!(tree.discover().cpu.offline_threads, 2);
}

#[test]
fn old_kernels_give_masks_and_no_online_file() {
    let tree = Tree::empty();
    for (cpu, core) in [(0, "00000001,00000001"), (1, "00000000,00000002"), (32, "00000001,00000001")] {
        let files = [("thread_siblings", core), ("core_siblings", "00000001,00000003\n\0")];
        tree.write(&format!("{CPUS}/cpu{cpu}/topology"), &files);
    }
    tree.write(CPUS, &[("cpu2/crash_notes", "")]);
    assert_eq!(counts(&tree), [1, 2, 3, 1]);
}

#[test]
fn hybrid_cores_are_counted() {
    let tree = Tree::empty();
    for (cpu, core) in ["0-1", "0-1", "2", "3"].iter().enumerate() {
        tree.cpu(cpu, core, "0-3");
    }
    let small = || tree.discover().cpu.efficiency_cores;
    assert_eq!((counts(&tree), small()), ([1, 3, 4, 1], 0));
    for (cpu, capacity) in [(0, "1024"), (2, "997"), (3, "400")] {
        tree.write(&format!("{CPUS}/cpu{cpu}"), &[("cpu_capacity", capacity)]);
    }
    assert_eq!(small(), 1);
    tree.write("proc", &[("cpuinfo", "vendor_id : GenuineIntel")]);
    assert_eq!(small(), 2);
    tree.write("sys/devices/cpu_atom", &[("cpus", "3")]);
    assert_eq!(small(), 1);
}

#[test]
fn arm_and_power_are_named() {
    let arm = "Features : fp sve\nCPU implementer : 0x41\nCPU part : 0xd4f";
    for (cpuinfo, model, features) in [
        (arm, "Neoverse V2", "cpu_arm cpu_neoverse_v2 cpu_sve"),
        ("cpu : POWER9, altivec supported\nmodel : 8335-GTH", "POWER9", "cpu_ibm cpu_power9"),
    ] {
        let tree = Tree::empty();
        tree.write("proc", &[("cpuinfo", cpuinfo)]);
        let inventory = tree.discover();
        assert_eq!((&*inventory.cpu.model, &*inventory.features().join(" ")), (model, features));
    }
}

#[test]
fn only_gpu_nodes_are_kept_out_of_host_memory() {
    let tree = Tree::server();
    tree.node(2, "", 1 << 20);
    tree.node(3, "", 2 << 20);
    tree.write("proc/driver/nvidia/gpus/0000:1b:00.0", &[("numa_status", "Node: 3\nStatus: online")]);
    let memory = tree.discover().memory;
    assert_eq!((memory.total_mib, memory.host_mib, memory.gpu_numa_nodes), (8192, 6144, vec![3]));
}
