//! A lab host with stand-in GPUs: device nodes, PCI and driver entries, a library with NVML's C
//! interface, and a FIFO for its kernel log.

use serde_json::{Value, json};
use sna_tests::Host;

use super::Site;

pub const MODEL: &str = "NVIDIA A100-SXM4-40GB";
pub const GRES_TYPE: &str = "nvidia_a100-sxm4-40gb";
pub const INCLUDE: &str = "Include /etc/slurm/gres.local";

/// Runs before the agent at every boot. Lines added to it take effect at the next.
pub const BOOT_SCRIPT: &str = "/etc/stand-in-gpus";
const MAKE_GPUS: &str = r#"
mount -t tmpfs tmpfs /sys/bus
mount -t tmpfs tmpfs /proc/driver
mkfifo /run/kmsg
for minor in 0 1 2 3; do
    address=0000:1$minor:00.0
    mkdir -p /sys/bus/pci/{devices/$address,drivers/nvidia} /proc/driver/nvidia/gpus/$address
    cd /sys/bus/pci/devices/$address
    echo 0x030200 >class; echo 0x10de >vendor; echo 0x20b0 >device; echo 0-$(($(nproc --all) - 1)) >local_cpulist
    ln -s ../../drivers/nvidia driver
    ln -s ../../devices/$address ../../drivers/nvidia/
    printf 'Model: \t\t NVIDIA A100-SXM4-40GB\nGPU UUID: \t GPU-%s\nDevice Minor: \t %s\n' $HOSTNAME-$minor $minor \
        >/proc/driver/nvidia/gpus/$address/information
    mknod -m 666 /dev/nvidia$minor c 1 3
done
"#;

pub fn nvml_gpus() -> Value {
    let gpu = |minor: u32| json!({"pciAddress": format!("0000:1{minor}:00.0"), "minor": minor, "model": MODEL, "memoryMiB": 40960});
    json!({"gpus": [gpu(0), gpu(1), gpu(2), gpu(3)]})
}

pub fn set_nvml(host: &Host, state: &Value) {
    host.sh(format!("echo '{state}' >/etc/nvml.new; mv /etc/nvml.new /etc/nvml-stand-in.json"));
}

pub fn log_xid(host: &Host, code: u32) {
    host.sh(format!("echo 'NVRM: Xid (PCI:0000:12:00): {code}, pid=4321, name=train, stand-in' >/run/kmsg"));
}

impl Site {
    /// Gives the cluster this gres.conf, as Slinky's `configFiles` would, and a token for `gpu`.
    pub fn set_gres_conf(&self, line: &str) {
        self.ctl().sh(format!(
            "echo '{line}' >/etc/slurm/gres.conf; touch /etc/slurm/gres.local; scontrol reconfigure"
        ));
        let patch = json!({"data": {"gres.conf": line}});
        self.kubectl(&format!("patch configmap slurm-config-extra -p '{patch}'"));
        self.new_token("gpu");
        self.wait_for_bundle("slurm-worker-gpu", |bundle| bundle["gres"] != "noGresConf");
    }

    /// Four GPUs, checked every second.
    pub fn gpu_host(&self, number: usize) -> Host {
        let host = self.prepare(number);
        let tests = std::env::current_exe().unwrap();
        let library = tests.ancestors().nth(2).unwrap().join("../debug/libsna_nvml_stand_in.so");
        host.write(
            "/usr/lib/libnvidia-ml.so.1",
            std::fs::read(library).expect("run `cargo build --workspace` first"),
        );
        set_nvml(&host, &nvml_gpus());
        host.write(BOOT_SCRIPT, MAKE_GPUS);
        host.write(
            "/etc/systemd/system/stand-in-gpus.service",
            format!(
                "[Unit]\nBefore=slurm-node-agent.service\n[Service]\nType=oneshot\nExecStart=bash -e {BOOT_SCRIPT}\n\
                 [Install]\nWantedBy=multi-user.target\n"
            ),
        );
        host.write(
            "/etc/slurm-node-agent/conf.d/10-gpus.toml",
            "host.kernel_log = '/run/kmsg'\nhealth = {interval_seconds = 1, damping_seconds = 0}\n",
        );
        host.sh(format!("systemctl enable --quiet --no-reload stand-in-gpus; bash -e {BOOT_SCRIPT}"));
        host
    }
}

/// Two sockets with two NUMA nodes each, and one GPU near each node. slurmd is told through hwloc.
pub fn cluster_sub_numa(host: &Host) {
    host.sh(
        r#"echo 'HWLOC_SYNTHETIC="pack:2 numa:2 core:2 pu:1"' >/etc/default/slurmd
        cd /sys/devices/system; mount -t tmpfs tmpfs cpu; mount -t tmpfs tmpfs node
        echo 0-7 | tee cpu/{online,possible,present}
        for cpu in {0..7}; do
            mkdir -p cpu/cpu$cpu/topology; echo $cpu >cpu/cpu$cpu/topology/thread_siblings_list
            echo $((cpu / 4 * 4))-$((cpu / 4 * 4 + 3)) >cpu/cpu$cpu/topology/core_siblings_list
        done
        for node in {0..3}; do
            mkdir node/node$node
            echo $((node * 2))-$((node * 2 + 1)) | tee node/node$node/cpulist /sys/bus/pci/devices/0000:1$node:00.0/local_cpulist
        done"#,
    );
}
