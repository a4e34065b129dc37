//! A job, as slurmrestd and `scontrol --json` list it.

use serde::Deserialize;
use sna_api::member::JobSummary;
use sna_plan::health::{JobLaunch, LAUNCH_SECONDS};
use sna_plan::{Seconds, partition};

use crate::limits::{Limits, ListItem, NAME_WEIGHT, held};
use crate::number::Number;
use crate::partitions::{node_names, words};
use crate::{SlurmError, hostlist};

/// A job can die of a fault before a check has seen that fault.
const DYING_SECONDS: Seconds = 5;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub job_id: u32,
    pub user_name: String,
    pub job_state: Vec<String>,
    nodes: String,
    required_nodes: String,
    partition: String,
    node_count: Number,
    time_limit: Number,
    user_id: u32,
    name: String,
    start_time: Number,
    end_time: Number,
    pub(crate) admin_comment: String,
    array_job_id: Number,
    array_task_id: Number,
    state_reason: String,
    #[serde(skip)]
    pub(crate) read_at: Seconds,
}

impl Job {
    fn in_state(&self, states: &[&str]) -> bool {
        self.job_state.iter().any(|state| states.contains(&state.as_str()))
    }

    /// The hostlist of the nodes that it holds.
    pub fn running_on(&self) -> &str {
        if self.in_state(&["RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"]) { &self.nodes } else { "" }
    }

    pub fn runs_on(&self, node: &str) -> bool {
        hostlist::contains(self.running_on(), node)
    }

    /// Runs on the node, or has it in `--nodelist`.
    pub fn names(&self, node: &str) -> bool {
        self.runs_on(node)
            || self.in_state(&["PENDING", "RUNNING", "SUSPENDED"])
                && hostlist::contains(&self.required_nodes, node)
    }

    /// What the jobs need of their partitions, less those that have ended for good.
    pub fn claims(jobs: &[Self]) -> Result<Vec<partition::PartitionJob>, SlurmError> {
        let live = || jobs.iter().filter(|job| !job.has_ended());
        // Any user can queue many jobs that each name every node.
        let lists = live().flat_map(|job| [&job.nodes, &job.required_nodes]);
        let partitions = live().map(|job| job.partition.split(',').count() * NAME_WEIGHT);
        let weight =
            lists.map(|list| hostlist::weight(list)).chain(partitions).fold(0, usize::saturating_add);
        if weight > Limits::LIST.memory {
            let limit = Limits::LIST.memory >> 20;
            return Err(SlurmError::Malformed(format!(
                "the nodes that its jobs name would take over {limit} MiB of memory"
            )));
        }
        live().map(Self::claim).collect()
    }

    fn has_ended(&self) -> bool {
        let finished = self.in_state(&["COMPLETED", "CANCELLED", "PREEMPTED", "TIMEOUT", "DEADLINE"]);
        let failed = self.in_state(&["FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY"]);
        (finished || failed) && !self.in_state(&["COMPLETING", "REQUEUED", "STAGE_OUT"])
    }

    fn claim(&self) -> Result<partition::PartitionJob, SlurmError> {
        let names = |list| node_names(list, format_args!("job {}", self.job_id));
        // One user's text must not hold up every partition.
        let (held, asked_for) = (names(&self.nodes)?, names(&self.required_nodes).ok());
        let needs = if self.in_state(&["PENDING"]) { self.node_count.get().unwrap_or(1) } else { 0 };
        Ok(partition::PartitionJob {
            id: self.job_id,
            partitions: words(&self.partition),
            may_name_any: asked_for.is_none(),
            nodes: held.into_iter().chain(asked_for.unwrap_or_default()).collect(),
            needs: usize::try_from(needs).unwrap_or(usize::MAX),
        })
    }

