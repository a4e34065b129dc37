//! Runs one script in a process group of its own, and leaves nothing of that group behind.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use sna_hardware::oom;
use sna_hardware::process::{PipedChild, head};
use sna_plan::one_line;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

/// What is kept of each stream.
const OUTPUT_LIMIT: u64 = 32 << 10;
const MOMENT: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub enum ScriptExit {
    /// With its wait status and the first line that it printed.
    Exited(i32, String),
    TimedOut,
    /// With the cause.
    NotStarted(String),
    /// Its supervisor gave no answer.
    Lost,
}

/// Kills the script once `stop` resolves. Waits for as long as the script is stuck in the kernel.
pub async fn run(
    command: &mut Command,
    limit: Duration,
    stop: impl Future,
    printed: &mut Vec<u8>,
) -> io::Result<ScriptExit> {
    let mut stop = pin!(stop);
    // Lets the runtime see a stop that has come already.
    tokio::task::yield_now().await;
    if stop.as_mut().now_or_never().is_some() {
        return Ok(ScriptExit::TimedOut);
    }
    let mut process = spawn(command.process_group(0)).await?;
    let (id, mut stdout, mut stderr) = (process.id, Vec::new(), Vec::new());
    let read = process.read(head(&mut stdout, OUTPUT_LIMIT), head(&mut stderr, OUTPUT_LIMIT));
    let exited = tokio::select! {
        exited = timeout(limit, id.exited()) => exited.ok().transpose()?.is_some(),
        _ = stop => false,
        // What the script started may hold its pipes open, so their end says nothing.
        never = read.then(|_| std::future::pending()) => never,
    };
    let status = process.kill().await?;
    let rest = process.read(head(&mut stdout, OUTPUT_LIMIT), head(&mut stderr, OUTPUT_LIMIT));
    _ = timeout(MOMENT, rest).await;
    let said = first_line(&stdout).or_else(|| first_line(&stderr)).unwrap_or_default();
    *printed = [stdout, stderr].concat();
    Ok(if exited { ScriptExit::Exited(status.into_raw(), said) } else { ScriptExit::TimedOut })
}

/// A file that has just been written can be busy for a moment.
async fn spawn(command: &mut Command) -> io::Result<PipedChild> {
    let mut attempts = 0..20;
    loop {
        match oom::while_exposed(|| PipedChild::spawn(command)) {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy && attempts.next().is_some() => {
                sleep(MOMENT).await;
            }
            result => return result,
        }
    }
}

/// Without Nagios's performance data, which follows a bar.
fn first_line(output: &[u8]) -> Option<String> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(output);
    let lines = text.lines().filter_map(|line| line.split('|').next());
    lines.map(|line| one_line(line, 200)).find(|line| !line.is_empty())
}
