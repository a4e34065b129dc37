//! The container's first process: it restarts the agent, forwards signals and reaps orphans.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use sna_api::names::PRODUCT;
use sna_host::child::{SlurmdChild, SlurmdProcess};
use sna_host::files::{self, PRIVATE};
use sna_host::paths::{GATE, SHUTTING_DOWN};
use sna_host::state::StateStore;
use sna_host::steps;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

/// The hidden flag of `run` that tells the agent from its init.
pub const SUPERVISED_FLAG: &str = "supervised";
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Returns the exit status, once the agent has ended with neither slurmd nor a job left.
pub async fn run() -> anyhow::Result<u8> {
    let _lock = files::lock("init.lock")?.context("another slurm-node-agent is running on this host")?;
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
    let (mut children, mut hangup) = (signal(SignalKind::child())?, signal(SignalKind::hangup())?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut reopen_log = signal(SignalKind::user_defined2())?;
    // A container keeps /run across its restart, which for us is a boot.
    for stale in [Some(SHUTTING_DOWN), (!has_work()).then_some(GATE)].into_iter().flatten() {
        files::remove(stale)?;
    }

    let (mut agent, mut restart_at, mut stopping) = (Some(spawn_agent()?), Instant::now(), false);
    let tell = |agent: Option<Pid>, signal| agent.into_iter().for_each(|pid| _ = kill(pid, signal));
    loop {
        tokio::select! {
            _ = children.recv() => if let Some(status) = reap(agent) {
                if !has_work() {
                    return Ok(if stopping { 0 } else { status });
                }
                tracing::warn!(status, "the agent has ended and is restarted; slurmd and its jobs go on");
                (agent, restart_at) = (None, Instant::now() + RESTART_PAUSE);
            },
            () = sleep_until(restart_at), if agent.is_none() => {
                agent = spawn_agent().inspect_err(|error| tracing::warn!("{error:#}")).ok();
                restart_at = Instant::now() + RESTART_PAUSE;
            }
            _ = hangup.recv() => {
                tell(agent, Signal::SIGHUP);
                SlurmdProcess::running().into_iter().for_each(|slurmd| slurmd.signal(Signal::SIGHUP));
            }
            _ = reopen_log.recv() => SlurmdProcess::running().into_iter().for_each(|slurmd| slurmd.signal(Signal::SIGUSR2)),
            by_hand = async { tokio::select! { _ = terminate.recv() => false, _ = interrupt.recv() => true } } => {
                // Runtimes repeat a SIGTERM by themselves, so only a second Ctrl-C is insistence.
                if std::mem::replace(&mut stopping, true) && by_hand {
                    tracing::warn!("told again to stop, so running jobs are not waited for");
                    tell(agent, Signal::SIGKILL);
                    return SlurmdChild::default().stop().await.map(|()| 0);
                }
                // A file, so that a restarted agent goes on with it.
                if let Err(error) = files::write(SHUTTING_DOWN, b"", PRIVATE) {
                    tracing::warn!("the node cannot be drained first: {error:#}");
                }
                tell(agent, if has_work() { Signal::SIGHUP } else { Signal::SIGTERM });
            }
        }
    }
}

fn spawn_agent() -> anyhow::Result<Pid> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PRODUCT).args(std::env::args_os().skip(1)).arg(format!("--{SUPERVISED_FLAG}"));
    // `reap` waits for it.
    let agent = command.stdin(Stdio::null()).process_group(0).spawn().context("cannot start the agent")?;
    Ok(Pid::from_raw(agent.id().cast_signed()))
}

/// Collects every child that has ended. Returns the agent's exit status if it is among them.
fn reap(agent: Option<Pid>) -> Option<u8> {
    let mut outcome = None;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD) => return outcome,
            Ok(WaitStatus::Exited(pid, code)) if Some(pid) == agent => outcome = Some(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if Some(pid) == agent => {
                outcome = Some(128 + signal as u8)
            }
            _ => {}
        }
    }
}

/// slurmd or a job is alive, and would end with this process.
fn has_work() -> bool {
    let store = StateStore::system();
    let jobs = || {
        let (state, pool_config) = (store.state().ok()??, store.pool_config().ok()??);
        let spool = steps::spool_dir(&pool_config.bundle, &state.node);
        steps::jobs(Some(state.node.as_str()), &[pool_config.bundle.slurm_uid], Some(&spool)).ok()
    };
    SlurmdProcess::running().is_some() || jobs().is_some_and(|jobs| !jobs.is_empty())
}
