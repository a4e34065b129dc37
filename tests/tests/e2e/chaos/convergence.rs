//! Once the faults are over, every host comes to be what the standing drains make it.

use std::collections::BTreeSet;
use std::time::Duration;

use sna_tests::{Host, SlurmNode, poll};

use super::cluster::ChaosCluster;
use super::commands::lift_with_scontrol;
use super::injector::{StepRecord, attempt, now};
use super::machines;
use super::step::Kind;
use crate::support::{JOIN, Site, condition, text};

const PATIENCE: Duration = Duration::from_secs(150);
const CLOSED: [&str; 6] = ["DRAIN", "DOWN", "NOT_RESPONDING", "FAIL", "MAINTENANCE", "RESERVED"];

/// A deleted member's host leaves, as ordered. Its administrator then joins it again.
pub fn rejoin_removed(cluster: &ChaosCluster, played: &[StepRecord]) -> Result<(), String> {
    let removals = played.iter().filter(|played| played.step.kind == Kind::DeleteMember);
    for node in removals.map(|played| &played.step.node) {
        poll(PATIENCE, || {
            cluster.cancel_dead_jobs();
            let member = cluster.site.member(node);
            let gone = member["metadata"]["deletionTimestamp"].is_null();
            if gone { Ok(()) } else { Err(format!("{node} never left: {member}")) }
        })?;
        let host = cluster.workers.iter().find(|host| host.name() == node).unwrap();
        // A new member reads this boot's kernel log afresh, and is held for an Xid in it.
        attempt(host, &format!("{JOIN} || (($? == 3)); slurm-node-agent repaired"), PATIENCE)
            .map_err(|failure| format!("{node} could not join again: {failure}"))?;
    }
    for step in played.iter().map(|played| &played.step).filter(|step| step.kind == Kind::ExpiredCredential) {
        let host = cluster.workers.iter().find(|host| host.name() == step.node).unwrap();
        attempt(host, &super::commands::commands_for(step).cure, PATIENCE)
            .map_err(|failure| format!("{step} could not be ended: {failure}"))?;
    }
    Ok(())
}

pub fn converge(cluster: &ChaosCluster, played: &mut [StepRecord]) -> Result<(), String> {
    poll(PATIENCE, || {
        cluster.boot_hosts();
        cluster.cancel_dead_jobs();
        let nodes = cluster.site.nodes();
        // A fault that the agent read only after its cure may have been the third.
        for node in nodes.iter().filter(|node| node.reason.contains("slurm-node-agent repaired")) {
            cluster.site.kube().try_sh(format!("slurm-node-agent repaired {}", node.name));
        }
        lift_again(cluster, &nodes, played);
        // A killed slurmctld may have forgotten that the test withdrew a reboot, or the job that asked for one.
        for step in played.iter().map(|played| &played.step).filter(|step| step.kind == Kind::RebootForJob) {
            cluster.site.ctl().try_sh(super::commands::commands_for(step).cure);
        }
        for node in nodes.iter().filter(|node| node.is("REBOOT_ISSUED")) {
            let host = cluster.workers.iter().find(|host| host.name() == node.name).unwrap();
            machines::reboot_if_ordered(&cluster.site, host);
        }
        cluster.workers.iter().try_for_each(|host| look(&cluster.site, host, &nodes, played))
    })
}

/// A drain that was lifted while its record was away has been put back, and needs a second resume.
fn lift_again(cluster: &ChaosCluster, nodes: &[SlurmNode], played: &mut [StepRecord]) {
    // A slurmctld that has forgotten a job starts it twice, and drains the node for that.
    if played.iter().any(|played| played.step.kind == Kind::KillSlurmctld) {
        for node in nodes.iter().filter(|node| node.is("DRAIN") && node.reason.starts_with("Duplicate jobid"))
        {
            cluster.site.ctl().try_sh(format!("scontrol update nodename={} state=resume", node.name));
        }
    }
    // The last of a host's failed epilogs is the one whose drain can still stand.
    let is_foreign =
        |played: &&mut StepRecord| matches!(played.step.kind, Kind::ScontrolDrain | Kind::FailingEpilog);
    let mut lifted = BTreeSet::new();
    for drain in played.iter_mut().rev().filter(is_foreign) {
        let mut record = nodes.iter().filter(|node| node.name == drain.step.node);
        let stands = record.any(|node| node.is("DRAIN") && node.reason.contains(&drain.step.tag()));
        if stands && drain.cured.1.is_finite() && lifted.insert(drain.step.node.clone()) {
            cluster.site.ctl().try_sh(lift_with_scontrol(&drain.step));
            drain.cured.1 = now();
        }
    }
}

pub fn look(site: &Site, host: &Host, nodes: &[SlurmNode], played: &[StepRecord]) -> Result<(), String> {
    let name = host.name();
    let node = nodes.iter().find(|node| node.name == name).ok_or(format!("{name} has no record"))?;
    let standing = played.iter().filter(|played| played.step.node == name && played.cured.0.is_infinite());
    let (theirs, ours): (Vec<_>, Vec<_>) =
        standing.partition(|played| played.step.kind == Kind::ScontrolDrain);
    let shows = |drain: &&StepRecord| node.is("DRAIN") && node.reason.contains(&drain.step.tag());
    // Whether another's drain may be missing is the checker's to say.
    let (phases, as_asked): (&[&str], _) = match (theirs.iter().any(shows), ours.is_empty()) {
        (true, _) => (&["Drained", "Down"], true),
        (_, false) => (&["Drained", "Down"], ours.iter().all(shows)),
        _ => (&["Ready"], !CLOSED.iter().any(|state| node.is(state))),
    };
    let member = site.member(name);
    let status = &member["status"];
    let holds = |kind| {
        let condition = condition(&member, kind);
        condition["status"] == "True" && condition["observedGeneration"] == member["metadata"]["generation"]
    };
    let reason = if phases == ["Ready"] { "" } else { &node.reason };
    let reported = phases.contains(&text(&status["phase"]).as_str())
        && ["Registered", "ConfigApplied"].into_iter().all(holds)
        && status["agent"]["work"]["pending"].is_null()
        && status["holds"].as_array().map_or(0, Vec::len) == ours.len()
        && status["slurm"]["record"] == "Found"
        && status["slurm"]["reason"] == reason;
    if as_asked && reported { Ok(()) } else { Err(format!("{name} has not converged: {node:?}\n{member}")) }
}
