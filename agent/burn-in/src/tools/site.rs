//! A test of the site's own, in tests.d.

use sna_health::ScriptDir;
use sna_host::paths::TESTS_DIR;
use sna_host::state::StateStore;
use sna_plan::burn_in::{TestOutcome, TestRun};
use tokio::process::Command;

use super::score;
use crate::session::{Session, ToolOutput};

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let scores = output.lines().filter_map(|line| line.strip_prefix("score:")?.trim().parse().ok());
    let last_words = || output.lines().rfind(|line| !line.is_empty() && !line.starts_with("score:"));
    match output.code {
        Some(0) => TestOutcome::passed(scores.map(score).next_back()),
        // A shell ends with 2 at a syntax error, and with 127 for a missing program.
        Some(1) => TestOutcome::failed(last_words().unwrap_or("it printed nothing")),
        _ => output.no_result(),
    }
}

pub(crate) async fn run(session: &Session, run: &TestRun) -> Result<TestOutcome, TestOutcome> {
    let node =
        StateStore::system().state().ok().flatten().map(|state| state.node.to_string()).unwrap_or_default();
    let folder = ScriptDir { dir: TESTS_DIR.into(), owner: 0, node };
    let mut command =
        Command::new(folder.runnable(&run.name).map_err(|cause| TestOutcome::cannot_run(&cause))?);
    command
        .env("SLURMD_NODENAME", &folder.node)
        .env("SNA_TEST_SECONDS", run.seconds.to_string())
        .current_dir("/");
    Ok(verdict(&session.run(&mut command).await?))
}
