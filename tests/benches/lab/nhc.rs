//! The processor time of one pass of the checks, against LBNL Node Health Check's on the same host.

use std::process::Command;
use std::time::{Duration, Instant};

use sna_tests::{Host, Lab};

use crate::probes::{AGENT, cpu_seconds, number};
use crate::{not_run, verdict};

const MEASURE: &str = "CPU for a pass, against NHC";
const CONFIG: &str = "/etc/slurm-node-agent/config.toml";
const NHC_PASSES: u32 = 30;
const WINDOW: Duration = Duration::from_secs(60);

const SETTINGS: &str = "host.kernel_log = '/run/kernel.log'
[health]
interval_seconds = 1
mounts = ['/lab', '/scratch']
disks = [{path = '/'}, {path = '/scratch'}]
units = ['dbus']
users = ['slurm']";

/// NHC has none of these. The agent's hardware discovery, with its PCIe and memory counters, cannot be turned off.
const ONLY_SHARED: &str =
    "checks = {storage = 'ignore', bmc = 'ignore', kernel = 'ignore', nvlink = 'ignore', script = 'ignore'}";

/// The same, in NHC's words. It has no check for a user, so it runs `getent`.
const NHC_CONF: &str = r#"cat >/etc/nhc/nhc.conf <<END
* || check_hw_cpuinfo "" "" $(grep -c ^processor /proc/cpuinfo)
* || check_hw_physmem $(awk '/MemTotal/ {print $2, $2}' /proc/meminfo) 1%
* || check_hw_eth eth0
* || check_fs_mount_rw -f /lab
* || check_fs_mount_rw -f /scratch
* || check_fs_free / 5%
* || check_fs_free /scratch 5%
* || check_fs_iused / 95%
* || check_fs_iused /scratch 95%
* || check_ps_service -d dbus-daemon dbus
* || check_cmd_status -t 5 -r 0 getent passwd slurm
* || check_cmd_output -t 5 -m '!/NVRM: Xid/' cat /run/kernel.log
END"#;

pub fn run() -> bool {
    let Some(source) = std::env::var_os("SNA_NHC") else {
        return not_run(MEASURE, "SNA_NHC does not name a checkout of NHC");
    };
    let files = Command::new("tar").arg("-C").arg(source).args(["-c", "nhc", "scripts"]).output().unwrap();
    assert!(files.status.success(), "SNA_NHC lacks nhc or scripts/");
    let lab = Lab::fresh();
    lab.kube().sh("slurm-node-agent token create --nodeset cpu >/lab/tmp/token");
    let host = lab.host(1);
    host.write("/tmp/nhc.tar", files.stdout);
    host.write(CONFIG, SETTINGS);
    host.sh("mkdir -p /etc/nhc /scratch; tar -C /etc/nhc -xf /tmp/nhc.tar; install /etc/nhc/nhc /usr/sbin/
        mount -t tmpfs tmpfs /scratch; echo 'Linux version 6' >/run/kernel.log
        slurm-node-agent join --token-file /lab/tmp/token; sleep 10");
    host.sh(NHC_CONF);
    let with_all = agent_pass(&host);
    host.write(CONFIG, format!("{SETTINGS}\n{ONLY_SHARED}"));
    host.sh("sleep 3");
    let (theirs, ours) = (nhc_pass(&host), agent_pass(&host));
    host.write(CONFIG, SETTINGS);

    // Both do find a fault, and the agent acts on NHC's verdict as the guide says.
    host.write("/etc/slurm-node-agent/checks.d/nhc", "#!/bin/sh\n/usr/sbin/nhc MARK_OFFLINE=0 || exit 2\n");
    host.sh("chmod +x /etc/slurm-node-agent/checks.d/nhc; slurm-node-agent check; umount /scratch");
    let found = host.try_sh("slurm-node-agent check").stdout;
    assert!(found.contains("Faults: mount, script.") && found.contains("check_fs_mount"), "{found}");

    let result = format!(
        "{ours:.2} ms against NHC's {theirs:.1} ms, which is 1/{:.1}; {with_all:.2} ms with every check on",
        theirs / ours
    );
    verdict(MEASURE, &result, "at most 1/20", ours * 20.0 <= theirs)
}

/// In a unit of its own, whose cgroup also counts the processes that NHC detaches.
fn nhc_pass(host: &Host) -> f64 {
    let passes = format!("for pass in $(seq {NHC_PASSES}); do nhc MARK_OFFLINE=0 >&2; done");
    host.write(
        "/tmp/passes",
        format!("{passes}\ngrep usage_usec /sys/fs/cgroup/system.slice/nhc.service/cpu.stat | tr -dc 0-9"),
    );
    number(host, "systemd-run --quiet --pipe --wait --unit nhc bash -e /tmp/passes")
        / 1000.0
        / f64::from(NHC_PASSES)
}

/// The whole agent's time, at one pass a second.
fn agent_pass(host: &Host) -> f64 {
    let (before, started) = (cpu_seconds(host, AGENT), Instant::now());
    std::thread::sleep(WINDOW);
    1000.0 * (cpu_seconds(host, AGENT) - before) / started.elapsed().as_secs_f64()
}
