//! How a test ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BuiltInTest;
use crate::{UtcTime, one_line};

// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TestVerdict {
    Passed,
    Failed,
    Slow,
    // The host lacks the hardware.
    Skipped,
    // It says nothing of the hardware.
    #[default]
    #[serde(other)]
    CannotRun,
}

/// What a tool's output says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestOutcome {
    pub verdict: TestVerdict,
    pub score: Option<u64>,
    pub message: String,
}

impl TestOutcome {
    pub fn passed(score: Option<u64>) -> Self {
        Self { verdict: TestVerdict::Passed, score, message: String::new() }
    }

    pub fn failed(message: &str) -> Self {
        Self::without_score(TestVerdict::Failed, message)
    }

    pub fn cannot_run(message: &str) -> Self {
        Self::without_score(TestVerdict::CannotRun, message)
    }

    pub fn skipped(message: &str) -> Self {
        Self::without_score(TestVerdict::Skipped, message)
    }

    fn without_score(verdict: TestVerdict, message: &str) -> Self {
        Self { verdict, score: None, message: one_line(message.trim_end_matches('.'), 160) }
    }
}

/// The last run of one test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestResult {
    /// The test.
    #[schemars(length(max = 32))]
    pub name: String,
    /// When it ended.
    pub at: UtcTime,
    /// Passed, Failed, Slow, Skipped for lack of the hardware, or CannotRun.
    pub verdict: TestVerdict,
    /// In the test's unit. More is better.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<u64>,
    /// Why it did not pass.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 160))]
    pub message: String,
    /// It must run again, and pass, before the node opens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub again: bool,
}

impl TestResult {
    /// It keeps the node closed until a resume or a repair.
    pub fn is_fault(&self) -> bool {
        matches!(self.verdict, TestVerdict::Failed | TestVerdict::Slow) && !self.again
    }

    /// Such as `passed (1861 ops/s)`.
    pub fn describe(&self) -> String {
        match (self.verdict, self.score) {
            (TestVerdict::Passed, None) => "passed".to_owned(),
            (TestVerdict::Passed, Some(score)) => {
                format!("passed ({})", BuiltInTest::show_score(&self.name, score))
            }
            (TestVerdict::Failed, _) => format!("failed: {}", self.message),
            (TestVerdict::Slow, _) => format!("is too slow: {}", self.message),
            (TestVerdict::Skipped, _) => format!("was skipped: {}", self.message),
            (TestVerdict::CannotRun, _) => format!("cannot run: {}", self.message),
        }
    }
}
