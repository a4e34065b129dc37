//! Runs a program with a deadline and bounded output.
//!
//! Most callers need only [`run`] or [`stream`]. [`PipedChild`] is for those that must also end whatever
//! the program started.

use std::io::{self, ErrorKind};
use std::process::{ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

const MAX_STDERR_BYTES: u64 = 64 << 10;
const PIECE_BYTES: usize = 16 << 10;

pub struct ProgramOutput {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl ProgramOutput {
    /// What the program said, as one line.
    pub fn text(&self) -> String {
        sna_plan::one_line(&String::from_utf8_lossy(&[&self.stderr[..], b" ", &self.stdout].concat()), 300)
    }
}

/// A program that writes more than `max_bytes` loses its pipe, and so fails. It is killed at the
/// deadline, or when the future is dropped.
pub async fn run(command: &mut Command, deadline: Duration, max_bytes: u64) -> io::Result<ProgramOutput> {
    let mut stdout = Vec::new();
    let output = stream(command, deadline, |bytes| keep(&mut stdout, bytes, max_bytes)).await?;
    Ok(ProgramOutput { stdout, ..output })
}

/// Like [`run`], but hands `take` the standard output as it comes. The program loses its pipe once
/// `take` returns false.
pub async fn stream(
    command: &mut Command,
    deadline: Duration,
    take: impl FnMut(&[u8]) -> bool,
) -> io::Result<ProgramOutput> {
    let mut process = PipedChild::spawn(command)?;
    let finish = async {
        let mut stderr = Vec::new();
        process.read(take, |bytes| keep(&mut stderr, bytes, MAX_STDERR_BYTES)).await?;
        Ok(ProgramOutput { success: process.wait().await?.success(), stdout: Vec::new(), stderr })
    };
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, finish).await.map_err(late)?
}

/// Appends as much of `bytes` as fits in `max_bytes`. False once `kept` is full.
pub(crate) fn keep(kept: &mut Vec<u8>, bytes: &[u8], max_bytes: u64) -> bool {
    let max_bytes = usize::try_from(max_bytes).unwrap_or(usize::MAX);
    kept.extend(bytes.iter().take(max_bytes.saturating_sub(kept.len())));
    kept.len() < max_bytes
}

/// For [`PipedChild::read`]: keeps the first `max_bytes` and drops the rest, so that the program never blocks.
pub fn head(kept: &mut Vec<u8>, max_bytes: u64) -> impl FnMut(&[u8]) -> bool {
    move |bytes| {
        keep(kept, bytes, max_bytes);
        true
    }
}

/// Runs a [`PipedChild`] from blocking code. It takes a thread, as the caller's may have a runtime already.
pub fn block_on<T: Send>(work: impl Future<Output = io::Result<T>> + Send) -> io::Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, run)?.join().unwrap_or(Err(ErrorKind::Other.into()))
    })
}

/// A child with its output piped. Dropping it kills the child.
pub struct PipedChild {
    child: Child,
    pub id: ChildId,
}

/// Names a [`PipedChild`], and the group that it may lead, until [`PipedChild::wait`] has reaped it.
#[derive(Clone, Copy)]
pub struct ChildId(pub Pid);

impl PipedChild {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // A child that inherits the socket could send systemd status in our name.
        command.env_remove("NOTIFY_SOCKET").env("LC_ALL", "C").kill_on_drop(true);
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let id = child.id().ok_or(ErrorKind::NotFound)?;
        Ok(Self { child, id: ChildId(Pid::from_raw(id.cast_signed())) })
    }

    /// Hands on the output until every writer has closed both pipes. A pipe is also closed when its
    /// function returns false. If the future is dropped, another call goes on where it stopped.
    pub async fn read(
        &mut self,
        stdout: impl FnMut(&[u8]) -> bool,
        stderr: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<()> {
        tokio::try_join!(read(&mut self.child.stdout, stdout), read(&mut self.child.stderr, stderr)).map(drop)
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Kills the child and its group, and waits for as long as the child is stuck in the kernel.
    pub async fn kill(&mut self) -> io::Result<ExitStatus> {
        if self.child.id().is_some() {
            self.id.kill_group();
            // It may have moved to another group.
            _ = self.child.start_kill();
        }
        self.wait().await
    }
}

impl ChildId {
    /// Does nothing unless the command was given `process_group(0)`.
    pub fn kill_group(self) {
        _ = killpg(self.0, Signal::SIGKILL);
    }

    /// Waits for the exit without reaping, so that the group can still be killed safely.
    pub async fn exited(self) -> io::Result<()> {
        let mut exits = signal(SignalKind::child())?;
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        while waitid(Id::Pid(self.0), flags) == Ok(WaitStatus::StillAlive) {
            exits.recv().await;
        }
        Ok(())
    }
}

async fn read(
    pipe: &mut Option<impl AsyncRead + Unpin>,
    mut take: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let Some(open) = pipe else { return Ok(()) };
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    while open.read_buf(&mut piece).await? > 0 && take(&piece) {
        piece.clear();
    }
    *pipe = None;
    Ok(())
}
