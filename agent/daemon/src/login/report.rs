//! What a login host says of itself.

use sna_api::conditions;
use sna_api::member::{AgentStatus, MemberStatus, PENDING};
use sna_host::control::{SlurmRoute, StatusReport};
use sna_host::state::StateFile;
use sna_host::systemd::Activity;
use sna_plan::ConditionType::{ConfigApplied, Healthy, Ready};
use sna_plan::Phase;

use super::step::{KeyInUse, LoginObservation, SlurmctldReply};
use crate::kube_sync::KubeCache;

/// `problem` is why the pool's configuration is not in force.
pub fn report(
    state: &StateFile,
    observed: &LoginObservation,
    cluster: &KubeCache,
    problem: Option<&str>,
) -> StatusReport {
    let fails = observed.sackd == Activity::Failed;
    let (reason, message) = match (&observed.slurmctld, observed.sackd) {
        (SlurmctldReply::Answers, _) => ("LoginHost", "Users can submit jobs from this login host.".to_owned()),
        (SlurmctldReply::Unreachable(cause), _) => ("SlurmctldUnreachable", format!("{cause}.")),
        (_, Activity::Failed) => ("SackdFails", "sackd fails: see `journalctl -u sackd`.".to_owned()),
        (_, Activity::Inactive) => ("SackdStarting", "sackd is about to start.".to_owned()),
        (_, Activity::Changing) => (
            "SackdStarting",
            "sackd is fetching the cluster's configuration. If that lasts, see `journalctl -u sackd`.".to_owned(),
        ),
        (_, Activity::Active) => (
            "NoAnswer",
            "slurmctld takes connections, and does not answer this host's messages. Check the key and the clock \
             with `slurm-node-agent doctor`."
                .to_owned(),
        ),
    };
    let answers = observed.slurmctld == SlurmctldReply::Answers;
    let applied = match (problem, observed.key) {
        (Some(problem), _) => conditions::new(ConfigApplied, Some(false), "NotApplied", problem),
        (None, KeyInUse::Only) => {
            conditions::new(ConfigApplied, Some(true), "Applied", "The settings are in force.")
        }
        (None, _) => {
            let message = "The pool has a new slurm.key, and sackd changes to it once slurmctld does.";
            conditions::new(ConfigApplied, Some(false), PENDING, message)
        }
    };
    let healthy = match fails {
        true => conditions::new(Healthy, Some(false), reason, &message),
        false => conditions::new(Healthy, Some(true), "NoChecks", "A login host runs no health checks."),
    };
    let blocker = problem.map(str::to_owned).or(fails.then(|| message.trim_end_matches('.').to_owned()));
    StatusReport {
        node: state.node.to_string(),
        node_set: state.pool.clone(),
        phase: match (answers, state.plan.joined) {
            (true, _) => Phase::Ready,
            (false, true) => Phase::Down,
            (false, false) => Phase::Joining,
        },
        conditions: vec![conditions::new(Ready, Some(answers), reason, &message), healthy, applied],
        route: if answers { SlurmRoute::Scontrol } else { SlurmRoute::Unreachable },
        kubernetes: cluster.contact.to_string(),
        joined: state.plan.joined,
        blocker: blocker.filter(|_| !state.plan.joined),
        ..StatusReport::default()
    }
}

pub fn member_status(state: &StateFile, report: &StatusReport, revision: &str) -> MemberStatus {
    let agent = AgentStatus {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        // The saved one, so that a copy of this disk does not fight over the status.
        machine: state.plan.machine.clone(),
        node_set: state.pool.clone(),
        revision: sna_plan::one_line(revision, 64),
        ..AgentStatus::default()
    };
    let (phase, conditions) = (Some(report.phase), report.conditions.clone());
    MemberStatus { phase, conditions, agent: Some(agent), ..MemberStatus::default() }
}
