//! Builds small `/sys` and `/proc` trees.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sna_hardware::{Inventory, NvmlSource, discover};
use tempfile::TempDir;

pub const CPUS: &str = "sys/devices/system/cpu";

pub struct Tree(TempDir);

impl Tree {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A host with one of everything, and nothing to warn about.
    pub fn server() -> Self {
        let tree = Self::empty();
        let cpuinfo = "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\n\
                       model name\t: AMD EPYC 9124  16-Core\nflags\t\t: fpu avx2 avx512f";
        tree.write("proc", &[("cpuinfo", cpuinfo), ("meminfo", "MemTotal:  8389000 kB")]);
        tree.write(CPUS, &[("online", "0-3")]);
        for (cpu, siblings) in ["0,2", "1,3", "0,2", "1,3"].iter().enumerate() {
            tree.cpu(cpu, siblings, siblings);
        }
        tree.node(0, "0,2", 4 << 20);
        tree.node(1, "1,3", 4 << 20);

        tree.pci("0000:03:00.0", "0x030000", "1a03:2000", Some("ast"));
        tree.pci("0000:1b:00.0", "0x030200", "10de:20b2", Some("nvidia"));
        tree.nvidia("0000:1b:00.0", "Model: \t\t NVIDIA A100-SXM4-80GB\nDevice Minor: \t 2");
        tree.write("dev", &[("nvidia2", "")]);

        let ethernet = tree.pci("0000:41:00.0", "0x020000", "8086:1572", Some("i40e"));
        tree.write(&ethernet, &[("sriov_numvfs", "1")]);
        let link = [("type", "1"), ("operstate", "up"), ("speed", "25000"), ("mtu", "9000")];
        tree.class(&ethernet, "net", "eth0", &link);
        let bond = [("bonding/slaves", "eth0"), ("bonding/mode", "802.3ad 4"), ("operstate", "up")];
        tree.class("sys/devices/virtual", "net", "bond0", &bond);

        let hca = tree.pci("0000:c1:00.0", "0x020700", "15b3:1021", Some("mlx5_core"));
        tree.class(&hca, "net", "ib0", &[("type", "32"), ("operstate", "down"), ("speed", "-1")]);
        let port = [
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/rate", "400 Gb/sec (4X NDR)"),
            ("ports/1/link_layer", "InfiniBand"),
        ];
        tree.class(&hca, "infiniband", "mlx5_0", &port);
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn discover(&self) -> Inventory {
        discover(self.root(), NvmlSource::Off)
    }

    fn prepare(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, dir: &str, files: &[(&str, &str)]) {
        for (name, text) in files {
            fs::write(self.prepare(&format!("{dir}/{name}")), format!("{text}\n")).unwrap();
        }
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.prepare(path)).unwrap();
    }

    pub fn cpu(&self, id: usize, core: &str, socket: &str) {
        let files = [("thread_siblings_list", core), ("core_siblings_list", socket)];
        self.write(&format!("{CPUS}/cpu{id}/topology"), &files);
    }

    pub fn node(&self, id: u32, cpus: &str, kib: u64) {
        let meminfo = format!("\nNode {id} MemTotal: {kib} kB");
        self.write(&format!("sys/devices/system/node/node{id}"), &[("cpulist", cpus), ("meminfo", &meminfo)]);
    }

    /// Returns the function's directory.
    pub fn pci(&self, address: &str, class: &str, id: &str, driver: Option<&str>) -> String {
        let dir = format!("sys/devices/pci0000:00/{address}");
        let (vendor, device) = id.split_once(':').unwrap();
        let (vendor, device) = (format!("0x{vendor}"), format!("0x{device}"));
        self.write(&dir, &[("class", class), ("vendor", &vendor), ("device", &device), ("numa_node", "1")]);
        let target = format!("../../../devices/pci0000:00/{address}");
        self.link(&format!("sys/bus/pci/devices/{address}"), &target);
        if let Some(driver) = driver {
            self.link(&format!("{dir}/driver"), &format!("../../../bus/pci/drivers/{driver}"));
        }
        dir
    }

    pub fn nvidia(&self, address: &str, information: &str) {
        self.write(&format!("proc/driver/nvidia/gpus/{address}"), &[("information", information)]);
    }

    /// Adds an entry of `/sys/class`, by an absolute link that must stay inside the tree.
    pub fn class(&self, parent: &str, class: &str, name: &str, files: &[(&str, &str)]) {
        let dir = format!("{parent}/{class}/{name}");
        self.write(&dir, files);
        self.link(&format!("{dir}/device"), "../..");
        self.link(&format!("sys/class/{class}/{name}"), &format!("/{dir}"));
    }
}
