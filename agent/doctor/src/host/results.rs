//! The verdicts on a host so far.

use std::collections::BTreeMap;

use crate::{CheckName, Verdict};

/// The verdicts so far.
#[derive(Default)]
pub struct HostResults(pub BTreeMap<CheckName, Verdict>);

impl HostResults {
    pub fn set(&mut self, name: CheckName, verdict: Verdict) {
        self.0.insert(name, verdict);
    }

    /// The first of these that has failed.
    pub fn broken(&self, among: &[CheckName]) -> Option<CheckName> {
        among.iter().copied().find(|name| self.0.get(name).is_some_and(Verdict::is_failed))
    }
}
