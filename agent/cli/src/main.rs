//! The one binary: the agent, the controller and the commands.

mod args;
mod check;
mod cluster;
mod daemons;
mod doctor;
mod faults;
mod host;
mod local;
mod maintenance;
mod manual;
mod outcome;
mod output;
mod remote;
mod report;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use sna_api::manifests;
use sna_host::logs::{self, LogSource};

use crate::args::{Cli, Command, RunArgs};
use crate::cluster::roll::RolloutKind;

fn main() -> ExitCode {
    sna_daemon::use_one_arena();
    #[allow(
        deprecated,
        reason = "kube already builds on ring, and a second crypto library would add megabytes"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // What the unit starts stays for months, and would keep the parser and every command's code in memory.
    let is_the_unit = std::env::args_os().skip(1).eq(["run"]);
    let ending = if is_the_unit { block_on(daemons::agent(RunArgs::default())) } else { parse_and_run() };
    ending.unwrap_or_else(|error| {
        if daemons::logs_json() {
            tracing::error!("{error:#}")
        } else {
            output::progress(&format!("error: {error:#}"))
        }
        outcome::exit_code(&error)
    })
}

#[inline(never)]
fn parse_and_run() -> anyhow::Result<ExitCode> {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => {
            if error.use_stderr() && args::mentions_json(std::env::args_os()) {
                let _ = output::json(&outcome::take(Some(&anyhow::anyhow!(error.to_string()))));
            }
            error.exit()
        }
    };
    let (wants_json, cli) = (args::wants_json(&matches), Cli::from_arg_matches(&matches));
    drop(matches);
    let cli = cli.unwrap_or_else(|error| error.exit());
    if wants_json && cli.command.is_changing() {
        outcome::collect();
    }
    let ending = block_on(run(cli));
    if let Some(outcome) = outcome::take(ending.as_ref().err()).filter(|_| wants_json) {
        let _ = output::json(&outcome);
    }
    ending
}

fn block_on(task: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(task);
    // A lookup or a probe may hang in the kernel, and must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn run(Cli { kube, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Crds { apply: true, .. } => {
            let applied = manifests::apply_crds(&cluster::connect(&kube).await?).await;
            outcome::changed(applied.map_err(anyhow::Error::from_boxed)?);
            output::line("The CRDs are this version's.");
        }
        Command::Crds { apply: false, .. } => {
            output::print(&manifests::render().map_err(anyhow::Error::from_boxed)?)
        }
        Command::Controller { listen } => daemons::controller(&kube, listen).await?,
        Command::Setup(args) => cluster::setup::run(&kube, &args).await?,
        Command::RotateKey(args) => cluster::rotate_key::run(&kube, &args).await?,
        Command::Token(command) => cluster::token::run(&kube, command).await?,
        Command::Members(args) => cluster::listing::list(&kube, &args).await?,
        Command::Report(args) => report::run(&kube, &args).await?,
        Command::Topology(args) => cluster::topology::run(&kube, &args).await?,
        Command::Drain(args) if args.targets.is_empty() => host::drain(&kube, args).await?,
        Command::Drain(args) => cluster::drain::drain(&kube, &args).await?,
        Command::Resume(args) if args.targets.is_empty() => return host::resume(&kube, args).await,
        Command::Resume(args) if args.on_host => return remote::commands::resume(&kube, &args).await,
        Command::Resume(args) => return cluster::drain::resume(&kube, &args).await,
        Command::Reboot(args) => {
            let kind = if args.urgent { RolloutKind::UrgentReboot } else { RolloutKind::Reboot };
            cluster::roll::run(&kube, &args.rollout, kind).await?
        }
        Command::Maintenance(command) => return maintenance::run(&kube, command).await,
        Command::Restart(args) => cluster::roll::run(&kube, &args, RolloutKind::Restart).await?,
        Command::Test(args) => return faults::test::run(&kube, &args).await,
        Command::Repaired(args) => return faults::repaired::run(&kube, &args).await,
        Command::History(args) => faults::history::run(&kube, &args).await?,
        Command::SupportBundle(args) => faults::support::run(&kube, &args).await?,
        Command::Readmit { name, .. } => cluster::remove::readmit(&kube, &name).await?,
        Command::Remove(args) => cluster::remove::remove(&kube, &args).await?,
        Command::ReleaseMembers(_) => cluster::remove::release_members(&kube).await?,
        Command::Join(args) => return host::join(&kube, args).await,
        Command::Run(args) => return daemons::agent(args).await,
        Command::Daemonset(args) => daemons::daemon_set(args).await?,
        Command::OnHost { command } => match sna_daemon::pod::host_namespaces::exec(&command)? {},
        Command::Sidecar(args) => return daemons::sidecar(args).await,
        Command::Pause => sna_daemon::stop_signal()?.await,
        Command::Status(args) if args.names.is_empty() => host::status(args.format.output).await?,
        Command::Status(args) => cluster::status::run(&kube, &args).await?,
        Command::Doctor(args) => return doctor::run(&kube, args).await,
        Command::AcceptHardware(args) if args.targets.is_empty() => {
            host::accept_hardware(&kube, &args.wait).await?
        }
        Command::AcceptHardware(args) => return remote::commands::accept_hardware(&kube, &args).await,
        Command::Logs(args) => remote::commands::logs(&kube, args).await?,
        Command::Settings(args) => remote::commands::settings(&kube, &args).await?,
        Command::Leave(args) => host::leave(&args).await?,
        Command::Discover(args) => local::discover(&args)?,
        Command::Check(args) if args.targets.is_empty() => return check::run(&args.machine).await,
        Command::Check(args) => return remote::commands::check(&kube, &args).await,
        Command::Config(args::ConfigCommand::Check { file }) => local::check_config(file.as_deref())?,
        Command::Config(args::ConfigCommand::Show { file }) => local::show_config(file.as_deref())?,
        Command::Manual(command) => manual::run(command)?,
        Command::SuperviseCheck => {
            sna_health::supervise(|name, printed| logs::keep(&LogSource::Script(name.to_owned()), printed))?
        }
        Command::RunTest => sna_burn_in::run_ordered_test().await?,
        Command::FabricPeer(args) => faults::fabric::peer(&args).await?,
        Command::AnswerRequest => sna_host::mailbox::answer(remote::answers::answer).await?,
        Command::ReadNvml => output::print(&(serde_json::to_string(&sna_hardware::nvml::read())? + "\n")),
    }
    Ok(ExitCode::SUCCESS)
}
