//! AMD's ROCm Validation Suite, with its module `gst`, which multiplies matrices on every GPU.

use sna_plan::burn_in::TestOutcome;

use super::score;
use crate::session::{Session, ToolOutput, tool};

/// The score is the slowest GPU's.
pub fn verdict(output: &ToolOutput) -> TestOutcome {
    if let Some(line) = output.line_with(&["met: FALSE", "pass: FALSE"]) {
        return TestOutcome::failed(line.get(line.find("[GPU").unwrap_or(0)..).unwrap_or(line));
    }
    let passed = output.lines().filter(|line| line.ends_with("met: TRUE"));
    let rates = passed.filter_map(|line| line.split_once("GFLOPS ")?.1.split(' ').next()?.parse().ok());
    let least = rates.map(score).min().filter(|_| output.code == Some(0));
    least.map_or_else(|| output.no_result(), |least| TestOutcome::passed(Some(least)))
}

pub(crate) async fn run(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    // The pool's median judges the speed, so the target only tells a GPU that works from one that does not.
    let actions = format!(
        "actions:\n- {{name: burn, module: gst, device: all, parallel: true, count: 1, duration: {}, \
         ramp_interval: 5000, log_interval: 5000, copy_matrix: false, target_stress: 100, ops_type: sgemm, \
         matrix_size_a: 8640, matrix_size_b: 8640, matrix_size_c: 8640, lda: 8640, ldb: 8640, ldc: 8640}}\n",
        u64::from(seconds) * 1000
    );
    let file = tempfile::NamedTempFile::new_in(sna_host::paths::RUN_DIR);
    let file = file.and_then(|file| std::fs::write(&file, actions).map(|()| file));
    let file =
        file.map_err(|error| TestOutcome::cannot_run(&format!("its settings cannot be written: {error}")))?;
    Ok(verdict(&session.run(tool("rvs")?.arg("--config").arg(file.path())).await?))
}
