//! Commands that run on a host, as root.

use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::{Context, ensure};
use serde::Serialize;
use sna_api::conditions::{is_false, is_true};
use sna_host::control::ControlRequest::Command;
use sna_host::control::{ControlClient, ControlRequest, SlurmRoute, StatusReport};
use sna_host::state::StateStore;
use sna_join::{JoinCredential, JoinOutcome};
use sna_plan::ConditionType::{ConfigApplied, Drained, Registered};
use sna_plan::node::HostCommand;
use sna_plan::{Hold, HoldSource, Leave, Phase};

use crate::args::{self, HostRole, KubeArgs, OutputFormat, WaitArgs};
use crate::output::{self, Mark, StatusLines};
use crate::{cluster, outcome};

pub async fn join(kube: &KubeArgs, args: args::JoinArgs) -> anyhow::Result<ExitCode> {
    sna_host::control::require_root()?;
    let options = sna_join::JoinOptions {
        name: args.name.clone(),
        login: args.role == HostRole::Login,
        dry_run: args.dry_run,
        fix: args.consent.fix,
        migrate: args.consent.migrate,
        accept_translated_address: args.consent.accept_translated_address,
        install: args.install,
        timeout: args.timeout,
    };
    let joined = sna_join::join(credential(kube, &args).await?, &options, &output::progress).await?;
    match &joined {
        JoinOutcome::Joined(report) => outcome::host_changed(&report.node, true),
        JoinOutcome::WasJoined { report, changed } => outcome::host_changed(&report.node, *changed),
        JoinOutcome::Planned(changes) => _ = outcome::detail("planned", changes),
    }
    let report = match joined {
        // The join stands from here on, so that an interruption only ends the watching.
        JoinOutcome::Joined(report) if !args.install && report.holds.iter().any(Hold::is_for_tests) => {
            let (mut session, latest) = ControlClient::attach().await?;
            Box::new(follow(&mut session, latest, has_passed_or_failed).await?)
        }
        JoinOutcome::Joined(report) | JoinOutcome::WasJoined { report, .. } => report,
        JoinOutcome::Planned(changes) => {
            output::line(if changes.is_empty() { "Joining would change nothing." } else { "Joining would:" });
            changes.iter().for_each(|change| output::line(&format!("- {change}")));
            return Ok(ExitCode::SUCCESS);
        }
    };
    let StatusReport { node, node_set, slurm, .. } = &*report;
    let outcome = match (report.phase, &slurm.partitions[..]) {
        _ if options.login => format!("{node} has joined as a login host. {}", report.summary()),
        (Phase::Ready, []) => format!(
            "{node} has joined {node_set}, but no partition includes it. Set partition.enabled for that NodeSet in Slinky's values."
        ),
        (Phase::Ready, partitions) => {
            format!("{node} has joined {node_set} and takes jobs in partition {}.", partitions.join(", "))
        }
        _ => format!("{node} has joined {node_set}, and takes no job yet. {}", report.summary()),
    };
    output::line(&outcome);
    let sick = report.holds.iter().any(|hold| hold.source == HoldSource::Health);
    Ok(output::exit_code(sick))
}

async fn credential(kube: &KubeArgs, args: &args::JoinArgs) -> anyhow::Result<JoinCredential> {
    let Some(path) = &args.token_file else {
        let config = cluster::config(kube).await?;
        let client = sna_api::client::connect(config.clone())?;
        let wanted = args.nodeset.as_deref().unwrap_or_default();
        let pool = sna_controller::tokens::find_node_set(&client, wanted).await?;
        if !args.dry_run {
            sna_controller::tokens::open_pool(&client, &pool).await?;
        }
        return Ok(JoinCredential::Kubeconfig { config: Box::new(config), pool });
    };
    let token = sna_join::read_token(path)?;
    if let Some(wanted) = &args.nodeset {
        let pool = &token.pool;
        ensure!(
            [pool, &token.slurm_name].contains(&wanted),
            "the token is for the NodeSet {pool}, not {wanted}: make one with `slurm-node-agent token create --nodeset {wanted}`"
        );
    }
    Ok(JoinCredential::Token(token))
}

/// With Kubernetes flags and no name, the person surely did not mean the machine that they sit at.
pub async fn ask_about_this_host(kube: &KubeArgs) -> anyhow::Result<StatusReport> {
    const HINT: &str = "name the members, or choose them with -l or --all";
    ensure!(!kube.is_given(), HINT);
    ControlClient::open(&ControlRequest::Status)
        .await
        .map(|(_, report)| report)
        .with_context(|| format!("with no name this acts on the host that it runs on (otherwise {HINT})"))
}

