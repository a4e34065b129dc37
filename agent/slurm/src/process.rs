//! Runs a program with a deadline and bounded output.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

const MAX_STDERR_BYTES: u64 = 64 * 1024;
const PIECE_BYTES: usize = 16 * 1024;

pub struct Output {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    /// What the program said, as one line.
    pub fn text(&self) -> String {
        sna_plan::one_line(&String::from_utf8_lossy(&[&self.stderr[..], b" ", &self.stdout].concat()), 300)
    }
}

/// A program that writes more than `max_bytes` loses its pipe, and so fails.
pub async fn run(command: &mut Command, deadline: Duration, max_bytes: u64) -> std::io::Result<Output> {
    let mut stdout = Vec::new();
    let output = stream(command, deadline, collect(&mut stdout, max_bytes)).await?;
    Ok(Output { stdout, ..output })
}

/// Hands `take` the standard output as it comes, in place of keeping it. The program loses its pipe
/// once `take` returns false.
pub(crate) async fn stream(
    command: &mut Command,
    deadline: Duration,
    take: impl FnMut(&[u8]) -> bool,
) -> std::io::Result<Output> {
    // A child that inherits the socket could send systemd status in our name.
    command.env_remove("NOTIFY_SOCKET").env("LC_ALL", "C");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let finish = async {
        let mut stderr = Vec::new();
        tokio::try_join!(
            read(child.stdout.take(), take),
            read(child.stderr.take(), collect(&mut stderr, MAX_STDERR_BYTES))
        )?;
        Ok(Output { success: child.wait().await?.success(), stdout: Vec::new(), stderr })
    };
    let late = || {
        std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {} s", deadline.as_secs()))
    };
    tokio::time::timeout(deadline, finish).await.map_err(|_| late())?
}

fn collect(kept: &mut Vec<u8>, max_bytes: u64) -> impl FnMut(&[u8]) -> bool {
    let max_bytes = usize::try_from(max_bytes).unwrap_or(usize::MAX);
    move |bytes| {
        kept.extend(bytes.iter().take(max_bytes - kept.len()));
        kept.len() < max_bytes
    }
}

async fn read(
    pipe: Option<impl AsyncRead + Unpin>,
    mut take: impl FnMut(&[u8]) -> bool,
) -> std::io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    while pipe.read_buf(&mut piece).await? > 0 && take(&piece) {
        piece.clear();
    }
    Ok(())
}