    /// `None` until it is clear how its launch went, and for a job on several nodes, where any may be to blame.
    pub fn launch(&self) -> Option<JobLaunch<'_>> {
        let started =
            self.start_time.get().filter(|_| !self.nodes.is_empty() && !self.nodes.contains([',', '[']))?;
        let until =
            if self.in_state(&["RUNNING", "SUSPENDED"]) { self.read_at } else { self.end_time.get()? };
        let has_launched = self.in_state(&["COMPLETED"]) || until.saturating_sub(started) > LAUNCH_SECONDS;
        (!self.in_state(&["PENDING", "CONFIGURING"]) && (has_launched || self.in_state(&["FAILED"])))
            .then_some(JobLaunch {
                job: self.job_id,
                user: self.user_id,
                name: &self.name,
                node: &self.nodes,
                started,
                failed: !has_launched,
            })
    }

    /// `scontrol` takes the id of an array's last task for the whole array.
    pub(crate) fn exact_id(&self) -> String {
        match (self.array_job_id.get(), self.array_task_id.value()) {
            (Some(array), partition::Value::Count(task)) => format!("{array}_{task}"),
            _ => self.job_id.to_string(),
        }
    }

    /// It had the node between these times, and still has it or has failed.
    pub(crate) fn was_hit(&self, node: &str, began: Seconds, returned: Option<Seconds>) -> bool {
        let has_failed = self.in_state(&["FAILED", "NODE_FAIL"])
            && self.end_time.get().is_some_and(|end| end + DYING_SECONDS >= began);
        let was_there =
            returned.is_none_or(|returned| self.start_time.get().is_some_and(|start| start < returned));
        was_there && (self.runs_on(node) || has_failed && hostlist::contains(&self.nodes, node))
    }

    /// It is pending for lack of nodes, as far as its reason tells, and could get one in these partitions.
    pub fn waits_for(&self, partitions: &[String]) -> bool {
        let waits_for_more =
            ["Dependency", "BeginTime", "JobHeld", "QOS", "Assoc", "Partition", "JobArrayTaskLimit"];
        self.in_state(&["PENDING"])
            && !waits_for_more.iter().any(|reason| self.state_reason.starts_with(reason))
            && self.partition.split(',').any(|wanted| partitions.iter().any(|name| name == wanted))
    }

    pub fn summary(&self) -> JobSummary {
        let ends_by = self.ends_by().map(sna_api::format_time);
        JobSummary { id: self.job_id, user: sna_plan::one_line(&self.user_name, 32), ends_by }
    }

    /// When the time limit ends the job, in Unix seconds.
    pub fn ends_by(&self) -> Option<u64> {
        self.time_limit.get().and(self.end_time.get())
    }
}

impl ListItem for Job {
    const NAME: &str = "jobs";
    const MAX: usize = 1_000_000;

    fn weight(&self, _: &[u8]) -> usize {
        held(
            [
                &self.name,
                &self.user_name,
                &self.nodes,
                &self.required_nodes,
                &self.partition,
                &self.admin_comment,
                &self.state_reason,
            ],
            &[&self.job_state],
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_whose_nodes_are_unknown_is_not_taken_for_one_without() {
        let claims = |nodes: &str, count| {
            let job = Job { job_state: vec!["RUNNING".into()], nodes: nodes.into(), ..Job::default() };
            Job::claims(&vec![job; count]).map_err(|error| error.to_string())
        };
        assert_eq!(claims("gpu_[1-2]", 1).unwrap()[0].nodes.len(), 2);
        assert!(claims("n[1-", 1).unwrap_err().contains("job 0: \"n[1-\" is not a hostlist"));
        assert!(claims("n[1-50000]", 1000).unwrap_err().contains("MiB of memory"));
    }

    #[test]
    fn a_nodelist_that_is_no_hostlist_costs_only_its_own_job() {
        let job = |list: &str| Job { required_nodes: list.into(), ..Job::default() };
        let claims = Job::claims(&[job("feature{ib}"), job("n[1-2]"), job("")]).unwrap();
        let read: Vec<_> = claims.iter().map(|job| (job.may_name_any, job.nodes.len())).collect();
        assert_eq!(read, [(true, 0), (false, 2), (false, 0)]);
    }
}
