//! Runs the NVML child under a deadline, and never two at once.

use std::{
    io::{self, ErrorKind, Read},
    os::unix::{net::UnixStream, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::report::{NvmlFailure, NvmlReport};

/// Without persistence mode, NVML takes a few seconds to wake each GPU.
pub const DEADLINE: Duration = Duration::from_secs(45);
const OUTPUT_LIMIT: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(5);
/// How long a killed child gets to go before it counts as stuck in the kernel.
const GRACE: Duration = Duration::from_millis(500);

/// A child that outlived SIGKILL. The lock is held for a whole query, so callers take turns.
static STUCK: Mutex<Option<Running>> = Mutex::new(None);

/// Runs `command`, which prints the JSON of [`super::read`], for at most `deadline`.
///
/// While an earlier child is stuck, this starts nothing and reports a timeout at once.
pub fn query(command: Command, deadline: Duration) -> NvmlReport {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    if stuck.as_mut().is_some_and(|earlier| earlier.poll().is_none()) {
        return NvmlFailure::TimedOut.into();
    }
    *stuck = None;
    let mut running = match Running::start(command) {
        Ok(running) => running,
        Err(error) => return NvmlFailure::Other(format!("cannot start its process: {error}")).into(),
    };
    if let Some(status) = running.wait(deadline) {
        return running.report(status).unwrap_or_else(NvmlReport::from);
    }
    running.kill();
    if running.wait(GRACE).is_none() {
        *stuck = Some(running);
    }
    NvmlFailure::TimedOut.into()
}

struct Running {
    child: Child,
    stdout: Output,
    stderr: Output,
}

impl Running {
    fn start(mut command: Command) -> io::Result<Self> {
        let ((stdout, their_stdout), (stderr, their_stderr)) = (Output::new()?, Output::new()?);
        command.stdin(Stdio::null()).stdout(their_stdout).stderr(their_stderr).process_group(0);
        let child = command.spawn()?;
        // From outside, so that the agent itself is never exposed. It fails if the child has ended.
        _ = crate::oom::expose(child.id());
        Ok(Self { child, stdout, stderr })
    }

    /// The exit status, once the child and whatever it started are gone. The child is not reaped
    /// before that, so its id cannot be reused while `kill` may still be called.
    fn poll(&mut self) -> Option<ExitStatus> {
        let closed = [self.stdout.drain(), self.stderr.drain()];
        // An error means that somebody else has reaped it.
        (closed == [true, true]).then(|| self.child.try_wait().unwrap_or(Some(ExitStatus::default())))?
    }

    fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let status = self.poll();
            if status.is_some() || start.elapsed() >= limit {
                return status;
            }
            if self.stdout.is_full() {
                self.kill();
            }
            thread::sleep(POLL);
        }
    }

    fn kill(&self) {
        if let Ok(id) = i32::try_from(self.child.id()) {
            // It fails only if the group is gone already.
            _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }

    fn report(&self, status: ExitStatus) -> Result<NvmlReport, NvmlFailure> {
        if self.stdout.is_full() {
            return Err(NvmlFailure::Other("its process printed too much".into()));
        }
        if !status.success() {
            let stderr = String::from_utf8_lossy(&self.stderr.bytes);
            let said: String = stderr.lines().next().unwrap_or_default().chars().take(200).collect();
            return Err(NvmlFailure::Other(
                format!("its process ended with {status} {said}").trim_end().into(),
            ));
        }
        // NVML prints some complaints of its own to standard output.
        let stdout = String::from_utf8_lossy(&self.stdout.bytes);
        let report = stdout.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        report.ok_or_else(|| NvmlFailure::Other("its process printed no report".into()))
    }
}

/// A socket rather than a pipe, because the standard library can make those non-blocking.
struct Output {
    socket: UnixStream,
    bytes: Vec<u8>,
}

impl Output {
    fn new() -> io::Result<(Self, std::os::fd::OwnedFd)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok((Self { socket, bytes: Vec::new() }, theirs.into()))
    }

    fn is_full(&self) -> bool {
        self.bytes.len() >= OUTPUT_LIMIT
    }

    /// Takes what has arrived, dropping any excess. True once every writer has closed its end.
    fn drain(&mut self) -> bool {
        let result = (&self.socket).take(OUTPUT_LIMIT as u64).read_to_end(&mut self.bytes);
        self.bytes.truncate(OUTPUT_LIMIT);
        match result {
            Ok(count) => count < OUTPUT_LIMIT,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }
}
