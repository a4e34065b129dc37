//! `drain` and `resume` of named members.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use kube::{Client, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::conditions::is_true;
use sna_api::member::DrainRequest;
use sna_plan::ConditionType::{Drained, Ready};
use sna_plan::{CORDON, HoldSource, Phase, SlurmNode, is_own_reason};

use super::members::{self, slurm_shows};
use super::wait::{self, Gone, WaitState};
use crate::args::{DrainArgs, KubeArgs, ResumeArgs, Targets};
use crate::output;

/// Sets or removes one requester's key, and no other.
pub async fn set_request(
    client: &Client,
    targets: &Targets,
    requester: &str,
    request: Option<DrainRequest>,
) -> anyhow::Result<Vec<NodeSetMember>> {
    let chosen = members::choose_nodes(client, targets).await?;
    members::change_each(client, chosen, async |member| {
        if member.spec.drain.get(requester) == request.as_ref() {
            return Ok(member.clone());
        }
        members::patch_spec(client, member, json!({"drain": {requester: request}})).await
    })
    .await
}

pub async fn drain(kube: &KubeArgs, args: &DrainArgs) -> anyhow::Result<()> {
    ensure!(
        args.requester != CORDON,
        "the requester name {CORDON} is reserved for cordoned Kubernetes Nodes, and the controller would \
         lift this drain: choose another name"
    );
    let client = super::connect(kube).await?;
    let request = DrainRequest { reason: args.reason.clone() };
    let members = set_request(&client, &args.targets, &args.requester, Some(request)).await?;
    if !args.wait.wait {
        for member in &members {
            let but =
                if member.is_silent() { format!(", but {}", wait::silence(member)) } else { String::new() };
            output::line(&format!("{} is set to drain{but}.", member.name_any()));
        }
        return Ok(());
    }
    let progress = |member: &NodeSetMember| {
        let (name, is_asked) = (member.name_any(), member.spec.drain.contains_key(&args.requester));
        ensure!(is_asked, "someone else lifted the drain of {name} while this command was waiting");
        if slurm_shows(member, SlurmNode::drained) && member.current(Drained).is_some_and(is_true) {
            return Ok(WaitState::Done("is drained.".to_owned()));
        }
        Ok(wait::for_jobs(member).unwrap_or_else(|| match wait::explained(member) {
            // The agent only repeats the drain that was asked for.
            WaitState::Waiting(held) if matches!(member.phase(), Phase::Draining | Phase::Drained) => {
                WaitState::Passing(held)
            }
            other => other,
        }))
    };
    wait::follow(&client, &members, Gone::IsFailure, args.wait.timeout, progress).await
}

pub async fn resume(kube: &KubeArgs, args: &ResumeArgs) -> anyhow::Result<ExitCode> {
    let client = super::connect(kube).await?;
    let members = set_request(&client, &args.targets, &args.requester, None).await?;
    if !args.wait.wait {
        for member in &members {
            let outcome = still_held(member).unwrap_or_else(|| "is set to resume.".to_owned());
            output::line(&format!("{} {outcome}", member.name_any()));
        }
        return Ok(ExitCode::SUCCESS);
    }
    wait_until_open(&client, &members, args.wait.timeout, |_| true).await
}

/// Follows each member until it takes jobs, or until something is seen to hold it that waiting will not lift.
pub async fn wait_until_open(
    client: &Client,
    members: &[NodeSetMember],
    timeout: Option<Duration>,
    has_acted: impl Fn(&NodeSetMember) -> bool,
) -> anyhow::Result<ExitCode> {
    let some_held = Cell::new(false);
    let progress = |member: &NodeSetMember| {
        let open = slurm_shows(member, |record| !record.closed());
        let mut holds = member.status.iter().flat_map(|status| &status.holds);
        let is_passing =
            member.phase() == Phase::Joining || holds.any(|hold| hold.is_for_tests() || hold.is_for_checks());
        Ok(match (member.current(Ready).filter(|_| has_acted(member)), still_held(member)) {
            (Some(ready), _) if is_true(ready) && open => WaitState::Done("takes jobs.".to_owned()),
            (Some(_), Some(held)) if !is_passing => {
                some_held.set(true);
                WaitState::Done(held)
            }
            (Some(ready), _) if is_true(ready) => WaitState::unconfirmed(),
            // The jobs in the status are those that the drain waited for.
            _ => wait::explained(member),
        })
    };
    wait::follow(client, members, Gone::IsFailure, timeout, progress).await?;
    Ok(output::exit_code(some_held.get()))
}

/// The holds that remain, with how to lift each.
fn still_held(member: &NodeSetMember) -> Option<String> {
    let node = member.name_any();
    let reported =
        member.status.iter().flat_map(|status| &status.holds).filter(|hold| hold.source != HoldSource::Spec);
    let mut holds: Vec<String> =
        member.spec.holds().chain(reported.cloned()).map(|hold| hold.with_remedy(&node)).collect();
    let reason = member.mirror().filter(|_| slurm_shows(member, SlurmNode::closed)).map(|it| &it.reason);
    holds.extend(reason.filter(|reason| !is_own_reason(reason)).map(|reason| {
        format!(
            "a drain in Slurm with the reason {reason:?} (lift with `scontrol update nodename={node} \
             state=resume`)"
        )
    }));
    (!holds.is_empty()).then(|| format!("stays drained, held by {}.", holds.join("; ")))
}
