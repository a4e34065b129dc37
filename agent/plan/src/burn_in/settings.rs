//! `HostPool.spec.tests`, and a request for tests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BuiltInTest;
use crate::{RequestTime, Seconds};

/// In one list, and among a host's results.
pub const MAX_TESTS: usize = 8;
const NAME: &str = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,31}$";
const SITE_TEST_SECONDS: u32 = 60;
/// For a tool to start, to allocate memory and to go through several devices.
const SPARE_SECONDS: u32 = 600;

pub fn is_test_name(name: &str) -> bool {
    name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Which tests hosts run, and when. A name is that of a built-in test, or of a file in the host's tests.d.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TestSettings {
    /// The tests that a new host must pass before its first job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 32), regex(pattern = NAME)))]
    pub at_join: Vec<String>,
    /// The tests that a host must pass after a hardware fault. Default: the quick test of the faulty part,
    /// if its tool is installed.
    #[schemars(length(max = 8), inner(length(max = 32), regex(pattern = NAME)))]
    pub after_fault: Option<Vec<String>>,
    /// The tests that a host runs when it has been idle. They stop for any job that waits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 32), regex(pattern = NAME)))]
    pub when_idle: Vec<String>,
    /// How long a host must have been idle before such a test. Default 1800.
    #[schemars(range(min = 1, max = 604_800))]
    pub idle_seconds: Option<u32>,
    /// How long after its last run such a test is due again. Default 604800, which is a week.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub interval_seconds: Option<u32>,
    /// How far a score may be below the median of the pool's hosts with like hardware.
    /// Default 20, and 100 compares nothing.
    #[schemars(range(min = 1, max = 100))]
    pub tolerance_percent: Option<u32>,
    /// Settings of single tests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub options: Vec<TestOptions>,
}

/// The settings of one test.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestOptions {
    /// The test.
    #[schemars(length(max = 32), regex(pattern = NAME))]
    pub name: String,
    /// How long it loads the host.
    #[schemars(range(min = 1, max = 86_400))]
    pub seconds: Option<u32>,
    /// It fails if it has not ended after this long. Default: 600 more than seconds.
    #[schemars(range(min = 1, max = 172_800))]
    pub timeout_seconds: Option<u32>,
    /// The least score that passes, in the test's unit.
    pub min_score: Option<u64>,
    /// The folder that fio writes its file in. Default /var/tmp.
    #[schemars(length(max = 255), pattern(r"^/[^\x00-\x1f\x7f]*$"))]
    pub directory: Option<String>,
}

/// One run of a test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestRun {
    pub name: String,
    pub seconds: u32,
    pub timeout_seconds: u32,
    pub directory: String,
}

/// Tests that an administrator has asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TestRequest {
    /// When they were asked for. To test again, set a later time.
    pub at: RequestTime,
    /// The tests. Default: the pool's atJoin, or else each quick test whose tool the host has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 32), regex(pattern = NAME)))]
    pub names: Vec<String>,
}

impl TestRequest {
    pub fn seconds(&self) -> Seconds {
        RequestTime::seconds(Some(&self.at))
    }
}

impl TestSettings {
    pub fn options(&self, name: &str) -> TestOptions {
        self.options.iter().find(|options| options.name == name).cloned().unwrap_or_default()
    }

    pub fn run_of(&self, name: &str) -> TestRun {
        let (options, usual) =
            (self.options(name), name.parse().map_or(SITE_TEST_SECONDS, BuiltInTest::seconds));
        let seconds = options.seconds.unwrap_or(usual);
        TestRun {
            name: name.to_owned(),
            seconds,
            timeout_seconds: options.timeout_seconds.unwrap_or(seconds.saturating_add(SPARE_SECONDS)),
            directory: options.directory.unwrap_or_else(|| "/var/tmp".to_owned()),
        }
    }

    pub fn idle_seconds(&self) -> Seconds {
        self.idle_seconds.unwrap_or(1800).max(1).into()
    }

    pub fn interval_seconds(&self) -> Seconds {
        self.interval_seconds.unwrap_or(604_800).max(1).into()
    }

    /// Why the score does not pass.
    pub fn shortfall(&self, name: &str, score: u64, median: Option<u64>) -> Option<String> {
        let share = u128::from(100 - self.tolerance_percent.unwrap_or(20).min(100));
        let limit = self.options(name).min_score.filter(|least| score < *least);
        let median = median.filter(|median| u128::from(score) * 100 < u128::from(*median) * share);
        let bar = limit.map(|least| format!("minScore is {least}"));
        let bar = bar.or(median.map(|median| format!("the pool's median is {median}")))?;
        Some(format!("it scored {}, and {bar}", BuiltInTest::show_score(name, score)))
    }
}
