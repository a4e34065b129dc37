//! `status NAME`: why a host takes no jobs, from what Kubernetes knows.

use anstyle::AnsiColor;
use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::conditions::is_false;
use sna_plan::ConditionType::{ConfigApplied, Healthy, Ready};
use sna_plan::Phase;

use super::liveness::Liveness;
use super::{listing, members};
use crate::args::{KubeArgs, OutputFormat, StatusArgs, Targets};
use crate::output::{self, Mark};

pub async fn run(kube: &KubeArgs, args: &StatusArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let chosen =
        members::choose(&client, &Targets { names: args.names.clone(), ..Targets::default() }).await?;
    if args.format.output == OutputFormat::Json {
        return listing::json(chosen);
    }
    let mut liveness = Liveness::new(&client).await;
    for (index, member) in chosen.iter().enumerate() {
        // Without the right to read Leases, the controller's word has to do.
        let is_live = liveness.is_live(&member.name_any(), chosen.len()).await.unwrap_or(true);
        let mark = |name| match name {
            "Phase" => Some(Mark { column: 1, colour: output::phase_colour(member.phase()) }),
            "Failure" | "Agent" => Some(Mark { column: 0, colour: AnsiColor::Red }),
            "Warning" | "Settings" => Some(Mark { column: 0, colour: AnsiColor::Yellow }),
            _ => None,
        };
        let rows = rows(member, is_live).into_iter().filter(|(_, text)| !text.is_empty());
        output::print(if index > 0 { "\n" } else { "" });
        output::marked_table(rows.map(|(name, text)| ([format!("{name}:"), text], mark(name))));
    }
    Ok(())
}

fn rows(member: &NodeSetMember, is_live: bool) -> Vec<(&'static str, String)> {
    let (node, mirror, work) =
        (member.name_any(), member.mirror(), member.work().cloned().unwrap_or_default());
    let summary = member.condition(Ready).map_or("No host has joined under this name.", |it| &it.message);
    let since =
        listing::since(member).map(|at| format!("{} ({} ago)", sna_api::format_time(at), listing::age(at)));
    let mut rows = vec![
        ("Node", format!("{node} in the NodeSet {}", member.pool())),
        ("Phase", format!("{}. {summary}", member.phase())),
        ("Since", since.unwrap_or_default()),
    ];
    if !is_live && member.phase() != Phase::Unknown && !member.is_silent() {
        let text =
            "It has stopped sending heartbeats, so this is only its last word. Check that the host is up.";
        rows.push(("Agent", text.to_owned()));
    }
    rows.extend(work.failure.map(|failure| ("Failure", failure)));
    rows.extend(member.status.iter().flat_map(|it| &it.holds).map(|hold| ("Hold", hold.with_remedy(&node))));
    rows.push(("Work", listing::activity(member)));
    rows.extend(member.spec.maintenance().map(|order| ("Planned", order.to_string())));
    rows.extend(mirror.into_iter().flat_map(|slurm| {
        [
            ("Slurm", slurm.describe_state()),
            ("Reason", slurm.reason.clone()),
            ("Jobs", slurm.describe_jobs().unwrap_or_default()),
            ("Partitions", slurm.partitions.join(", ")),
        ]
    }));
    let has_warnings = member.agent().is_some_and(|agent| !agent.warnings.is_empty());
    rows.extend(member.condition(Healthy).filter(|_| has_warnings).map(|it| ("Warning", it.message.clone())));
    rows.extend(
        member.condition(ConfigApplied).filter(|it| is_false(it)).map(|it| ("Settings", it.message.clone())),
    );
    rows.extend(member.bmc().map(|bmc| ("BMC", bmc.message.clone())));
    let results = member.tests().into_iter().flat_map(|tests| &tests.results);
    rows.extend(results.map(|result| ("Test", format!("{} {}", result.name, result.describe()))));
    rows.extend(member.hardware().map(|hardware| ("Hardware", hardware.to_string())));
    rows
}
