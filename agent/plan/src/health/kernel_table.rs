//! The built-in rules for the kernel log. The first that matches decides.
//!
//! A row is the rule's name, its check and effect, the device, what happened to it, the next step, and the
//! patterns. Sites override a rule by its name, so names never change. Xids, SXids and the messages that span
//! several lines are read by their checks instead.

use super::Check;
use super::kernel_rule::{BuiltInRule, RuleEffect};

const RESEAT: &str = "reseat or replace it";
const REPLACE_DRIVE: &str = "replace the drive";
const FSCK: &str = "check its drive, and repair the file system";
const DIMM: &str = "find the DIMM in `dmesg` or the BMC's log and replace it";
const SERVERS: &str = "check the servers and the network";
const COOLING: &str = "check the cooling";
const RESET_GPU: &str = "reset the GPU";
const WATCH: &str = "see `dmesg` if it recurs";

macro_rules! table {
    ($($name:literal $check:ident $effect:ident $device:literal $what:literal $step:expr => [$($pattern:literal,)+])*) => {
        pub const BUILT_IN_RULES: &[BuiltInRule] = &[$(BuiltInRule {
            name: $name,
            check: Check::$check,
            effect: RuleEffect::$effect,
            device: $device,
            what: $what,
            next_step: $step,
            patterns: &[$($pattern),+],
        }),*];
    };
}

