//! The one binary: the agent, the controller and the commands.

mod args;
mod check;
mod cluster;
mod daemons;
mod doctor;
mod faults;
mod host;
mod local;
mod manual;
mod output;

use std::process::ExitCode;

use clap::Parser;
use sna_api::manifests;

use crate::args::{Cli, Command};
use crate::cluster::roll::RolloutKind;

/// sysexits.h's EX_CONFIG. The unit does not restart on it.
const NOT_JOINED: u8 = 78;

fn main() -> ExitCode {
    let cli = Cli::parse();
    #[allow(
        deprecated,
        reason = "kube already builds on ring, and a second crypto library would add megabytes"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    block_on(cli).unwrap_or_else(|error| {
        if daemons::logs_json() {
            tracing::error!("{error:#}")
        } else {
            output::progress(&format!("error: {error:#}"))
        }
        if error.is::<sna_host::state::NotJoined>() { ExitCode::from(NOT_JOINED) } else { ExitCode::FAILURE }
    })
}

fn block_on(cli: Cli) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(cli));
    // A lookup or a probe may hang in the kernel, and must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn run(Cli { kube, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Crds { apply: true } => {
            manifests::apply_crds(&cluster::connect(&kube).await?)
                .await
                .map_err(anyhow::Error::from_boxed)?;
            output::line("The CRDs are this version's.");
        }
        Command::Crds { apply: false } => {
            output::print(&manifests::render().map_err(anyhow::Error::from_boxed)?)
        }
        Command::Controller { listen } => daemons::controller(&kube, listen).await?,
        Command::Setup(args) => cluster::setup::run(&kube, &args).await?,
        Command::RotateKey(args) => cluster::rotate_key::run(&kube, &args).await?,
        Command::Token(command) => cluster::token::run(&kube, command).await?,
        Command::Members(args) => cluster::listing::list(&kube, &args).await?,
        Command::Topology(args) => cluster::topology::run(&kube, &args).await?,
        Command::Drain(args) if args.targets.is_empty() => host::drain(&kube, args).await?,
        Command::Drain(args) => cluster::drain::drain(&kube, &args).await?,
        Command::Resume(args) if args.targets.is_empty() => return host::resume(&kube, args).await,
        Command::Resume(args) => return cluster::drain::resume(&kube, &args).await,
        Command::Reboot(args) => cluster::roll::run(&kube, &args, RolloutKind::Reboot).await?,
        Command::Restart(args) => cluster::roll::run(&kube, &args, RolloutKind::Restart).await?,
        Command::Test(args) => return faults::test::run(&kube, &args).await,
        Command::Repaired(args) => return faults::repaired::run(&kube, &args).await,
        Command::History(args) => faults::history::run(&kube, &args).await?,
        Command::SupportBundle(args) => faults::support::run(&kube, &args).await?,
        Command::Readmit { name } => cluster::remove::readmit(&kube, &name).await?,
        Command::Remove(args) => cluster::remove::remove(&kube, &args).await?,
        Command::ReleaseMembers => cluster::remove::release_members(&kube).await?,
        Command::Join(args) => return host::join(&kube, args).await,
        Command::Run(args) => return daemons::agent(args).await,
        Command::Daemonset(args) => daemons::daemon_set(args).await?,
        Command::OnHost { command } => match sna_daemon::pod::host_namespaces::exec(&command)? {},
        Command::Sidecar(args) => return daemons::sidecar(args).await,
        Command::Pause => sna_daemon::stop_signal()?.await,
        Command::Status(args) if args.names.is_empty() => host::status(args.format.output).await?,
        Command::Status(args) => cluster::status::run(&kube, &args).await?,
        Command::Doctor(args) => return doctor::run(&kube, args).await,
        Command::AcceptHardware(wait) => host::accept_hardware(&wait).await?,
        Command::Leave(args) => host::leave(&args).await?,
        Command::Discover(args) => local::discover(&args)?,
        Command::Check(args) => return check::run(&args).await,
        Command::Config(args::ConfigCommand::Check { file }) => local::check_config(file.as_deref())?,
        Command::Config(args::ConfigCommand::Show { file }) => local::show_config(file.as_deref())?,
        Command::Manual(command) => manual::run(command)?,
        Command::SuperviseCheck => sna_health::supervise()?,
        Command::RunTest => sna_burn_in::run_ordered_test().await?,
        Command::FabricPeer(args) => faults::fabric::peer(&args).await?,
        Command::SendSupportBundle => sna_doctor::support::send().await?,
        Command::ReadNvml => output::print(&(serde_json::to_string(&sna_hardware::nvml::read())? + "\n")),
    }
    Ok(ExitCode::SUCCESS)
}
