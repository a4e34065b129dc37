//! Discovery and the health checks' readings, on a small server whose files hold any bytes.
//!
//! An input is records separated by 0xff. A record's first byte picks a file, and the rest replaces it.
#![no_main]

use std::{fs, sync::LazyLock};

use sna_hardware::{NvmlSource, amd, block, counters, discover, nvme, pcie, sysfs, tasks};
use tempfile::TempDir;

const FILES: &[(&str, &str)] = &[
    ("proc/cpuinfo", "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 17\nflags : avx2"),
    ("proc/meminfo", "MemTotal: 8389000 kB"),
    ("proc/driver/nvidia/gpus/0000:1b:00.0/information", "Model: NVIDIA H100\nDevice Minor: 0"),
    ("proc/driver/nvidia/gpus/0000:1b:00.0/numa_status", "Node: 0"),
    ("sys/devices/system/cpu/online", "0"),
    ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0"),
    ("sys/devices/system/cpu/cpu0/topology/core_siblings", "00000001"),
    ("sys/devices/system/node/node0/cpulist", "0"),
    ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 8389000 kB"),
    ("sys/devices/system/edac/mc/mc0/ue_count", "0"),
    ("sys/bus/pci/devices/0000:1b:00.0/class", "0x030200"),
    ("sys/bus/pci/devices/0000:1b:00.0/vendor", "0x10de"),
    ("sys/bus/pci/devices/0000:1b:00.0/device", "0x2330"),
    ("sys/class/net/eth0/type", "1"),
    ("sys/class/net/eth0/operstate", "up"),
    ("sys/class/net/eth0/speed", "25000"),
    ("sys/class/net/bond0/bonding/slaves", "eth0"),
    ("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
    ("sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)"),
    ("sys/class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand"),
    ("sys/class/infiniband/mlx5_0/ports/1/counters/link_downed", "0"),
    ("etc/fstab", "nas:/home /my\\040home nfs4 noauto 0 0"),
    ("proc/self/mountinfo", "36 35 0:40 / /my\\040home ro shared:1 - nfs4 nas:/home rw"),
    ("proc/mdstat", "md0 : active raid1 sda1[0] sdb1[1](F)\n 100 blocks [2/1] [U_]"),
    ("proc/loadavg", "1.00 0.50 0.10 1/100 7"),
    ("proc/7/status", "Name:\ta\nState:\tD\nPPid:\t7\nUid:\t1\nvoluntary_ctxt_switches:\t5"),
    ("proc/7/cgroup", "0::/system.slice/a.service"),
    ("run/udev/data/+dmi:id", "E:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS=4800"),
    ("sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count", "0"),
    ("sys/devices/system/edac/mc/mc0/dimm0/dimm_ce_count", "0"),
    ("sys/bus/pci/slots/1/address", "0000:1b:00"),
    ("sys/bus/pci/devices/0000:1b:00.0/current_link_width", "16"),
    ("sys/bus/pci/devices/0000:1b:00.0/current_link_speed", "32.0 GT/s PCIe"),
    ("sys/bus/pci/devices/0000:1b:00.0/aer_dev_correctable", "RxErr 0\nTOTAL_ERR_COR 0"),
    ("sys/bus/pci/devices/0000:1b:00.0/aer_dev_fatal", "TOTAL_ERR_FATAL 0"),
    ("sys/bus/pci/devices/0000:1b:00.0/ras/umc_err_count", "ue: 0\nce: 0"),
    ("sys/bus/pci/devices/0000:1b:00.0/ras/gpu_vram_bad_pages", "0x1 : 0x1000 : P"),
    ("sys/bus/pci/devices/0000:1b:00.0/xgmi_num_links", "00 01"),
    ("sys/bus/pci/devices/0000:1b:00.0/current_compute_partition", "CPX"),
    ("sys/bus/pci/devices/0000:1b:00.0/hwmon/hwmon0/temp1_input", "50000"),
    ("sys/bus/pci/devices/0000:1b:00.0/hwmon/hwmon0/temp1_crit", "100000"),
    ("sys/class/kfd/kfd/topology/nodes/1/properties", "location_id 6912\ndomain 0\ndrm_render_minor 128"),
    ("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "1"),
    ("sys/class/kfd/kfd/proc/7/vram_1", "1"),
    ("sys/class/nvme/nvme0/state", "live"),
];

static ROOT: LazyLock<TempDir> = LazyLock::new(|| {
    let root = TempDir::new().unwrap();
    for (path, text) in FILES {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let root = ROOT.path();
    let records = input.split(|byte| *byte == 0xff).filter_map(<[u8]>::split_first).take(8);
    let records: Vec<_> =
        records.map(|(pick, bytes)| (FILES[usize::from(*pick) % FILES.len()], bytes)).collect();
    for ((path, _), bytes) in &records {
        fs::write(root.join(path), bytes).unwrap();
        _ = String::from_utf8_lossy(bytes).parse::<sna_hardware::pci::PciAddress>();
    }
    let inventory = discover(root, NvmlSource::Off);
    _ = (inventory.to_string(), inventory.gres(), inventory.features());
    let dir = sysfs::Dir::root(root);
    _ = (counters::uncorrected_memory_errors(&dir), counters::rdma_link_downs(&dir, "mlx5_0", 1));
    let gpu = "0000:1b:00.0".parse().unwrap();
    _ = (counters::dimm_errors(&dir), counters::throttling(&dir), nvme::drives(&dir));
    _ = (
        pcie::read(&dir, &[gpu]),
        amd::read(&dir, gpu),
        block::is_redundant(&block::raid_arrays(&dir), "sda"),
    );
    _ = (tasks::has_job_steps(&dir), tasks::blocked(&dir).iter().any(|task| tasks::has_owner(&dir, task)));
    _ = (sna_health::fstab::shared_mounts(root), sna_health::mounts::read(root, &["/my home".into()]));
    for ((path, text), _) in &records {
        fs::write(root.join(path), text).unwrap();
    }
});
