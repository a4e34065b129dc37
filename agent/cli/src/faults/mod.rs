//! Commands about faults, repairs and tests.

pub mod fabric;
pub mod history;
pub mod repaired;
pub mod support;
pub mod test;

use std::process::ExitCode;

/// 1 if a host is at fault, and else 3 if some test said nothing of one.
fn exit_code(has_failed: bool, is_untested: bool) -> ExitCode {
    if has_failed { ExitCode::FAILURE } else { crate::output::exit_code(is_untested) }
}
