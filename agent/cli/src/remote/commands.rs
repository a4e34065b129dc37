//! `resume --on-host`, `accept-hardware NAME`, `check NAME`, `logs` and `settings`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::{Client, ResourceExt};
use serde::de::DeserializeOwned;
use sna_api::NodeSetMember;
use sna_api::client::TryAgain;
use sna_api::names::NodeName;
use sna_host::effective::{self, EffectiveSetting};
use sna_host::logs::{self, LogSource};
use sna_host::mailbox::{self, HostRequest};
use sna_plan::HoldSource;

use super::answers::HostChange;
use crate::args::{
    CheckArgs, KubeArgs, LogsArgs, OutputFormat, ReopenArgs, ResumeArgs, SettingsArgs, Targets, WaitArgs,
};
use crate::check::{self, CheckReport};
use crate::cluster::{self, drain, members};
use crate::{outcome, output};

const PARALLEL_REQUESTS: usize = 16;
/// For a member to show what its host has done. A hold that is still there by then has come back.
const STATUS_LAG: Duration = Duration::from_secs(10);

async fn ask<T: DeserializeOwned>(
    client: &Client,
    member: &NodeSetMember,
    request: HostRequest,
) -> anyhow::Result<T> {
    let name = member.name_any();
    ensure!(member.agent().is_some(), "no host has joined as {name}");
    if member.is_silent() {
        bail!(TryAgain(format!(
            "{name} cannot be asked, because its agent is silent: check that the host is up"
        )));
    }
    let answer = mailbox::ask(client, member, request).await?;
    serde_json::from_slice(&answer)
        .with_context(|| format!("{name} runs another version, whose answer cannot be read"))
}

/// Returns the answers, and the first failure. A failure stops none of the others.
async fn ask_each<T: DeserializeOwned>(
    client: &Client,
    members: &[NodeSetMember],
    request: &HostRequest,
) -> (BTreeMap<String, T>, anyhow::Result<()>) {
    let asked =
        members.iter().map(async |member| (member.name_any(), ask(client, member, request.clone()).await));
    let (mut asked, mut answers) =
        (futures::stream::iter(asked).buffered(PARALLEL_REQUESTS), BTreeMap::new());
    let mut failure = members::require_some(client, members).err();
    while let Some((name, answer)) = asked.next().await {
        match answer {
            Ok(answer) => drop(answers.insert(name, answer)),
            Err(error) if failure.is_some() => output::progress(&format!("error: {error:#}")),
            Err(error) => failure = Some(error),
        }
    }
    (answers, failure.map_or(Ok(()), Err))
}

/// For a request that may open the nodes. `done` follows each host's name.
async fn reopen(
    client: &Client,
    members: &[NodeSetMember],
    request: HostRequest,
    wait: &WaitArgs,
    done: &str,
) -> anyhow::Result<ExitCode> {
    let (answers, asked) = ask_each::<HostChange>(client, members, &request).await;
    for (name, answer) in &answers {
        outcome::host_changed(name, answer.changed);
        let held: Vec<_> = answer
            .holds
            .iter()
            .filter(|hold| hold.source == HoldSource::Host)
            .map(|hold| hold.with_remedy(name))
            .collect();
        let but = if held.is_empty() {
            String::new()
        } else {
            format!(", and is still held by {}", held.join("; "))
        };
        output::line(&format!("{name} {done}{but}."));
    }
    asked?;
    if !wait.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let answered = Instant::now();
    let has_acted = |member: &NodeSetMember| {
        let mut holds = member.status.iter().flat_map(|status| &status.holds);
        let is_changed = answers.get(&member.name_any()).is_some_and(|answer| answer.changed);
        !is_changed || answered.elapsed() > STATUS_LAG || holds.all(|hold| hold.source == HoldSource::Spec)
    };
    // They were read before the hosts acted.
    let mut outdated = members.to_vec();
    outdated.iter_mut().for_each(|member| member.metadata.resource_version = None);
    drain::wait_until_open(client, &outdated, wait.timeout, has_acted).await
}

pub async fn resume(kube: &KubeArgs, args: &ResumeArgs) -> anyhow::Result<ExitCode> {
    let client = cluster::connect(kube).await?;
    let members = drain::set_request(&client, &args.targets, &args.requester, None).await?;
    let request = HostRequest::Resume { requester: args.requester.clone() };
    reopen(&client, &members, request, &args.wait, "is set to resume").await
}

pub async fn accept_hardware(kube: &KubeArgs, args: &ReopenArgs) -> anyhow::Result<ExitCode> {
    let client = cluster::connect(kube).await?;
    let members = members::choose_nodes(&client, &args.targets).await?;
    reopen(
        &client,
        &members,
        HostRequest::AcceptHardware,
        &args.wait,
        "takes its present hardware as intended",
    )
    .await
}

pub async fn check(kube: &KubeArgs, args: &CheckArgs) -> anyhow::Result<ExitCode> {
    let client = cluster::connect(kube).await?;
    let members = members::choose_nodes(&client, &args.targets).await?;
    let (reports, asked) = ask_each::<CheckReport>(&client, &members, &HostRequest::Check).await;
    let is_json = args.machine.format.output == OutputFormat::Json;
    for (name, report) in reports.iter().filter(|_| !is_json) {
        output::line(&format!("{name}:"));
        check::print(report, members.len() == 1);
    }
    asked?;
    if is_json {
        output::json(&reports)?;
    }
    Ok(if reports.values().any(CheckReport::has_fault) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// `None` if the command is for this host.
async fn ask_named<T: DeserializeOwned>(
    kube: &KubeArgs,
    name: Option<&NodeName>,
    request: HostRequest,
) -> anyhow::Result<Option<T>> {
    let Some(name) = name else {
        ensure!(!kube.is_given(), "name the member");
        return sna_host::control::require_root().map(|()| None);
    };
    let client = cluster::connect(kube).await?;
    let mut found =
        members::choose_nodes(&client, &Targets { names: vec![name.to_string()], ..Targets::default() })
            .await?;
    ask(&client, &found.pop().context("there is no such member")?, request).await.map(Some)
}

pub async fn logs(kube: &KubeArgs, args: LogsArgs) -> anyhow::Result<()> {
    let named = args
        .hook
        .map(LogSource::Hook)
        .or(args.script.map(LogSource::Script))
        .or(args.test.map(LogSource::Test));
    let source = named.unwrap_or(if args.slurmd { LogSource::Slurmd } else { LogSource::Agent });
    let lines = args.lines as usize;
    let text = match ask_named(kube, args.name.as_ref(), HostRequest::Logs { source: source.clone(), lines })
        .await?
    {
        Some(text) => text,
        None => logs::read(&source, lines).await?,
    };
    text.lines().for_each(output::line);
    Ok(())
}

pub async fn settings(kube: &KubeArgs, args: &SettingsArgs) -> anyhow::Result<()> {
    let asked: Option<Vec<EffectiveSetting>> =
        ask_named(kube, args.name.as_ref(), HostRequest::Settings).await?;
    let all = asked.map_or_else(effective::settings, Ok)?;
    if args.format.output == OutputFormat::Json {
        return output::json(&all);
    }
    let rows = all.into_iter().map(|setting| [setting.name, setting.source, setting.value.to_string()]);
    output::table([["SETTING", "FROM", "VALUE"].map(String::from)].into_iter().chain(rows));
    Ok(())
}
