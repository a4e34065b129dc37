//! A process between the agent and each script, which leaves nothing of the script behind.
//!
//! It is a child subreaper, so whatever the script starts stays among its descendants, in any session
//! and after any number of forks. Unlike a cgroup, that needs no privilege. Its standard input is a
//! socket, which carries one [`ScriptRequest`] and one [`ScriptExit`]. When the agent closes it or
//! dies, the script dies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::prctl;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sna_hardware::process::block_on;
use tokio::io::AsyncReadExt;

use super::child::{self, ScriptExit};
use super::descendants;

/// The subcommand that calls [`supervise`].
pub const SUPERVISOR_COMMAND: &str = "supervise-check";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LINE_LIMIT: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct ScriptRequest {
    pub name: String,
    pub file: PathBuf,
    pub node: String,
    pub timeout: Duration,
}

/// The supervisor's whole job. It ends by killing every descendant of this process.
/// `keep` is given the script's name and what it printed.
pub fn supervise(keep: impl FnOnce(&str, &[u8])) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let request: ScriptRequest = receive(&socket)?;
    prctl::set_child_subreaper(true)?;
    let mut command = tokio::process::Command::new(request.file);
    command.env_clear().envs([("PATH", PATH), ("SLURMD_NODENAME", &request.node)]);
    command.current_dir("/");
    let mut printed = Vec::new();
    let exit = block_on(async {
        socket.set_nonblocking(true)?;
        let mut agent = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        child::run(&mut command, request.timeout, agent.read_u8(), &mut printed).await
    });
    descendants::kill_all();
    keep(&request.name, &printed);
    send(&socket, &exit.unwrap_or_else(|error| ScriptExit::NotStarted(error.to_string())))
}

/// Dropping it kills the script.
pub struct KillOnDrop(UnixStream);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Write);
    }
}

/// The agent's side of one run.
pub struct SupervisedRun {
    ours: UnixStream,
    theirs: OwnedFd,
}

impl SupervisedRun {
    pub fn new() -> io::Result<(Self, KillOnDrop)> {
        let (ours, theirs) = UnixStream::pair()?;
        let guard = KillOnDrop(ours.try_clone()?);
        Ok((Self { ours, theirs: theirs.into() }, guard))
    }

    /// Blocks until the script and all that it started are gone.
    pub fn finish(self, mut supervisor: Command, request: &ScriptRequest) -> io::Result<ScriptExit> {
        // In a group of its own, so that it outlives a Ctrl-C and cleans up.
        supervisor.stdin(self.theirs).stdout(Stdio::null()).process_group(0);
        let mut process = supervisor.spawn()?;
        // It holds their end, which must close with the process.
        drop(supervisor);
        let exit = send(&self.ours, request).and_then(|()| receive(&self.ours));
        _ = self.ours.shutdown(Shutdown::Both);
        _ = process.wait();
        Ok(exit.unwrap_or(ScriptExit::Lost))
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(socket.take(LINE_LIMIT)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
