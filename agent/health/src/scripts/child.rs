//! Runs one script in a process group of its own, and leaves nothing of that group behind.

use std::{
    io::{self, ErrorKind, PipeReader, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    sys::{
        signal::{Signal, killpg},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use sna_hardware::oom;
use sna_plan::one_line;

/// What is kept of each stream. The rest is read and dropped, so that the script does not block.
const OUTPUT_LIMIT: usize = 4096;
const TICK_MS: u8 = 50;

#[derive(Serialize, Deserialize)]
pub enum End {
    /// With its wait status and the first line that it printed.
    Exited(i32, String),
    TimedOut,
    /// With the cause.
    NotStarted(String),
    /// Its supervisor gave no answer.
    Lost,
}

/// Kills the script once `stop` is readable. Blocks for as long as the script is stuck in the kernel.
pub fn run(mut command: Command, timeout: Duration, stop: BorrowedFd) -> io::Result<End> {
    let stopped = || poll(&mut [PollFd::new(stop, PollFlags::POLLIN)], 0u8).is_ok_and(|ready| ready > 0);
    if stopped() {
        return Ok(End::TimedOut);
    }
    let ((stdout, their_stdout), (stderr, their_stderr)) = (io::pipe()?, io::pipe()?);
    command.stdin(Stdio::null()).stdout(their_stdout).stderr(their_stderr).process_group(0);
    let mut child = oom::while_exposed(|| spawn(command))?;
    let id = Pid::from_raw(child.id().cast_signed());
    let mut streams = [stdout, stderr].map(|pipe| Stream { pipe: Some(pipe), kept: Vec::new() });
    let start = Instant::now();
    // It is not reaped yet, so its id still names the group when that is killed.
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let exited = loop {
        if !matches!(waitid(Id::Pid(id), flags), Ok(WaitStatus::StillAlive) | Err(Errno::EINTR)) {
            break true;
        }
        if start.elapsed() >= timeout || stopped() {
            break false;
        }
        // The streams close a moment before the exit shows.
        let closed = streams.iter().all(|stream| stream.pipe.is_none());
        read(&mut streams, stop, if closed && start.elapsed().as_secs() == 0 { 1 } else { TICK_MS });
    };
    read(&mut streams, stop, 0);
    _ = killpg(id, Signal::SIGKILL);
    // In case it has moved to another group.
    _ = child.kill();
    let status = child.wait()?;
    let said = streams.iter().find_map(Stream::first_line).unwrap_or_default();
    Ok(if exited { End::Exited(status.into_raw(), said) } else { End::TimedOut })
}

/// A file that has just been written can be busy for a moment.
fn spawn(mut command: Command) -> io::Result<Child> {
    for _ in 0..20 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(TICK_MS.into()));
            }
            result => return result,
        }
    }
    command.spawn()
}

struct Stream {
    pipe: Option<PipeReader>,
    kept: Vec<u8>,
}

impl Stream {
    /// Without Nagios's performance data, which follows a bar.
    fn first_line(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.kept);
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('|').next());
        lines.map(|line| one_line(line, 200)).find(|line| !line.is_empty())
    }
}

/// Waits for output or `stop`, and takes some from each stream that has any.
fn read(streams: &mut [Stream; 2], stop: BorrowedFd, wait_ms: u8) {
    let pipes = streams.iter().filter_map(|stream| stream.pipe.as_ref());
    let mut fds: Vec<_> = pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
    fds.push(PollFd::new(stop, PollFlags::POLLIN));
    _ = poll(&mut fds, wait_ms);
    let ready: Vec<_> = fds.iter().map(|fd| fd.any().unwrap_or(false)).collect();
    let open = streams.iter_mut().filter(|stream| stream.pipe.is_some());
    for (stream, _) in open.zip(ready).filter(|(_, ready)| *ready) {
        let mut buffer = [0; OUTPUT_LIMIT];
        match stream.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => {
                stream.kept.extend(buffer.iter().take(count.min(OUTPUT_LIMIT - stream.kept.len())))
            }
            _ => stream.pipe = None,
        }
    }
}
