//! A host with a kernel of its own, on which Slurm's cgroup plugin runs. `make test-vm` runs these tests.

mod containers;
mod faults;
mod limits;
mod machine;

use serde_json::Value;
use sna_tests::{SlurmNode, wait_for_within};

use self::machine::PATIENCE;
use crate::support::*;

/// What Slinky's operator writes when the release has no cgroup.conf of its own.
const SLINKY_DEFAULT: &str = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n";
/// The example in the values of Slinky's chart adds these.
const SLINKY_LIMITS: &str =
    "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainDevices=yes\nConstrainSwapSpace=yes\n";

/// Slinky leaves ProctrackType at Slurm's default, which is proctrack/cgroup.
fn configure(site: &Site, cgroup_conf: &str, task_plugin: &str) {
    site.ctl().write("/etc/slurm/cgroup.conf", cgroup_conf);
    site.set_slurm_conf(&[("ProctrackType", ""), ("TaskPlugin", task_plugin)]);
}

fn configure_limits(site: &Site) {
    configure(site, &format!("{SLINKY_DEFAULT}{SLINKY_LIMITS}"), "task/affinity,task/cgroup");
}

#[track_caller]
fn wait_for_node(site: &Site, name: &str, what: &str, test: impl Fn(&SlurmNode) -> bool) -> SlurmNode {
    wait_for_within(PATIENCE, &format!("{name} {what}"), || match site.node(name) {
        Some(node) if test(&node) => Ok(node),
        other => Err(format!("{other:?}")),
    })
}

/// The CPUs that a new one-CPU job can get for itself, and its cgroup.
#[track_caller]
fn run_job(site: &Site, node: &str) -> (String, String) {
    let script = "taskset -pc 0-1 $$ >/dev/null; nproc; cat /proc/self/cgroup";
    let said =
        site.ctl().within(PATIENCE).sh(format!("srun -w {node} -c 1 --mem 64 -D /tmp sh -c '{script}'"));
    let (cpus, cgroup) = said.split_once('\n').unwrap();
    (cpus.to_owned(), cgroup.to_owned())
}

/// The status, message and fix of the check `cgroup`, in a report of `doctor -o json`.
#[track_caller]
fn cgroup_check(report: &str) -> String {
    let report: Value = serde_json::from_str(report).unwrap_or_else(|_| panic!("no report: {report}"));
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "cgroup").unwrap();
    ["status", "message", "fix"].map(|key| text(&check[key])).join(": ")
}
