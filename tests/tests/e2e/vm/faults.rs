//! Faults that a real kernel meets, and reports through its own `/dev/kmsg`, sysfs and device files.

use serde_json::Value;

use super::machine::{Machine, NAME};
use super::{SLINKY_DEFAULT, configure, wait_for_node};
use crate::support::faults::CONFIG;
use crate::support::*;

const CHECK: &str = "slurm-node-agent check -o json";
const MAKE_SCRATCH: &str =
    "mkfs.ext4 -q /dev/nvme0n1; mkdir /scratch; mount -o errors=remount-ro /dev/nvme0n1 /scratch";
const BREAK_AN_IMAGE: &str =
    "truncate -s 8M /image; mkfs.ext4 -q /image; mount -o loop,errors=remount-ro /image /mnt
    echo test >/sys/fs/ext4/loop0/trigger_fs_error";
/// Add SEL Entry, up to the sensor's type.
const ADD_EVENT: &str = "ipmitool raw 0x0a 0x44 0 0 2 0 0 0 0 0x20 0 4";

#[test]
#[ignore = "make test-vm runs it"]
fn real_faults_close_the_node_or_are_reported() {
    let site = &Site::new();
    configure(site, SLINKY_DEFAULT, "");
    let machine = &Machine::with_package(site);
    machine.wait_for("test -c /dev/ipmi0 -a -b /dev/nvme0n1");
    machine.sh(MAKE_SCRATCH);
    let before: Value = serde_json::from_str(&machine.sh(CHECK)).unwrap();
    for name in ["pcie", "storage", "bmc", "kernel", "log"] {
        let outcome =
            before["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert!(outcome["verdict"] == "ok" && outcome["note"].is_null(), "{outcome}");
    }
    machine.sh(format!("echo 'health.interval_seconds = 5' >{CONFIG}; {JOIN}"));

    let closes = |reason: &str, parts: &[&str]| {
        wait_for_node(site, NAME, reason, |node| node.is("DRAIN") && node.reason.contains(reason));
        let report = machine.try_sh(CHECK);
        assert!(!report.success(), "{report}");
        assert_has(&report.stdout, parts);
        eprintln!("vm: {}", machine.sh("slurm-node-agent status | grep -A1 ^Fault"));
    };
    let resume = || {
        site.scontrol(&format!("update nodename={NAME} state=resume"));
        wait_for_node(site, NAME, "to open", |node| {
            node.is_available() && site.reservations(NAME).is_empty()
        });
    };

    // Neither a job's own image nor a redundant power supply closes the node.
    machine.sh(BREAK_AN_IMAGE);
    machine.wait_for("dmesg | grep 'EXT4-fs (loop0): Remounting'");
    machine.sh(format!("{ADD_EVENT} 0x08 0x51 0x6f 1 0xff 0xff"));
    let status = machine
        .wait_for("slurm-node-agent status | grep -B99 -A99 '^Warning.*power supply #0x51 has failed'");
    assert!(!status.contains("loop0") && site.node(NAME).unwrap().is_available(), "{status}");

    machine.sh(format!("{ADD_EVENT} 0x13 0x90 0x6f 0x0a 0xff 0xff"));
    closes("bus #0x90 had a fatal error", &["13 90 6f 0a"]);
    resume();

    assert_eq!(machine.monitor("qom-set /machine/peripheral/nvme smart_critical_warning 8").trim(), "");
    closes(
        "drive nvme0 has a critical warning: it has turned read-only",
        &["serial LAB0001", "critical_warning 0x08"],
    );
    machine.monitor("qom-set /machine/peripheral/nvme smart_critical_warning 0");
    resume();

    machine.sh("echo test >/sys/fs/ext4/nvme0n1/trigger_fs_error");
    closes(
        "the file system on nvme0n1 has turned read-only",
        &["serial LAB0001", "Remounting filesystem read-only"],
    );
    resume();

    assert_has(&machine.monitor("pcie_aer_inject_error spare MALF_TLP"), &["OK"]);
    closes("had a fatal PCIe error", &["(Fatal)"]);
    resume();
}
