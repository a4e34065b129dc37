//! iperf3, for a fabric without RDMA.

use serde::Deserialize;
use sna_plan::burn_in::TestOutcome;
use tokio::time::{Instant, sleep};

use super::perftest::{RETRY, SERVER_PATIENCE};
use super::score;
use crate::session::{Session, ToolOutput, tool};

#[derive(Deserialize)]
struct IperfReport {
    #[serde(default)]
    end: IperfTotals,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
struct IperfTotals {
    sum_received: Option<IperfRate>,
}

#[derive(Deserialize)]
struct IperfRate {
    bits_per_second: f64,
}

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    match output.json() {
        Some(IperfReport { error: Some(error), .. }) => TestOutcome::cannot_run(&error),
        Some(IperfReport { end: IperfTotals { sum_received: Some(sum) }, .. }) => {
            TestOutcome::passed(Some(score(sum.bits_per_second / 8e6)))
        }
        _ => output.no_result(),
    }
}

pub(crate) async fn serve(session: &Session, port: u16) -> Result<ToolOutput, TestOutcome> {
    session.run(tool("iperf3")?.args(["--server", "--one-off", "--port", &port.to_string()])).await
}

pub(crate) async fn connect(
    session: &Session,
    server: &str,
    port: u16,
    seconds: u32,
) -> Result<TestOutcome, TestOutcome> {
    let (mut command, began) = (tool("iperf3")?, Instant::now());
    command.args(["--json", "--parallel", "4", "--connect-timeout", "5000", "--client", server]);
    command.args(["--port", &port.to_string(), "--time", &seconds.to_string()]);
    loop {
        let outcome = verdict(&session.run(&mut command).await?);
        if !outcome.message.starts_with("unable to connect") || began.elapsed() > SERVER_PATIENCE {
            return Ok(outcome);
        }
        sleep(RETRY).await;
    }
}