table! {
    // Linux 6.8 changed "Uncorrected" to "Uncorrectable", and "received:" to "message received from".
    "aer-fatal" Pcie Reboot "PCIe device {device}" "had a fatal PCIe error" RESEAT => [
        "pcieport *: AER: **Uncorrect* (Fatal) error received: {device}",
        "pcieport *: AER: **Uncorrect* (Fatal) error message received from {device}",
        "* {device}: PCIe Bus Error: severity=Uncorrect* (Fatal)",
        "* {device}: AER: PCIe Bus Error: severity=Uncorrect* (Fatal)",
    ]
    // Any other device that lacks the callback goes on working after a non-fatal error.
    "aer-gpu" Pcie Reboot "GPU {device}" "cannot recover from a PCIe error" RESEAT => [
        "nvidia {device}: AER: can't recover",
    ]
    "dpc" Pcie Reboot "PCIe port {device}" "has cut off its device after an error" "reseat or replace the device" => [
        "* {device}: DPC: containment event",
    ]
    "aer-nonfatal" Pcie Report "PCIe device {device}" "had a non-fatal PCIe error" WATCH => [
        "pcieport *: AER: **Uncorrect* (Non-Fatal) error received: {device}",
        "pcieport *: AER: **Uncorrect* (Non-Fatal) error message received from {device}",
        "* {device}: PCIe Bus Error: severity=Uncorrect* (Non-Fatal)",
        "* {device}: AER: PCIe Bus Error: severity=Uncorrect* (Non-Fatal)",
    ]
    "aer-recovery" Pcie Report "PCIe port {device}" "could not recover its devices from an error" WATCH => [
        "* {device}: AER: device recovery failed",
        "* {device}: AER: subordinate device reset failed",
    ]
    "pcie-link-down" Pcie Report "PCIe port {device}" "lost its link" "check the device in its slot" => [
        "* {device}: pciehp: Slot(*): Link Down",
    ]
    "pcie-limited" Pcie Report "PCIe device {device}" "has a slower link than it could use" "check its slot" => [
        "mlx*_core {device}: * Gb/s available PCIe bandwidth, limited by",
        "bnxt_en {device}: * Gb/s available PCIe bandwidth, limited by",
        "ionic {device}: * Gb/s available PCIe bandwidth, limited by",
    ]

    "edac-ue" Memory Drain "memory controller mc{device}" "had an uncorrected error" DIMM => [
        "EDAC MC{device}: * UE **on ** (",
    ]
    "memory-failure" Memory Drain "memory" "had an uncorrected error" DIMM => [
        "Memory failure: *: recovery action",
        "Memory failure: *: Sending SIGBUS",
        "Memory failure: *: Killing",
        "mce: Uncorrected hardware memory error",
        "MCE: Killing ** due to hardware memory corruption",
    ]
    // A corrected one reads "Machine Check:". The last three are AMD's decoder.
    "machine-check" Memory Drain "a CPU" "raised a machine check exception" "see the BMC's log" => [
        "mce: [Hardware Error]: CPU *: Machine Check Exception",
        "[Hardware Error]: Uncorrected, software restartable error",
        "[Hardware Error]: Uncorrected, software containable error",
        "[Hardware Error]: System Fatal error",
    ]
    "deferred-error" Memory Report "a CPU" "found corrupt data that nothing has used yet" "see `dmesg` and the BMC's log" => [
        "[Hardware Error]: Deferred error",
        "[Hardware Error]: CPU:* (*) MC*_STATUS[*|Deferred",
    ]
    "bert" Memory Report "firmware" "has a record of a hardware error from before this boot" "see `dmesg` and the BMC's log" => [
        "BERT: Error records from previous boot",
    ]
    "cpu-hot" Cpu Report "a CPU" "is slowed by heat" COOLING => [
        "CPU*: * temperature is above threshold",
        "mce: CPU*: * temperature is above threshold",
    ]

    "nvme-dead" Storage Drain "drive {device}" "has stopped working" REPLACE_DRIVE => [
        "nvme {device}: Disabling device after reset failure",
        "nvme {device}: Removing after probe failure",
        "nvme {device}: Device not ready; aborting reset",
        "nvme {device}: Device not ready; aborting initialisation",
    ]
    "nvme-no-path" Storage Drain "drive {device}" "has no working path" "check the drive or its fabric" => [
        "block {device}: no available path - failing I/O",
    ]
    "nvme-timeout" Storage Report "drive {device}" "did not answer in time" "replace it if it recurs" => [
        "nvme {device}: I/O **timeout, reset controller",
        "nvme {device}: I/O **timeout, disable controller",
        "nvme {device}: I/O **timeout, aborting",
        "nvme {device}: controller is down; will reset",
        "nvme {device}: resetting controller due to persistent internal error",
    ]
    // Before Linux 5.16, these began with the name of a function.
    "medium-error" Storage Drain "drive {device}" "has lost data" REPLACE_DRIVE => [
        "critical medium error, dev {device},",
        "blk_update_request: critical medium error, dev {device},",
    ]
    "io-error" Storage Report "drive {device}" "had an I/O error" "replace it if it recurs" => [
        "I/O error, dev {device},",
        "blk_update_request: I/O error, dev {device},",
        "device offline error, dev {device},",
        "timeout error, dev {device},",
        "Buffer I/O error on dev {device},",
        "Buffer I/O error on device {device},",
    ]
    "fs-read-only" Storage Drain "the file system on {device}" "has turned read-only after an error" FSCK => [
        "EXT4-fs ({device}): Remounting filesystem read-only",
        "BTRFS info (device {device}): forced readonly",
        "BTRFS info (device {device}: state *): forced readonly",
        "BTRFS info (device {device} state *): forced readonly",
    ]
    "fs-shut-down" Storage Drain "the file system on {device}" "has shut down" FSCK => [
        "EXT4-fs ({device}): I/O error while writing superblock",
        "EXT4-fs ({device}): shut down requested",
        "XFS ({device}): Please unmount the filesystem and rectify",
    ]
    "fs-error" Storage Report "the file system on {device}" "is damaged" FSCK => [
        "EXT4-fs error (device {device})",
        "XFS ({device}): Metadata corruption detected",
        "XFS ({device}): Metadata CRC error detected",
        "XFS ({device}): metadata I/O error",
    ]
    "raid-failed" Storage Drain "RAID array {device}" "has failed" "replace its drives" => [
        "md/raid:{device}: Cannot continue operation",
        "md/raid0:{device}: Disk failure on * detected, failing array",
        "md/raid0{device}: Disk failure on * detected, failing array",
        "md/linear{device}: Disk failure on * detected, failing array",
    ]

    "lustre-evicted" Mount Report "Lustre target {device}" "has evicted this host" SERVERS => [
        "LustreError: **This client was evicted by {device};",
    ]
    "lustre-lost" Mount Report "Lustre" "lost its connection to a server" SERVERS => [
        "Lustre: *: Connection to * (at *) was lost",
        "LustreError: **: operation * to node * failed: rc = -107",
        "LNet: *:(*) Timed out tx for",
        "LNetError: *:(*) Timed out ",
    ]
    "nfs-timeout" Mount Report "NFS server {device}" "did not answer in time" SERVERS => [
        "nfs: server {device} not responding",
    ]
    "ceph-evicted" Mount Report "Ceph" "has evicted this host" "remount the file system" => [
        "ceph: **mds* session blocklisted",
        "ceph: **mds* reconnect denied",
        "ceph: **mds* rejected session",
    ]
    "ceph-hung" Mount Report "Ceph" "did not answer in time" SERVERS => [
        "ceph: **mds* hung",
        "ceph: **mds* caps stale",
    ]

    "mlx5-firmware" Nic Reboot "adapter {device}" "had a firmware failure" "reset the adapter or update its firmware" => [
        "mlx5_core {device}: **device's health compromised",
        "mlx5_core {device}: **Fatal error * detected",
        "mlx5_core {device}: **timeout. Will cause a leak of a command resource",
        "mlx5_core {device}: **Health issue observed, **severity(0)",
        "mlx5_core {device}: **Health issue observed, **severity(1)",
        "mlx5_core {device}: **Health issue observed, **severity(2)",
        "mlx5_core {device}: **Health issue observed, **severity(3)",
        "mlx5_core {device}: **health recovery failed",
    ]
    "mlx5-power" Nic Report "adapter {device}" "reports too little slot power" "check the slot if its links fail" => [
        "mlx5_core {device}: **Detected insufficient power",
    ]
    "mlx5-hot" Nic Report "adapter {device}" "is too hot" COOLING => [
        "mlx5_core {device}: **High temperature on sensors",
    ]
    "mlx5-cable" Nic Report "network adapter {device}" "reports a faulty or hot cable" "check the cable and its transceiver" => [
        "mlx5_core {device}: **Port module event[error]",
        "mlx5_port_module_event:**Port module event[error]",
    ]

    // The driver repeats its name after the address in some versions, and numbers its RAS events in others.
    "amd-bad-pages" Amd Drain "GPU {device}" "has run out of spare memory pages" "replace the GPU" => [
        "amdgpu {device}: **Saved bad pages * reaches threshold",
    ]
    "amd-no-errors" Amd Ignore "GPU {device}" "counts no uncorrectable error" WATCH => [
        "amdgpu ** 0 uncorrectable hardware errors",
        "amdgpu **}0 uncorrectable hardware errors",
        "amdgpu ** 0 new uncorrectable hardware errors",
    ]
    "amd-ras" Amd Reboot "GPU {device}" "had an uncorrectable error" RESET_GPU => [
        "amdgpu {device}: **uncorrectable hardware error(",
        "amdgpu {device}: **uncorrectable hardware errors detected",
        "amdgpu {device}: **poison is consumed by client",
        "amdgpu {device}: **RAS poison consumption is issued",
    ]
    "amd-dead" Amd Reboot "GPU {device}" "has stopped working" "check its power and seating" => [
        "amdgpu {device}: **Fatal error during GPU init",
        "amdgpu: Fatal error during GPU init",
        "amdgpu {device}: **GPU reset(*) failed",
        "amdgpu {device}: **ASIC reset failed",
        "amdgpu {device}: **GPU Recovery Failed",
        "amdgpu {device}: **device lost from bus",
    ]
    // A job can hang a GPU, and the driver then resets it.
    "amd-reset" Amd Report "GPU {device}" "hung or was reset" WATCH => [
        "amdgpu {device}: **GPU reset begin!",
        "amdgpu {device}: **qcm fence wait loop timeout expired",
        "amdgpu: qcm fence wait loop timeout expired",
        "amdgpu {device}: **ring * timeout",
        "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring * timeout",
    ]
    "amd-aca" Amd Report "GPU {device}" "logged a hardware error" WATCH => [
        "amdgpu {device}: **Accelerator Check Architecture events logged",
    ]
    "amd-page-fault" Amd Report "GPU {device}" "had a page fault, usually a job's own" WATCH => [
        "amdgpu {device}: **page fault (src_id",
    ]
    "amd-throttled" Amd Report "GPU {device}" "is slowed by heat or power" "check power and cooling" => [
        "amdgpu {device}: **WARN: GPU thermal throttling",
        "amdgpu {device}: **WARN: GPU is throttled",
    ]
    "peermem" Gpu Report "nvidia-peermem" "logged an error" WATCH => [
        "nvidia-peermem * ERROR",
    ]

    "lockup" Kernel Report "a CPU" "was stuck in the kernel" WATCH => [
        "watchdog: BUG: soft lockup - ",
        "watchdog: **Watchdog detected hard LOCKUP",
        "NMI watchdog: Watchdog detected hard LOCKUP",
        "rcu: INFO: * detected stalls on",
        "rcu: INFO: * self-detected stall on",
    ]
    "hung-task" Kernel Report "a process" "was blocked in the kernel for minutes" WATCH => [
        "INFO: task **blocked for more than * seconds",
    ]
    // A job that exceeds its own limit reads "Memory cgroup out of memory".
    "host-oom" Kernel Report "the host" "ran out of memory and killed a process" "limit jobs' memory, or reserve more for the system" => [
        "Out of memory: Kill",
        "Out of memory (oom_kill_allocating_task): Kill",
    ]
}
