//! The host's processes: which are stuck, and which belong to a job.
//!
//! Only files that take none of a process's locks are read, because a stuck process may hold them.

use crate::sysfs::{Dir, field};

const ANCESTOR_LIMIT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    /// Its owner chose it.
    pub name: String,
    pub parent: u32,
    pub uid: u32,
    /// In uninterruptible sleep, which `ps` shows as D.
    pub is_blocked: bool,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

pub fn task(root: &Dir, pid: u32) -> Option<Task> {
    let status = root.text(&format!("proc/{pid}/status"))?;
    let get = |key| field(&status, key)?.split_whitespace().next();
    Some(Task {
        pid,
        name: field(&status, "Name").unwrap_or_default().into(),
        parent: get("PPid")?.parse().ok()?,
        uid: get("Uid")?.parse().ok()?,
        is_blocked: get("State") == Some("D"),
        sleeps: get("voluntary_ctxt_switches").and_then(|count| count.parse().ok()).unwrap_or(0),
    })
}

fn all<'a>(root: &'a Dir) -> impl Iterator<Item = Task> + 'a {
    let names = root.dir("proc").map(|proc| proc.names()).unwrap_or_default();
    names.into_iter().filter_map(|name| task(root, name.parse().ok()?))
}

/// Kernel threads are left out, since some idle in that state.
pub fn blocked(root: &Dir) -> Vec<Task> {
    // Each one adds 1 to the load, so an idle host is spared the search.
    let load = root.text("proc/loadavg").and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    if load.is_some_and(|load| load < 0.5) {
        return Vec::new();
    }
    all(root).filter(|task| task.is_blocked && task.parent != 2).collect()
}

/// With cgroup v2, one slurmstepd runs without a job, to keep its scope alive.
pub fn has_job_steps(root: &Dir) -> bool {
    let is_keeper = |task: &Task| cgroup(root, task).ends_with("/system");
    all(root).any(|task| task.name == "slurmstepd" && !is_keeper(&task))
}

/// Whether a service other than slurmd, a Kubernetes pod or a living job step accounts for the process.
pub fn has_owner(root: &Dir, process: &Task) -> bool {
    let cgroup = cgroup(root, process);
    let is_service =
        |unit: &str| unit.ends_with(".service") && !unit.starts_with("slurmd") && !unit.starts_with("user@");
    let ancestors = std::iter::successors(task(root, process.parent), |child| task(root, child.parent));
    cgroup.contains("kubepods")
        || (cgroup.starts_with("/system.slice/") && cgroup.split('/').any(is_service))
        || ancestors.take(ANCESTOR_LIMIT).any(|ancestor| ancestor.name == "slurmstepd")
}

/// Its place in systemd's hierarchy, under cgroup v1 or v2.
fn cgroup(root: &Dir, task: &Task) -> String {
    let text = root.text(&format!("proc/{}/cgroup", task.pid)).unwrap_or_default();
    let systemds = text.lines().find_map(|line| Some(line.split_once(":name=systemd:")?.1));
    systemds.or(text.lines().find_map(|line| line.strip_prefix("0::"))).unwrap_or_default().into()
}