/// Also returns whether the command has changed anything.
pub async fn send(
    command: HostCommand,
    before: &StatusReport,
) -> anyhow::Result<(ControlClient, StatusReport, bool)> {
    let (session, report) = ControlClient::open(&Command(command.clone())).await?;
    let own = |report: &StatusReport| {
        report.holds.iter().filter(|hold| hold.source == HoldSource::Host).cloned().collect::<Vec<_>>()
    };
    let has_fault = before.holds.iter().any(|hold| hold.source == HoldSource::Health);
    let changed = match command {
        HostCommand::Drain { .. } => own(before) != own(&report),
        HostCommand::Resume { .. } => {
            own(before) != own(&report)
                || has_fault
                || before.work.failure.is_some()
                || before.phase == Phase::Down
        }
        HostCommand::AcceptHardware => {
            !before.findings.is_empty() || before.phase != Phase::Ready || before.work.pending
        }
        HostCommand::Leave(how) => before.phase != Phase::Leaving || how == Leave::Force,
        HostCommand::CancelLeave => before.phase == Phase::Leaving,
        HostCommand::Test { .. } | HostCommand::Repaired => true,
        HostCommand::Check => false,
    };
    outcome::host_changed(&report.node, changed);
    Ok((session, report, changed))
}

async fn command_this_host(
    kube: &KubeArgs,
    command: HostCommand,
) -> anyhow::Result<(ControlClient, StatusReport)> {
    let before = ask_about_this_host(kube).await?;
    send(command, &before).await.map(|(session, report, _)| (session, report))
}

/// Shows progress until `done`, and returns the report that satisfied it.
pub async fn follow(
    session: &mut ControlClient,
    mut report: StatusReport,
    done: impl Fn(&StatusReport) -> bool,
) -> anyhow::Result<StatusReport> {
    let mut changes = StatusLines::default();
    while !done(&report) {
        ensure!(report.left.is_none(), "the host has left");
        let jobs = report.slurm.describe_jobs().map(|jobs| format!("waiting for {jobs}"));
        changes.show(&report.node, jobs.as_deref().unwrap_or(report.summary()));
        report = session.next().await?;
    }
    Ok(report)
}

async fn conclude(
    (mut session, mut report): (ControlClient, StatusReport),
    wait: &WaitArgs,
    done: impl Fn(&StatusReport) -> bool,
) -> anyhow::Result<Phase> {
    if wait.wait {
        report = outcome::within(wait.timeout, Some(report.node.clone()), follow(&mut session, report, done))
            .await?;
    }
    output::line(&report.headline());
    Ok(report.phase)
}

pub async fn drain(kube: &KubeArgs, args: args::DrainArgs) -> anyhow::Result<()> {
    let command = HostCommand::Drain { requester: args.requester, reason: args.reason };
    let is_drained = |report: &StatusReport| report.condition(Drained).is_some_and(is_true);
    conclude(command_this_host(kube, command).await?, &args.wait, is_drained).await.map(drop)
}

fn has_settled(report: &StatusReport) -> bool {
    !matches!(report.phase, Phase::Joining | Phase::Unknown)
        && report.holds.iter().all(|hold| hold.source != HoldSource::Agent)
}

fn has_passed_or_failed(report: &StatusReport) -> bool {
    !matches!(report.phase, Phase::Joining | Phase::Unknown)
        && !report.holds.iter().any(|hold| hold.is_for_tests() || hold.is_for_checks())
        && (report.phase == Phase::Ready || !report.tests.join_due || !report.holds.is_empty())
}

/// For a command that may open the node.
pub async fn reopen(kube: &KubeArgs, command: HostCommand, wait: &WaitArgs) -> anyhow::Result<ExitCode> {
    let phase = conclude(command_this_host(kube, command).await?, wait, has_settled).await?;
    Ok(output::exit_code(wait.wait && phase != Phase::Ready))
}

pub async fn resume(kube: &KubeArgs, args: args::ResumeArgs) -> anyhow::Result<ExitCode> {
    reopen(kube, HostCommand::Resume { requester: args.requester }, &args.wait).await
}

pub async fn accept_hardware(kube: &KubeArgs, wait: &WaitArgs) -> anyhow::Result<()> {
    let is_done =
        |report: &StatusReport| has_settled(report) && report.condition(Registered).is_some_and(is_true);
    conclude(command_this_host(kube, HostCommand::AcceptHardware).await?, wait, is_done).await.map(drop)
}

