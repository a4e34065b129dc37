//! From a lost mount or a stopped unit to DRAIN in Slurm.

use sna_tests::Lab;

use crate::faults::{self, FAULTS};
use crate::{percentile, verdict};

/// Damping is off only so that the node reopens at once.
const SETTINGS: &str = "health = {mounts = ['/scratch'], units = ['site-daemon'], damping_seconds = 0}";
const UNIT: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=sleep infinity\n";
const MOUNT: &str = "mount -t tmpfs tmpfs /scratch";
const START: &str = "systemctl start site-daemon";

pub fn run() -> bool {
    let lab = Lab::fresh();
    let host = lab.host(1);
    lab.kube().sh("slurm-node-agent token create --nodeset cpu >/lab/tmp/token");
    host.write("/etc/slurm-node-agent/config.toml", SETTINGS);
    host.write("/etc/systemd/system/site-daemon.service", UNIT);
    host.sh(format!(
        "mkdir /scratch; {MOUNT}; {START}; slurm-node-agent join --token-file /lab/tmp/token; srun hostname"
    ));
    let measure = |measure: &str, cause: &str, cure: &str| {
        let samples = faults::time_drains(&lab, &host, cause, cure);
        let [median, p99, slowest] = [50, 99, 100].map(|percent| percentile(&samples, percent));
        let result = format!("p50 {median:.1} ms, p99 {p99:.1} ms, slowest {slowest:.1} ms, of {FAULTS}");
        verdict(measure, &result, "p99 within 100 ms", p99 <= 100.0)
    };
    measure("a lost mount to DRAIN in Slurm", "umount /scratch", MOUNT)
        & measure("a stopped unit to DRAIN in Slurm", "systemctl stop site-daemon", START)
}
