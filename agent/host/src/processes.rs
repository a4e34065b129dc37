//! The processes that run on this host.

use sysinfo::{ProcessRefreshKind, RefreshKind, System, UpdateKind};

pub struct RunningProcess {
    pub pid: u32,
    pub name: String,
    /// The effective one.
    pub uid: Option<u32>,
    pub arguments: Vec<String>,
}

pub fn list() -> Vec<RunningProcess> {
    let wanted = ProcessRefreshKind::nothing().without_tasks();
    let wanted = wanted.with_user(UpdateKind::Always).with_cmd(UpdateKind::Always);
    let system = System::new_with_specifics(RefreshKind::nothing().with_processes(wanted));
    let describe = |process: &sysinfo::Process| RunningProcess {
        pid: process.pid().as_u32(),
        name: process.name().to_string_lossy().into_owned(),
        uid: process.effective_user_id().map(|uid| **uid),
        arguments: process.cmd().iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    };
    system.iter().flat_map(|system| system.processes().values()).map(describe).collect()
}
