//! The agent is shielded from the OOM killer. What it runs must not inherit that.

use std::{fs, io};

use nix::unistd::Pid;

/// Makes a process as easy to kill as any other. Its later children inherit that.
pub fn expose(pid: Pid) -> io::Result<()> {
    fs::write(format!("/proc/{pid}/oom_score_adj"), "0")
}

/// Calls `spawn` while this whole process is exposed, so that the child is from its first instruction.
pub fn while_exposed<T>(spawn: impl FnOnce() -> T) -> T {
    const OWN: &str = "/proc/self/oom_score_adj";
    let before = fs::read(OWN);
    // Where /proc is read-only, the child must run all the same.
    _ = fs::write(OWN, "0");
    let child = spawn();
    _ = before.and_then(|before| fs::write(OWN, before));
    child
}
