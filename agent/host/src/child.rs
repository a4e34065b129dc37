//! slurmd as a process of our own. A restarted agent finds it again through a file.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::files::{self, PRIVATE};
use crate::paths::{ARGUMENTS, SLURMD_PROCESS};
use crate::site_options::SiteOptions;
use crate::systemd::{Activity, UnitStatus};

const STOP_PATIENCE: Duration = Duration::from_secs(20);
/// An adopted slurmd is not ours to wait for.
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SlurmdProcess {
    pid: i32,
    /// Its start in clock ticks, which tells it from a later process with that id.
    ticks: u64,
    /// In Unix seconds.
    started: u64,
}

/// `None` for a process that has ended. `slurmd.json` stores clock ticks, and sysinfo gives only whole seconds.
fn start_ticks(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(18)?.parse().ok()
}

fn start_ticks_of(pid: i32) -> Option<u64> {
    start_ticks(&files::read_text(format!("/proc/{pid}/stat"), 4096).ok()??)
}

impl SlurmdProcess {
    pub fn running() -> Option<Self> {
        let process: Self = serde_json::from_slice(&files::read(SLURMD_PROCESS, 4096).ok()??).ok()?;
        (start_ticks_of(process.pid) == Some(process.ticks)).then_some(process)
    }

    pub fn signal(self, signal: Signal) {
        // It may have ended just now.
        let _ = kill(Pid::from_raw(self.pid), signal);
    }
}

#[derive(Clone, Default)]
pub struct SlurmdChild {
    /// We started it, and have not stopped it.
    expected: Arc<AtomicBool>,
    ended: Arc<Notify>,
}

impl SlurmdChild {
    pub fn state(&self) -> UnitStatus {
        match SlurmdProcess::running() {
            Some(process) => UnitStatus::other(Activity::Active, process.started),
            None if self.expected.load(Ordering::Relaxed) => UnitStatus::other(Activity::Failed, 0),
            None => UnitStatus::other(Activity::Inactive, 0),
        }
    }

    pub async fn start(&self) -> anyhow::Result<()> {
        self.stop().await?;
        let text = files::read_text(ARGUMENTS, 1 << 20)?.unwrap_or_default();
        let mut words = text.lines();
        let program = words.next().context("slurmd has no options yet")?;
        // The site's come first, so that ours win where both set something.
        let site_options = SiteOptions::parse(&std::env::var("SLURMD_OPTIONS").unwrap_or_default());
        for option in site_options.harmful.iter().filter(|option| *option != "-D") {
            tracing::warn!(
                "{option} in SLURMD_OPTIONS is left out, because it would stop slurmd or end its jobs"
            );
        }
        let started = sna_api::now();
        let mut command = Command::new(program);
        command.arg("-D").args(site_options.kept).args(words).env_remove("SLURM_CONF_SERVER");
        // A group of its own keeps a terminal's Ctrl-C from it.
        command.stdin(Stdio::null()).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        self.expected.store(true, Ordering::Relaxed);
        let pid = child.id().unwrap_or_default().cast_signed();
        let process = SlurmdProcess { pid, ticks: start_ticks_of(pid).unwrap_or_default(), started };
        if let Err(error) = files::write(SLURMD_PROCESS, &serde_json::to_vec(&process)?, PRIVATE) {
            // Nobody could find it again.
            let _ = child.kill().await;
            return Err(error);
        }
        let ended = self.ended.clone();
        tokio::spawn(async move {
            let _ = child.wait().await;
            ended.notify_one();
        });
        Ok(())
    }

    /// Jobs go on, since each step is a process of its own.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.expected.store(false, Ordering::Relaxed);
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let Some(process) = SlurmdProcess::running() else { break };
            process.signal(signal);
            let deadline = Instant::now() + STOP_PATIENCE;
            while SlurmdProcess::running().is_some() && Instant::now() < deadline {
                sleep(Duration::from_millis(25)).await;
            }
        }
        ensure!(SlurmdProcess::running().is_none(), "slurmd has not stopped yet");
        Ok(())
    }

    pub async fn follow(&self, changed: &Notify) {
        if let Some(adopted) = SlurmdProcess::running() {
            while SlurmdProcess::running() == Some(adopted) {
                sleep(POLL).await;
            }
            changed.notify_one();
        }
        loop {
            self.ended.notified().await;
            changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_has_ended_and_a_name_cannot_shift_the_fields() {
        let stat = |state| format!("7 (a) S (b) {state} 1 7 7 0 -1 4 0 0 0 0 1 2 0 0 20 0 1 0 4711 99");
        assert_eq!(start_ticks(&stat("S")), Some(4711));
        assert_eq!(start_ticks(&stat("Z")), None);
        assert!(start_ticks_of(std::process::id().cast_signed()).is_some());
    }
}