pub async fn leave(args: &args::LeaveArgs) -> anyhow::Result<()> {
    if let Some(advice) = sna_join::leave::leave_without_daemon().await? {
        outcome::changed(true);
        output::line("The host has left, and its files are as they were.");
        advice.iter().for_each(|line| output::line(line));
        return Ok(());
    }
    let how = if args.how.force { Leave::Force } else { Leave::Graceful };
    let command = if args.cancel { HostCommand::CancelLeave } else { HostCommand::Leave(how) };
    let (_, before) = match ControlClient::open(&ControlRequest::Status).await {
        Err(error) if error.is::<sna_host::state::NotJoined>() && !args.cancel => {
            output::line("This host has not joined a cluster, so there is nothing to undo.");
            return Ok(());
        }
        opened => opened?,
    };
    let (mut session, report, _) = send(command, &before).await?;
    if (args.cancel || args.how.no_wait) && report.left.is_none() {
        output::line(&report.headline());
        return Ok(());
    }
    let ended = |report: &StatusReport| {
        report.left.is_some()
            || report.blocker.is_some()
            || report.phase != Phase::Leaving && !report.conditions.is_empty()
    };
    let report =
        outcome::within(args.how.timeout, Some(report.node.clone()), follow(&mut session, report, ended))
            .await?;
    let advice =
        report.left.context(report.blocker.unwrap_or_else(|| "the leave was cancelled".to_owned()))?;
    output::line(&format!("{} has left, and the host's files are as they were.", report.node));
    advice.iter().for_each(|line| output::line(line));
    Ok(())
}

/// The output of `status -o json`.
#[derive(Serialize)]
struct StatusWithRole {
    #[serde(flatten)]
    report: StatusReport,
    role: &'static str,
}

pub async fn status(format: OutputFormat) -> anyhow::Result<()> {
    let (mut session, mut report) = ControlClient::open(&ControlRequest::Status).await?;
    if report.conditions.is_empty() {
        report = tokio::time::timeout(std::time::Duration::from_secs(5), session.next())
            .await
            .unwrap_or(Ok(report))?;
    }
    let is_login =
        StateStore::system().state().ok().flatten().is_some_and(|state| state.host.login.is_some());
    if format == OutputFormat::Json {
        return output::json(&StatusWithRole { role: if is_login { "login" } else { "compute" }, report });
    }
    let slurm = &report.slurm;
    let route = match report.route {
        SlurmRoute::Unreachable => "Slurm cannot be reached".to_owned(),
        route => format!("read {route}"),
    };
    let mut rows = vec![
        ("Node", format!("{} in the NodeSet {}", report.node, report.node_set)),
        ("Phase", format!("{}. {}", report.phase, report.summary())),
        ("Slurm", format!("{} ({route})", slurm.describe_state())),
        ("Reason", slurm.reason.clone()),
        ("Jobs", slurm.describe_jobs().unwrap_or_default()),
        ("Work", report.work.message.clone()),
        ("Failure", report.work.failure.clone().unwrap_or_default()),
        ("Partitions", slurm.partitions.join(", ")),
        ("Features", slurm.features.join(", ")),
        ("Hardware", report.hardware.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("Kubernetes", report.kubernetes.clone()),
    ];
    if is_login {
        rows.retain(|(name, _)| !matches!(*name, "Node" | "Slurm"));
        let host = format!("{}, with the key of the NodeSet {}", report.node, report.node_set);
        rows.insert(0, ("Login host", host));
    }
    let unapplied = report.condition(ConfigApplied).filter(|config| is_false(config));
    rows.extend(unapplied.map(|config| ("Settings", config.message.clone())));
    for finding in &report.findings {
        let name = if finding.drains { "Fault" } else { "Warning" };
        rows.extend([(name, finding.describe()), ("Evidence", crate::check::details(finding))]);
    }
    rows.extend(
        report.tests.results.iter().map(|result| ("Test", format!("{} {}", result.name, result.describe()))),
    );
    let mark = |name| match name {
        "Phase" => Some(Mark { column: 1, colour: output::phase_colour(report.phase) }),
        "Fault" | "Failure" => Some(Mark { column: 0, colour: AnsiColor::Red }),
        "Warning" | "Settings" => Some(Mark { column: 0, colour: AnsiColor::Yellow }),
        _ => None,
    };
    rows.retain(|(_, text)| !text.is_empty());
    output::marked_table(rows.into_iter().map(|(name, text)| ([format!("{name}:"), text], mark(name))));
    Ok(())
}
