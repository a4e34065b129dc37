//! Ends every descendant of this process, which must be a child subreaper.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Blocks for as long as one of them is stuck in the kernel.
pub fn kill_all() {
    let mut pause = Duration::from_millis(1);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {}
            _ => continue,
        }
        let Some(descendants) = list() else { return };
        descendants.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

/// `None` if `/proc` is of another PID namespace, whose numbers would name other processes here.
fn list() -> Option<Vec<i32>> {
    let own: i32 = fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
    if own != Pid::this().as_raw() {
        return None;
    }
    let mut system = System::new().ok()?;
    // Not their command lines, which cannot be read of a process that is stuck in the kernel.
    let only_parents = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, only_parents);
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    let raw = |pid: sysinfo::Pid| pid.as_u32().cast_signed();
    for (pid, process) in system.processes() {
        children.entry(process.parent().map_or(0, raw)).or_default().push(raw(*pid));
    }
    let (mut found, mut next) = (Vec::new(), vec![own]);
    while let Some(parent) = next.pop() {
        let children = children.remove(&parent).unwrap_or_default();
        found.extend(&children);
        next.extend(children);
    }
    Some(found)
}
