//! The NVIDIA driver's own list of GPUs, which works even when NVML does not.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use crate::deadline::Worker;
use crate::pci::{self, PciAddress};
use crate::sysfs::{Dir, field};

const GPUS: &str = "proc/driver/nvidia/gpus";
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct ProcGpu {
    pub address: PciAddress,
    pub information: String,
    /// The NUMA node that its memory shows as.
    pub memory_node: Option<u32>,
}

pub(crate) fn read(root: &Path, warnings: &mut Vec<String>) -> Vec<ProcGpu> {
    static WORKER: LazyLock<Worker> = LazyLock::new(Worker::default);
    let listed = pci::by_address(&Dir::root(root), GPUS);
    if listed.is_empty() {
        return Vec::new();
    }
    // The driver itself answers these reads, so they can hang with it.
    let root = root.to_owned();
    let files = move || {
        let entry = |(address, dir): (PciAddress, Dir)| ProcGpu {
            address,
            information: dir.text("information").unwrap_or_default(),
            memory_node: dir.text("numa_status").and_then(|status| field(&status, "Node")?.parse().ok()),
        };
        pci::by_address(&Dir::root(&root), GPUS).into_iter().map(entry).collect()
    };
    WORKER.run_blocking(DEADLINE, files).unwrap_or_else(|| {
        warnings.push(format!("/{GPUS} did not answer in time; the NVIDIA driver may be hung"));
        listed.iter().map(|(address, _)| ProcGpu { address: *address, ..ProcGpu::default() }).collect()
    })
}
