//! gpu-burn.

use std::path::Path;

use sna_plan::burn_in::TestOutcome;

use super::score;
use crate::session::{Session, ToolOutput, tool};

/// The score is the slowest GPU's, at the end.
pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let summary = || {
        output.lines().skip_while(|line| !line.starts_with("Tested ")).filter(|line| line.starts_with("GPU "))
    };
    let faulty: Vec<&str> = summary().filter_map(|line| line.strip_suffix(": FAULTY")).collect();
    if !faulty.is_empty() {
        return TestOutcome::failed(&format!("{} computed wrong values", faulty.join(", ")));
    }
    let progress = output.lines().rfind(|line| line.contains("proc'd:")).unwrap_or_default();
    if progress.contains("DIED") {
        return TestOutcome::failed("the worker of a GPU died under load");
    }
    if !summary().any(|line| line.ends_with(": OK")) {
        return output.no_result();
    }
    let rates = progress.split('(').filter_map(|part| part.split_once(" Gflop/s")?.0.parse().ok());
    TestOutcome::passed(rates.map(score).min())
}

pub(crate) async fn run(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    let mut command = tool("gpu_burn")?;
    // It loads its kernel from the folder that it was built in.
    let program = Path::new(command.as_std().get_program()).canonicalize().unwrap_or_default();
    command.current_dir(program.parent().unwrap_or(Path::new("/")));
    Ok(verdict(&session.run(command.arg(seconds.to_string())).await?))
}
