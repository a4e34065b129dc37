//! The tests that prove a host healthy: which there are, how a pool chooses them, and how results are judged.

mod catalog;
pub mod fabric;
mod ledger;
mod median;
mod result;
mod settings;

pub use catalog::{BuiltInTest, TestedHardware};
pub use ledger::{Occasion, RunningTest, TestLedger, TestStatus};
pub use median::{PoolMedian, pool_medians};
pub use result::{TestOutcome, TestResult, TestVerdict};
pub use settings::{MAX_TESTS, TestOptions, TestRequest, TestRun, TestSettings, is_test_name};
