//! Once the faults are over, every host comes to be what the standing drains make it.

use std::time::Duration;

use sna_tests::{Host, SlurmNode, poll};

use super::injector::{Played, attempt, now};
use super::recipes::lift_with_scontrol;
use super::schedule::Kind;
use super::stage::Stage;
use crate::support::{JOIN, Site, condition, text};

const PATIENCE: Duration = Duration::from_secs(150);

/// A deleted member's host leaves, as ordered. Its administrator then joins it again.
pub fn rejoin_removed(stage: &Stage, played: &[Played]) -> Result<(), String> {
    let removals = played.iter().filter(|played| played.step.kind == Kind::DeleteMember);
    for node in removals.map(|played| &played.step.node) {
        poll(PATIENCE, || {
            stage.cancel_dead_jobs();
            let member = stage.site.member(node);
            let gone = member["metadata"]["deletionTimestamp"].is_null();
            if gone { Ok(()) } else { Err(format!("{node} never left: {member}")) }
        })?;
        let host = stage.workers.iter().find(|host| host.name() == node).unwrap();
        // A new member reads this boot's kernel log afresh, and is held for an Xid in it.
        attempt(host, &format!("{JOIN} || (($? == 3)); slurm-node-agent resume"), PATIENCE)
            .map_err(|failure| format!("{node} could not join again: {failure}"))?;
    }
    Ok(())
}

pub fn converge(stage: &Stage, played: &mut [Played]) -> Result<(), String> {
    poll(PATIENCE, || {
        stage.cancel_dead_jobs();
        let nodes = stage.site.nodes();
        lift_again(stage, &nodes, played);
        stage.workers.iter().try_for_each(|host| look(&stage.site, host, &nodes, played))
    })
}

/// A drain that was lifted while its record was away has been put back, and needs a second resume.
fn lift_again(stage: &Stage, nodes: &[SlurmNode], played: &mut [Played]) {
    for drain in played.iter_mut().filter(|played| played.step.kind == Kind::ScontrolDrain) {
        let stands = nodes.iter().any(|node| node.is("DRAIN") && node.reason.starts_with(&drain.step.tag()));
        if stands && drain.cured.1.is_finite() {
            stage.site.ctl().try_sh(lift_with_scontrol(&drain.step));
            drain.cured.1 = now();
        }
    }
}

pub fn look(site: &Site, host: &Host, nodes: &[SlurmNode], played: &[Played]) -> Result<(), String> {
    let name = host.name();
    let node = nodes.iter().find(|node| node.name == name).ok_or(format!("{name} has no record"))?;
    let standing = played.iter().filter(|played| played.step.node == name && played.cured.0.is_infinite());
    let (theirs, ours): (Vec<_>, Vec<_>) =
        standing.partition(|played| played.step.kind == Kind::ScontrolDrain);
    let shows = |drain: &&Played| node.is("DRAIN") && node.reason.contains(&drain.step.tag());
    // Whether another's drain may be missing is the checker's to say.
    let (phases, as_asked): (&[&str], _) = match (theirs.iter().any(shows), ours.is_empty()) {
        (true, _) => (&["Drained", "Down"], true),
        (_, false) => (&["Drained", "Down"], ours.iter().all(shows)),
        _ => (&["Ready"], !["DRAIN", "DOWN", "NOT_RESPONDING"].iter().any(|state| node.is(state))),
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
