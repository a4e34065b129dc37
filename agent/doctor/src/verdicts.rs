//! Judgements that a host and a cluster make alike. Those that pass have one wording, so that a
//! fleet's become one line.

use std::cmp::Ordering;

use sna_api::client::KubeError;
use sna_api::member::SlurmMirror;
use sna_plan::{Hold, HoldSource, NodeLookup, SlurmNode, is_own_reason};
use sna_slurm::MAX_CLOCK_SKEW;
use sna_slurm::version::{self, Release};

use super::Verdict;

/// The holds that an agent sets for faults which have a check of their own.
pub const USER_HOLD: &str = "user";
pub const ADDRESS_HOLD: &str = "address";
pub const GRES_HOLD: &str = "gres";

/// The first fault that the check `health` has to report.
pub fn health_fault(holds: &[Hold]) -> Option<&Hold> {
    let has_own_check = |hold: &Hold| [USER_HOLD, ADDRESS_HOLD, GRES_HOLD].contains(&&*hold.name);
    holds.iter().find(|hold| hold.source == HoldSource::Health && !has_own_check(hold))
}

/// A read that this kubeconfig may lack the right to.
pub fn unreadable(error: &KubeError) -> Verdict {
    Verdict::skipped(format!("this cannot be checked: {error}"))
}

pub fn unseen() -> Verdict {
    Verdict::skipped("the node could not be read from Slurm")
}

/// `skew` is how many seconds the host is ahead of the API server.
pub fn clock(skew: i64) -> Verdict {
    let (size, side) = (skew.unsigned_abs(), if skew > 0 { "ahead of" } else { "behind" });
    let message = format!(
        "the clock is {size} s {side} the cluster's, and Slurm rejects messages at {MAX_CLOCK_SKEW} s"
    );
    let fix = "synchronise the host's clock, with chrony for example";
    match size {
        MAX_CLOCK_SKEW.. => Verdict::failed(message, fix),
        _ if size > MAX_CLOCK_SKEW / 2 => Verdict::warning(message, fix),
        _ => Verdict::ok(format!("within {} s of the API server's", MAX_CLOCK_SKEW / 2)),
    }
}

pub fn versions(slurmd: &str, slurmctld: Option<&str>) -> Verdict {
    let Some(slurmd) = Release::find(slurmd) else {
        return Verdict::skipped("slurmd's version is not known");
    };
    let slurmctld = slurmctld.and_then(Release::find);
    match (version::check(slurmd, slurmctld), slurmctld) {
        (Err(advice), _) => Verdict::from_advice(&advice),
        (Ok(()), None) => Verdict::skipped("slurmctld's version is not known"),
        (Ok(()), Some(slurmctld)) => Verdict::ok(format!("slurmd {slurmd} works with slurmctld {slurmctld}")),
    }
}

pub fn from_slurmctld(record: &SlurmNode) -> Verdict {
    if record.not_responding {
        Verdict::failed(
            "slurmctld's calls to slurmd go unanswered (NOT_RESPONDING)",
            "let slurmctld's pod reach the host's SlurmdPort (TCP 6818 by default): check the host's firewall, \
             NetworkPolicies and the route from pods, and that slurmd runs",
        )
    } else {
        Verdict::ok("slurmctld's last call to slurmd was answered")
    }
}

pub fn translated(message: impl AsRef<str>) -> Verdict {
    Verdict::failed(
        message,
        "remove the source NAT on the way to slurmctld (externalTrafficPolicy: Local on its Service) and restart \
         slurmd, or set node.address in the host's config.toml",
    )
}

/// Compares the GPUs in Slurm's record with those that the host offers.
pub fn gpus(offered: u32, recorded: u32) -> Verdict {
    let message = format!("Slurm's record has {recorded} GPUs, and the host offers {offered}");
    let accept = "run `slurm-node-agent accept-hardware` on the host";
    let fix = match recorded.cmp(&offered) {
        Ordering::Less => format!("check GresTypes=gpu and gres.conf in Slinky's values, then {accept}"),
        Ordering::Greater => format!("bring the missing GPUs back, or if they are gone for good {accept}"),
        Ordering::Equal if offered == 0 => return Verdict::skipped("the host offers no GPU"),
        Ordering::Equal => return Verdict::ok(format!("Slurm has all {offered} GPUs")),
    };
    Verdict::failed(message, fix)
}

