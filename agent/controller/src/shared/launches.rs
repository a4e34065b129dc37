//! Decides when a cluster's job list is worth reading for failed launches, and keeps what it showed.

use std::collections::BTreeMap;
use std::time::Duration;

use sna_plan::health::FailedLaunches;
use sna_slurm::{Job, Node};
use tokio::time::Instant;

const AFTER_AN_END: Duration = Duration::from_secs(5);
/// Slurm does not tell that a job has ended on a node while another still runs there.
const WHILE_BUSY: Duration = Duration::from_secs(60);
/// These readings take at most a twentieth of slurmrestd's time.
const REST_FACTOR: u32 = 19;

#[derive(Default)]
pub struct LaunchWatch {
    /// By node.
    pub found: BTreeMap<String, FailedLaunches>,
    /// When the last reading ended, and how long it took.
    last: Option<(Instant, Duration)>,
    /// The sum of the times at which the hosts' last jobs ended, which changes with any of them.
    ends: u64,
    has_news: bool,
}

impl LaunchWatch {
    pub fn is_due<'a>(&mut self, hosts: impl Iterator<Item = &'a Node> + Clone) -> bool {
        let ends = hosts.clone().filter_map(|node| node.last_busy.get()).fold(0, u64::wrapping_add);
        self.has_news |= std::mem::replace(&mut self.ends, ends) != ends;
        let has_rested =
            |gap: Duration| self.last.is_none_or(|(at, took)| at.elapsed() >= gap.max(took * REST_FACTOR));
        self.has_news && has_rested(AFTER_AN_END)
            || has_rested(WHILE_BUSY)
                && (!self.found.is_empty() || hosts.into_iter().any(|node| node.record().busy))
    }

    /// `None` if the reading that began at `started` has failed.
    pub fn take(&mut self, jobs: Option<&[Job]>, started: Instant) {
        self.last = Some((Instant::now(), started.elapsed()));
        let Some(jobs) = jobs else { return };
        let found = FailedLaunches::find(jobs.iter().filter_map(Job::launch).collect());
        (self.found, self.has_news) =
            (found.into_iter().map(|(node, run)| (node.to_owned(), run)).collect(), false);
    }
}
