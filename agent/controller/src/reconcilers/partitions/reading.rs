//! Reads from Slurm what the decisions need, and its long lists no more often than it can bear.

use std::collections::BTreeMap;
use std::time::Duration;

use sna_plan::one_line;
use sna_plan::partition::{NodesAndJobs, ObservedSlurm};
use sna_plan::topology::FIRST_WITH_TOPOLOGY_FILE;
use sna_slurm::version::Release;
use sna_slurm::{Job, Rest, SlurmError};
use tokio::time::Instant;

use crate::shared::throttle::Throttle;

/// The first release whose slurmrestd changes partitions.
pub const UPDATABLE_SINCE: &str = "26.05";
const SPARES_SHARED_JOBS_SINCE: &str = "25.11";
const QOS_CACHE_TIME: Duration = Duration::from_secs(5);

pub struct SlurmSnapshot {
    pub slurm: ObservedSlurm,
    pub release: String,
}

#[derive(Default)]
pub struct SnapshotReader {
    pub details: Option<NodesAndJobs>,
    /// More rest, while what the lists are read for does not change.
    pub extra_pause: Duration,
    throttle: Throttle,
    paused_until: Option<Instant>,
    qos: Option<(Instant, Option<BTreeMap<String, bool>>)>,
}

impl SnapshotReader {
    pub async fn read(&mut self, rest: &Rest, with_details: bool) -> Result<SlurmSnapshot, SlurmError> {
        let earlier = self.details.take().filter(|_| with_details);
        let partitions = rest.partitions().await?;
        let started = Instant::now();
        if with_details && self.paused_until.is_none_or(|until| until + self.extra_pause <= started) {
            let lists = tokio::try_join!(rest.overview(), rest.jobs());
            self.paused_until = Some(Instant::now() + self.throttle.pause_after(started.elapsed()));
            // The partitions alone are enough to close one.
            match lists.and_then(|(overview, jobs)| Ok((overview, Job::claims(&jobs)?))) {
                Ok((overview, jobs)) => {
                    let nodes = overview.nodes.into_iter();
                    let nodes = nodes.map(|node| (node.name, node.features.into_iter().collect()));
                    self.details = Some(NodesAndJobs { fresh: true, nodes: nodes.collect(), jobs });
                }
                Err(error) => tracing::warn!(%error, "Cannot read Slurm's nodes and jobs."),
            }
        } else {
            self.details = earlier.map(|details| NodesAndJobs { fresh: false, ..details });
        }
        let since = |release| Release::find(&partitions.release) >= Release::find(release);
        Ok(SlurmSnapshot {
            slurm: ObservedSlurm {
                updatable: since(UPDATABLE_SINCE),
                has_topologies: since(FIRST_WITH_TOPOLOGY_FILE),
                kills_shared_jobs: !since(SPARES_SHARED_JOBS_SINCE),
                partitions: partitions.shown,
            },
            release: one_line(&partitions.release, 32),
        })
    }

    /// When the long lists may be read again.
    pub fn next_list_read(&self) -> Instant {
        self.paused_until.unwrap_or_else(Instant::now)
    }

    /// slurmdbd answers while slurmctld is down, so a file that keeps slurmctld from starting is fixed.
    pub async fn qos(&mut self, rest: &Rest) -> Option<BTreeMap<String, bool>> {
        if self.qos.as_ref().is_none_or(|(at, _)| at.elapsed() > QOS_CACHE_TIME) {
            let warn = |error: &SlurmError| tracing::warn!(%error, "Cannot read Slurm's list of QOS.");
            let listed = rest.qos().await.inspect_err(warn);
            self.qos = Some((Instant::now(), listed.ok()));
        }
        self.qos.as_ref()?.1.clone()
    }
}