/// Whether Slurm would start a job on the node. A drain is somebody's decision, so only a warning.
pub fn failed_work(failure: &str) -> Verdict {
    Verdict::failed(format!("planned work has failed: {failure}"), "mend that, and the agent tries again")
}

pub fn node(slurm: &SlurmMirror, holds: &[Hold]) -> Verdict {
    let NodeLookup::Found(record) = slurm.reading() else { return unseen() };
    let resume = "once that is fixed, run `scontrol update nodename=NODE state=resume`";
    let reason = &record.reason;
    let remedies = holds.iter().map(|hold| hold.with_remedy("NODE")).collect::<Vec<_>>().join("; ");
    if record.invalid_registration {
        Verdict::failed(
            format!("Slurm finds the registration invalid: {reason}"),
            "fix the hardware, or if it was changed on purpose run `slurm-node-agent accept-hardware` on \
             the host",
        )
    } else if record.closed() {
        let fix = match holds {
            _ if !is_own_reason(reason) => resume,
            [] => {
                "check that the host's agent runs; `slurm-node-agent status` there says how to lift each \
                 hold"
            }
            _ => &remedies,
        };
        Verdict::warning(format!("{}: {reason}", if record.down { "DOWN" } else { "drained" }), fix)
    } else if !holds.is_empty() {
        Verdict::warning("the node is closed to new jobs", remedies)
    } else if slurm.partitions.is_empty() {
        Verdict::warning(
            "no partition includes the node",
            "set partition.enabled for its NodeSet in Slinky's values",
        )
    } else if record.not_responding || !(record.idle || record.busy) {
        Verdict::skipped(format!("Slurm has the node {}", slurm.describe_state()))
    } else {
        Verdict::ok("the node is open to jobs")
    }
}

#[cfg(test)]
mod tests {
    use sna_api::member::RecordPresence;

    use super::*;
    use crate::CheckStatus;

    #[test]
    fn a_clock_warns_before_slurm_rejects_it() {
        assert_eq!(
            [30, -31, 59, -60].map(|skew| clock(skew).status),
            [CheckStatus::Ok, CheckStatus::Warning, CheckStatus::Warning, CheckStatus::Failed]
        );
    }

    #[test]
    fn only_an_open_node_in_a_partition_is_ok() {
        let judged = |state: &[&str], partitions: &[&str]| {
            let list = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
            let (state, partitions) = (list(state), list(partitions));
            node(&SlurmMirror { record: RecordPresence::Found, state, partitions, ..Default::default() }, &[])
                .status
        };
        assert_eq!(judged(&["MIXED", "DYNAMIC_NORM"], &["cpu"]), CheckStatus::Ok);
        assert_eq!(judged(&["IDLE"], &[]), CheckStatus::Warning);
        assert_eq!(judged(&["DOWN"], &["cpu"]), CheckStatus::Warning);
        assert_eq!(judged(&["IDLE", "DRAIN", "INVALID_REG"], &["cpu"]), CheckStatus::Failed);
        assert_eq!(judged(&["FUTURE"], &["cpu"]), CheckStatus::Skipped);
    }

    #[test]
    fn a_gpu_too_few_or_too_many_fails_with_its_own_fix() {
        assert!(gpus(8, 7).fix().unwrap().contains("GresTypes"));
        assert!(gpus(7, 8).fix().unwrap().contains("bring the missing GPUs back"));
    }

    #[test]
    fn an_unknown_version_is_not_ok() {
        assert_eq!(versions("", Some("26.05.5")).status, CheckStatus::Skipped);
        assert_eq!(versions("26.05.5", None).status, CheckStatus::Skipped);
        assert_eq!(versions("24.05.8", Some("26.05.5")).fix(), Some("install slurmd 26.05"));
    }
}
