//! `ib_write_bw`, of perftest.

use std::time::Duration;

use sna_host::burn_in::active_adapters;
use sna_plan::burn_in::{TestOutcome, TestVerdict};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::{inventory, score};
use crate::session::{Session, ToolOutput, tool};

/// For the other end to start, and to register its memory.
pub(crate) const SERVER_PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const RETRY: Duration = Duration::from_millis(200);

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    if let Some(line) = output.line_with(&["Completion with error"]) {
        return TestOutcome::failed(line);
    }
    let mut table = output.lines().skip_while(|line| !line.starts_with("#bytes"));
    // Its megabytes are binary ones, whatever it calls them.
    let unit = table.next().map(|header| if header.contains("[Gb/sec]") { 125.0 } else { 1.048_576 });
    let average = table.find_map(|row| row.split_whitespace().nth(3)?.parse::<f64>().ok());
    unit.zip(average)
        .map_or_else(|| output.no_result(), |(unit, rate)| TestOutcome::passed(Some(score(unit * rate))))
}

pub(crate) fn command(adapter: &str, port: u16, seconds: u32) -> Result<Command, TestOutcome> {
    let mut command = tool("ib_write_bw")?;
    command.args(["--report_gbits", "--CPU-freq", "--size=1048576", &format!("--ib-dev={adapter}")]);
    command.args([format!("--port={port}"), format!("--duration={seconds}")]);
    Ok(command)
}

pub(crate) async fn connect(
    session: &Session,
    mut command: Command,
    server: &str,
) -> Result<TestOutcome, TestOutcome> {
    let began = Instant::now();
    command.arg(server);
    loop {
        let output = session.run(&mut command).await?;
        if output.line_with(&["Couldn't connect"]).is_none() || began.elapsed() > SERVER_PATIENCE {
            return Ok(verdict(&output));
        }
        sleep(RETRY).await;
    }
}

/// Each adapter writes to itself, which tests it and its PCIe link. The score is the slowest one's.
pub(crate) async fn run(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    let (inventory, mut least) = (inventory(), None::<u64>);
    for (adapter, port) in active_adapters(&inventory).zip(18_515..) {
        let (mut server, client) = (command(adapter, port, seconds)?, command(adapter, port, seconds)?);
        let serving = async {
            _ = session.run(&mut server).await;
            std::future::pending().await
        };
        let (Ok(outcome) | Err(outcome)) = tokio::select! {
            never = serving => never,
            outcome = connect(session, client, "127.0.0.1") => outcome,
        };
        if outcome.verdict != TestVerdict::Passed {
            return Ok(TestOutcome {
                message: sna_plan::one_line(&format!("{adapter}: {}", outcome.message), 160),
                ..outcome
            });
        }
        least = least.into_iter().chain(outcome.score).min();
    }
    Ok(least.map_or_else(
        || TestOutcome::skipped("no RDMA port is active"),
        |least| TestOutcome::passed(Some(least)),
    ))
}
