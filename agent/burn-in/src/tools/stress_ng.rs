//! stress-ng, for the processors and the memory.

use sna_plan::burn_in::TestOutcome;

use super::score;
use crate::session::{Session, ToolOutput, tool};

/// Its exit status when a stressor has found a wrong result.
const STRESSOR_FAILED: i32 = 2;

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let messages = output.lines().filter_map(|line| line.split_once("] "));
    if output.code == Some(STRESSOR_FAILED) {
        let failure = messages.clone().find(|(level, _)| level.contains("fail:"));
        return TestOutcome::failed(failure.map_or("a stressor got a wrong result", |(_, text)| text));
    }
    // The stressor, its operations, three times, and the operations a second.
    let rate =
        messages.into_iter().find_map(|(_, text)| match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["cpu" | "vm", _, _, _, _, rate, ..] => rate.parse::<f64>().ok().filter(|rate| *rate > 0.0),
            _ => None,
        });
    rate.filter(|_| output.code == Some(0))
        .map_or_else(|| output.no_result(), |rate| TestOutcome::passed(Some(score(rate))))
}

async fn run(session: &Session, stressor: [&str; 4], seconds: u32) -> Result<TestOutcome, TestOutcome> {
    let mut command = tool("stress-ng")?;
    command.args(stressor).args(["--verify", "--metrics-brief", "--timeout", &seconds.to_string()]);
    Ok(verdict(&session.run(command.current_dir(sna_host::paths::RUN_DIR)).await?))
}

pub(crate) async fn run_on_cpus(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    run(session, ["--cpu", "0", "--cpu-method", "matrixprod"], seconds).await
}

/// It has no score, since its rate depends on which of its patterns the time was enough for.
pub(crate) async fn run_on_memory(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    Ok(TestOutcome { score: None, ..run(session, ["--vm", "0", "--vm-bytes", "75%"], seconds).await? })
}
