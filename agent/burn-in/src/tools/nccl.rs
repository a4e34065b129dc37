//! `all_reduce_perf`, of nccl-tests.

use sna_hardware::gpu::Vendor;
use sna_plan::burn_in::TestOutcome;

use super::{inventory, score};
use crate::session::{Session, ToolOutput, tool};

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let value =
        |name: &str| output.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()));
    if let Some(wrong) = value("# Out of bounds values").filter(|count| count.ends_with("FAILED")) {
        return TestOutcome::failed(&format!("the GPUs computed wrong values: {wrong}"));
    }
    if let Some(line) = output.line_with(&["uncorrectable ECC", "uncorrectable NVLink"]) {
        return TestOutcome::failed(line);
    }
    match value("# Avg bus bandwidth").and_then(|rate| rate.parse::<f64>().ok()) {
        // With one GPU nothing crosses a bus.
        Some(rate) => TestOutcome::passed(Some(score(rate * 1000.0)).filter(|rate| *rate > 0)),
        None => output.no_result(),
    }
}

/// Under `srun --mpi`, the ranks of all hosts work together, and only the first prints.
pub(crate) async fn run(session: &Session) -> Result<TestOutcome, TestOutcome> {
    let gpus = inventory().gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia).count().to_string();
    let arguments = ["-b", "32M", "-e", "1G", "-f", "2", "-c", "1", "-g", &gpus];
    Ok(verdict(&session.run(tool("all_reduce_perf")?.args(arguments)).await?))
}
