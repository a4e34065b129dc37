//! Finds black holes: nodes on which jobs fail as they start, while the like of them run elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A job that has run for longer has launched, however it ends.
pub const LAUNCH_SECONDS: u64 = 10;
const LEAST_JOBS: usize = 5;
const LEAST_USERS: usize = 3;
/// How many of those users must have a job of the same name that runs elsewhere.
const LEAST_WITNESSES: usize = 2;

/// The node's latest jobs, which have all failed at launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FailedLaunches {
    /// How many there are in a row.
    pub jobs: u32,
    /// How many users they belong to.
    pub users: u32,
    /// The id of the last.
    pub last_job: u32,
}

/// A job that has either launched or failed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobLaunch<'a> {
    pub job: u32,
    pub user: u32,
    pub name: &'a str,
    pub node: &'a str,
    pub started: u64,
    pub failed: bool,
}

impl FailedLaunches {
    /// By node.
    pub fn find<'a>(mut launches: Vec<JobLaunch<'a>>) -> BTreeMap<&'a str, Self> {
        launches.sort_by_key(|launch| (launch.node, launch.started, launch.job));
        let nodes = || launches.chunk_by(|one, other| one.node == other.node);
        // On how many nodes a user's latest job of each name has failed, and on how many it has launched.
        let mut fates = BTreeMap::<_, [usize; 2]>::new();
        for on_node in nodes() {
            let latest: BTreeMap<_, _> =
                on_node.iter().map(|launch| ((launch.user, launch.name), launch.failed)).collect();
            for (job, has_failed) in latest {
                let [failed, launched] = fates.entry(job).or_default();
                *(if has_failed { failed } else { launched }) += 1;
            }
        }
        let judge = |on_node: &[JobLaunch<'a>]| {
            let run = on_node.rsplit(|launch| !launch.failed).next()?;
            let users: BTreeSet<_> = run.iter().map(|launch| launch.user).collect();
            // A fault of the whole cluster, or of a script that users share, fails on most other nodes too.
            let runs_elsewhere = |launch: &&JobLaunch| {
                fates.get(&(launch.user, launch.name)).is_some_and(|[failed, launched]| launched >= failed)
            };
            let witnesses: BTreeSet<_> =
                run.iter().filter(runs_elsewhere).map(|launch| launch.user).collect();
            let is_hole =
                run.len() >= LEAST_JOBS && users.len() >= LEAST_USERS && witnesses.len() >= LEAST_WITNESSES;
            let (last, count) =
                (run.last().filter(|_| is_hole)?, |length: usize| u32::try_from(length).unwrap_or(u32::MAX));
            Some((last.node, Self { jobs: count(run.len()), users: count(users.len()), last_job: last.job }))
        };
        nodes().filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node's jobs in order, by user. A capital is a job that launched. Jobs are named as their node starts.
    fn holes(nodes: &[(&'static str, &str)]) -> Vec<&'static str> {
        let launches = nodes.iter().flat_map(|(node, jobs)| {
            jobs.chars().zip(1..).map(|(user, job)| {
                let failed = user.is_lowercase();
                JobLaunch {
                    job,
                    user: user.to_ascii_lowercase().into(),
                    name: node.trim_end_matches(char::is_numeric),
                    node,
                    started: job.into(),
                    failed,
                }
            })
        });
        FailedLaunches::find(launches.collect()).into_keys().collect()
    }

    #[test]
    fn it_takes_several_users_whose_jobs_run_elsewhere() {
        assert_eq!(holes(&[("n1", "AAabcab"), ("n2", "AB")]), ["n1"]);
        assert_eq!(holes(&[("n1", "abcab"), ("n2", "cbacb"), ("n3", "AB"), ("n4", "BA")]), ["n1", "n2"]);
        for (why, nodes) in [
            ("too few", [("n1", "abca"), ("n2", "AB")]),
            ("two users' mistakes", [("n1", "abababab"), ("n2", "AB")]),
            ("not in a row", [("n1", "abcDab"), ("n2", "AB")]),
            ("it has recovered", [("n1", "abcabA"), ("n2", "AB")]),
            ("only others' jobs run", [("n1", "abcab"), ("n2", "DE")]),
            ("only their other jobs run", [("typo1", "abcab"), ("train2", "ABC")]),
            ("they fail everywhere now", [("n1", "ABabcab"), ("n2", "ABabcab")]),
        ] {
            assert!(holes(&nodes).is_empty(), "{why}");
        }
    }
}
