//! Runs the NVML child under a deadline, and never two at once.

use std::io;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use super::report::{NvmlFailure, NvmlReport};
use crate::deadline::Worker;
use crate::oom;
use crate::process::{PipedChild, block_on, head, keep};

/// Without persistence mode, NVML takes a few seconds to wake each GPU.
pub const DEADLINE: Duration = Duration::from_secs(45);
const OUTPUT_LIMIT: u64 = 1 << 20;
/// How long a killed child gets to go before it counts as stuck in the kernel.
const GRACE: Duration = Duration::from_millis(500);

/// Runs `command`, which prints the JSON of [`super::read`], for at most `deadline`.
///
/// While an earlier child is stuck, this starts nothing and reports a timeout at once.
pub fn query(command: Command, deadline: Duration) -> NvmlReport {
    static WORKER: LazyLock<Worker> = LazyLock::new(Worker::default);
    match WORKER.run_blocking(deadline + GRACE, move || block_on(run(command, deadline))) {
        Some(Ok(report)) => report,
        Some(Err(error)) => NvmlFailure::Other(format!("cannot start its process: {error}")).into(),
        None => NvmlFailure::TimedOut.into(),
    }
}

/// Ends only once the child and whatever it started are gone.
async fn run(command: Command, deadline: Duration) -> io::Result<NvmlReport> {
    let mut process = PipedChild::spawn(tokio::process::Command::from(command).process_group(0))?;
    let (id, mut stdout, mut stderr, mut fits) = (process.id, Vec::new(), Vec::new(), true);
    // From outside, so that the agent itself is never exposed. It fails if the child has ended.
    _ = oom::expose(id.0);
    let take_stdout = |bytes: &[u8]| {
        fits = keep(&mut stdout, bytes, OUTPUT_LIMIT);
        if !fits {
            id.kill_group();
        }
        true
    };
    let finish = async {
        _ = process.read(take_stdout, head(&mut stderr, OUTPUT_LIMIT)).await;
        // An error means that somebody else has reaped it.
        process.wait().await.unwrap_or_default()
    };
    let Ok(status) = tokio::time::timeout(deadline, finish).await else {
        _ = process.kill().await;
        _ = process.read(|_| true, |_| true).await;
        return Ok(NvmlFailure::TimedOut.into());
    };
    let failed = |why: &str| NvmlFailure::Other(format!("its process {}", why.trim_end())).into();
    Ok(if !fits {
        failed("printed too much")
    } else if status.success() {
        // NVML prints some complaints of its own to standard output.
        let report =
            String::from_utf8_lossy(&stdout).lines().rev().find_map(|line| serde_json::from_str(line).ok());
        report.unwrap_or_else(|| failed("printed no report"))
    } else {
        let said =
            sna_plan::one_line(String::from_utf8_lossy(&stderr).lines().next().unwrap_or_default(), 200);
        failed(&format!("ended with {status} {said}"))
    })
}
