//! What the batch job's end shows.

use std::time::Duration;

use nix::unistd::User;
use sna_slurm::Node;

use super::commands::{JobStatus, NO_HOME, NO_USER, OTHER_GID, OTHER_UID};
use crate::{CheckName, Verdict};

pub const QUEUE_PATIENCE: Duration = Duration::from_secs(10);
pub const RUN_PATIENCE: Duration = Duration::from_secs(30);
pub const ELSEWHERE: &str = "try again later, or name another node";

pub fn identity(user: &User, faults: u8) -> [(CheckName, Verdict); 2] {
    let (name, home) = (&user.name, user.dir.display());
    let directory = "give the host the same users as this machine, from your directory service (sssd)";
    let identity = if faults & NO_USER != 0 {
        Verdict::failed(format!("the host has no user {name}"), directory)
    } else if faults & OTHER_UID != 0 {
        Verdict::failed(format!("{name} has uid {} here, and another on the host", user.uid), directory)
    } else if faults & OTHER_GID != 0 {
        Verdict::warning(format!("{name} has gid {} here, and another on the host", user.gid), directory)
    } else {
        Verdict::ok(format!("{name} has uid {} and gid {} on the host too", user.uid, user.gid))
    };
    let home = if faults & NO_HOME != 0 {
        Verdict::failed(
            format!("{home} is missing, hung or closed to the user on the host, so jobs started there fail"),
            "mount the home file system on the host at the same path, with the same owners",
        )
    } else {
        Verdict::ok(format!("{home} is on the host"))
    };
    [(CheckName::User, identity), (CheckName::Home, home)]
}

/// For a job whose script gave no answer.
pub fn unanswered(job: &JobStatus) -> (CheckName, Verdict) {
    let JobStatus { state, reason, exit } = job;
    let seconds = RUN_PATIENCE.as_secs();
    let on_host = "run `slurm-node-agent doctor` on the host, and see slurmd's log there";
    match (state.as_str(), reason.as_str()) {
        ("PENDING", _) => {
            let message = format!("the job did not start in {} s ({reason})", QUEUE_PATIENCE.as_secs());
            (CheckName::Node, Verdict::warning(message, ELSEWHERE))
        }
        ("RUNNING" | "CONFIGURING", "Prolog") => {
            let message = format!("the prolog had not ended after {seconds} s");
            (CheckName::Prolog, Verdict::warning(message, "see what it waits for on the host"))
        }
        ("RUNNING" | "CONFIGURING" | "COMPLETING", _) => {
            (CheckName::Job, Verdict::failed(format!("the job was still {state} after {seconds} s"), on_host))
        }
        _ => {
            let message = format!("the job ended as {state} ({reason}, exit code {exit})");
            let fix = format!("check that the user exists on the host; {on_host}");
            (CheckName::Job, Verdict::failed(message, fix))
        }
    }
}

pub fn blames_prolog(node: &Node) -> bool {
    node.record().closed()
        && ["Prolog error", "Job prolog failed"].iter().any(|text| node.reason.starts_with(text))
}

pub fn prolog_failure(node: &Node) -> Verdict {
    Verdict::failed(
        format!("the prolog fails on the host, and Slurm has drained the node for it ({})", node.reason),
        "see slurmd's log on the host, which may lack a path that pods have; once it is fixed, run \
         `scontrol update nodename=NODE state=resume`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CheckStatus;

    #[test]
    fn a_queue_a_slow_prolog_and_a_lost_job_are_told_apart() {
        for (state, reason, name, status) in [
            ("PENDING", "ReqNodeNotAvail,_Reserved_for_maintenance", CheckName::Node, CheckStatus::Warning),
            ("RUNNING", "Prolog", CheckName::Prolog, CheckStatus::Warning),
            ("COMPLETING", "None", CheckName::Job, CheckStatus::Failed),
            ("FAILED", "JobLaunchFailure", CheckName::Job, CheckStatus::Failed),
        ] {
            let job = JobStatus { state: state.into(), reason: reason.into(), exit: "0:0".into() };
            let (named, verdict) = unanswered(&job);
            assert_eq!((named, verdict.status), (name, status), "{verdict:?}");
        }
    }
}
