//! What a host remembers of its tests.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_TESTS, TestRequest, TestResult, TestVerdict};
use crate::{RequestTime, Seconds};

/// Why a test runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Occasion {
    Request,
    Idle,
    /// The node stays closed until it passes.
    #[default]
    #[serde(other)]
    Gate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunningTest {
    pub name: String,
    pub occasion: Occasion,
}

/// The host's tests, as its member shows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TestStatus {
    /// The host has yet to pass the pool's atJoin.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub join_due: bool,
    /// The host is closed for a test that gives way to jobs, and must hear of any that waits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gives_way: bool,
    /// The latest request for which every test has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tested_for: Option<RequestTime>,
    /// The tests of that request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 32)))]
    pub requested: Vec<String>,
    /// The last result of each test.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub results: Vec<TestResult>,
}

impl TestStatus {
    pub fn result(&self, name: &str) -> Option<&TestResult> {
        self.results.iter().find(|result| result.name == name)
    }

    pub fn served(&self) -> Seconds {
        RequestTime::seconds(self.tested_for.as_ref())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TestLedger {
    #[serde(flatten)]
    pub status: TestStatus,
    /// Those that have passed since the last fault.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) proven: BTreeSet<String>,
    /// From a command on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) asked: Option<TestRequest>,
    /// The request that is being served, and its tests that have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) answered: Option<(Seconds, Vec<String>)>,
    /// Saved before it starts, so that the next agent ends what is left of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) running: Option<RunningTest>,
    /// The host went down under the last test.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) crashed: bool,
}

impl TestLedger {
    /// For a host that has joined anew. `shown` is what its member says, if it has served before.
    pub fn inherited(shown: Option<TestStatus>) -> Self {
        let status = shown.unwrap_or(TestStatus { join_due: true, ..TestStatus::default() });
        Self { status, ..Self::default() }
    }

    pub(crate) fn faults(&self) -> impl Iterator<Item = &TestResult> {
        self.status.results.iter().filter(|result| result.is_fault())
    }

    /// At the limit, the oldest result that closes nothing goes.
    pub(crate) fn record(&mut self, result: TestResult) {
        let results = &mut self.status.results;
        results.retain(|old| old.name != result.name);
        if results.len() >= MAX_TESTS {
            results.remove(results.iter().position(|old| !old.is_fault() && !old.again).unwrap_or(0));
        }
        if matches!(result.verdict, TestVerdict::Passed | TestVerdict::Skipped) {
            self.proven.insert(result.name.clone());
        } else {
            self.proven.remove(&result.name);
        }
        results.push(result);
    }

    /// Something may have mended the host, so what has failed gets another run.
    pub(crate) fn try_again(&mut self) {
        self.status.results.iter_mut().for_each(|result| result.again |= result.is_fault());
    }
}
