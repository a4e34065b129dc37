//! `status.slurm`: the node as Slurm shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sna_plan::health::FailedLaunches;
use sna_plan::node::Attributes;
use sna_plan::{NodeLookup, SlurmNode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SlurmMirror {
    /// Found, Missing, or Unknown when Slurm cannot be read.
    pub record: RecordPresence,
    /// The base state, then its flags.
    pub state: Vec<String>,
    /// Why the node is drained or down.
    pub reason: String,
    /// The partitions that the node is in.
    pub partitions: Vec<String>,
    /// The node's features.
    pub features: Vec<String>,
    /// The node's Topology.
    pub topology: String,
    /// The address at which slurmctld calls slurmd.
    pub address: String,
    /// The running slurmd's version.
    pub version: String,
    /// While the node is draining or its turn is booked: how many jobs are left.
    pub job_count: u32,
    /// Up to 10 of those jobs, the last to end first.
    pub jobs: Vec<JobSummary>,
    /// Set while the node's latest jobs have all failed at launch, and the like of them run elsewhere.
    pub failed_launches: Option<FailedLaunches>,
    /// While the host is closed for a test that gives way to jobs: whether a job that could use it waits.
    pub jobs_waiting: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RecordPresence {
    Found,
    Missing,
    #[default]
    #[serde(other)]
    Unknown,
}

impl SlurmMirror {
    pub fn reading(&self) -> NodeLookup {
        match self.record {
            RecordPresence::Found => {
                let attributes = Attributes {
                    features: self.features.clone(),
                    topology: Some(self.topology.clone()),
                    address: self.address.clone(),
                    ..Attributes::default()
                };
                let node = SlurmNode::new(&self.state, &self.reason, false);
                NodeLookup::Found(Box::new(SlurmNode { attributes, ..node }))
            }
            RecordPresence::Missing => NodeLookup::Missing,
            RecordPresence::Unknown => NodeLookup::Unknown,
        }
    }

    /// The state as `scontrol` writes it, less the flag that every member has.
    pub fn describe_state(&self) -> String {
        let state = self.state.iter().map(String::as_str).filter(|flag| *flag != "DYNAMIC_NORM");
        match self.record {
            RecordPresence::Found => state.collect::<Vec<_>>().join("+"),
            RecordPresence::Missing => "absent".to_owned(),
            RecordPresence::Unknown => "unknown".to_owned(),
        }
    }

    /// The jobs that a drain waits for, in one line.
    pub fn describe_jobs(&self) -> Option<String> {
        let mut jobs: Vec<String> = self.jobs.iter().map(JobSummary::to_string).collect();
        let unlisted = (self.job_count as usize).saturating_sub(jobs.len());
        if unlisted > 0 {
            jobs.push(format!("{unlisted} more"));
        }
        (!jobs.is_empty()).then(|| jobs.join(", "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobSummary {
    /// Slurm's job id.
    pub id: u32,
    /// The job's owner.
    pub user: String,
    /// When the job's time limit ends it (RFC 3339). Absent without a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_by: Option<String>,
}

impl std::fmt::Display for JobSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.ends_by {
            Some(time) => write!(f, "job {} ({}, ends by {time})", self.id, self.user),
            None => write!(f, "job {} ({}, no time limit)", self.id, self.user),
        }
    }
}
