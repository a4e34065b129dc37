//! nvbandwidth, for the copies between the host and each GPU.

use sna_plan::burn_in::TestOutcome;

use super::score;
use crate::session::{Session, ToolOutput, tool};

/// The score is the least cell of the tables of bandwidth.
pub fn verdict(output: &ToolOutput) -> TestOutcome {
    if let Some(line) =
        output.line_with(&["Invalid value when checking the pattern", "CUDA_ERROR_ECC_UNCORRECTABLE"])
    {
        return TestOutcome::failed(line);
    }
    let (mut in_table, mut cells) = (false, Vec::new());
    for line in output.lines() {
        in_table = line.ends_with("bandwidth (GB/s)") || in_table && !line.is_empty();
        // The numbers of the rows and columns have no point.
        let rates = line.split_whitespace().filter(|word| in_table && word.contains('.'));
        cells.extend(rates.filter_map(|word| word.parse::<f64>().ok()).map(|rate| score(rate * 1000.0)));
    }
    let least = cells.into_iter().min().filter(|_| output.code == Some(0));
    least.map_or_else(|| output.no_result(), |least| TestOutcome::passed(Some(least)))
}

pub(crate) async fn run(session: &Session) -> Result<TestOutcome, TestOutcome> {
    let arguments = ["--testcase", "host_to_device_memcpy_ce", "device_to_host_memcpy_ce"];
    Ok(verdict(&session.run(tool("nvbandwidth")?.args(arguments)).await?))
}
