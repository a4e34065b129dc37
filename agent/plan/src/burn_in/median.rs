//! The scores that are usual in a pool.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// With fewer, a slow host would move the median.
const MIN_HOSTS: usize = 3;
const MAX_MEDIANS: usize = 128;
/// Every host hears of a new median, so a smaller change is not published.
const STEP_PERCENT: u64 = 3;

/// The median score of one test, among the hosts with like hardware.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolMedian {
    /// The test.
    pub test: String,
    /// A fingerprint of the hosts' CPUs, GPUs and RDMA adapters.
    pub hardware: String,
    /// In the test's unit.
    pub score: u64,
}

/// The lower of the two in the middle, so that a doubt favours the host.
pub(super) fn median<T: Copy + Ord>(mut scores: Vec<T>) -> Option<T> {
    scores.sort_unstable();
    scores.get(scores.len().checked_sub(1)? / 2).copied()
}

/// `scores` has one entry for each host and test.
pub fn pool_medians(
    scores: impl IntoIterator<Item = PoolMedian>,
    published: &[PoolMedian],
) -> Vec<PoolMedian> {
    let mut groups = BTreeMap::<_, Vec<u64>>::new();
    for PoolMedian { test, hardware, score } in scores {
        groups.entry((test, hardware)).or_default().push(score);
    }
    let medians = groups.into_iter().filter(|(_, scores)| scores.len() >= MIN_HOSTS);
    let medians = medians.filter_map(|((test, hardware), scores)| {
        let fresh = median(scores)?;
        let old = published.iter().find(|old| old.test == test && old.hardware == hardware);
        let kept = old.map(|old| old.score).filter(|old| old.abs_diff(fresh) <= old / 100 * STEP_PERCENT);
        Some(PoolMedian { test, hardware, score: kept.unwrap_or(fresh) })
    });
    medians.take(MAX_MEDIANS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(hardware: &str, score: u64) -> PoolMedian {
        PoolMedian { test: "fio".into(), hardware: hardware.into(), score }
    }

    #[test]
    fn a_median_needs_three_like_hosts_and_ignores_small_changes() {
        let scores = |middle| [of("a", 100), of("a", middle), of("a", 2000), of("b", 5), of("b", 6)];
        assert_eq!(pool_medians(scores(1000), &[]), [of("a", 1000)]);
        assert_eq!(pool_medians(scores(1030), &[of("a", 1000)]), [of("a", 1000)]);
        assert_eq!(pool_medians(scores(1031), &[of("a", 1000)]), [of("a", 1031)]);
    }
}
