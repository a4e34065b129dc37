//! The commands that keep running, and their logs.

use std::process::ExitCode;

use sna_daemon::pod::daemon_set;
use sna_daemon::run::{self, Role};
use sna_metrics::Listen;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{self, ConsentArgs, KubeArgs};
use crate::{cluster, output};

pub async fn controller(kube: &KubeArgs, listen: Listen) -> anyhow::Result<()> {
    start_logs();
    let (stop, config) = (sna_daemon::stop_signal()?, cluster::config(kube).await?);
    let client = sna_api::client::connect(config.clone())?;
    let stop = async {
        stop.await;
        // An uninstall has taken its rights by now, and does this itself.
        if let Err(error) = sna_controller::release_if_terminating(&client).await {
            tracing::debug!(%error, "the namespace was not looked at");
        }
    };
    sna_controller::run(config, listen, stop).await
}

pub async fn agent(args: args::RunArgs) -> anyhow::Result<ExitCode> {
    if args.wanted {
        if run::is_wanted() {
            return Ok(ExitCode::SUCCESS);
        }
        output::line("Nothing to do: the host has not joined, and join.token_file is not set.");
        return Ok(ExitCode::FAILURE);
    }
    start_logs();
    let role = Role::Host { token_file: args.token_file, supervised: args.supervised };
    run::run(role, args.serve.listen).await.map(ExitCode::from)
}

pub async fn sidecar(args: args::SidecarArgs) -> anyhow::Result<ExitCode> {
    start_logs();
    let role = Role::Sidecar { pool: args.nodeset, name: args.name };
    run::run(role, args.serve.listen).await.map(ExitCode::from)
}

pub async fn daemon_set(args: args::DaemonSetArgs) -> anyhow::Result<()> {
    start_logs();
    let ConsentArgs { fix, migrate, accept_translated_address } = args.consent;
    let flags =
        [(fix, "--fix"), (migrate, "--migrate"), (accept_translated_address, "--accept-translated-address")];
    let join_flags = flags.into_iter().filter_map(|(given, flag)| given.then_some(flag)).collect();
    let args::DaemonSetArgs { nodeset: pool, server, listen, .. } = args;
    daemon_set::run(&daemon_set::DaemonSetOptions { pool, server, join_flags, listen }).await
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// A pod's last line has to be JSON too.
pub fn logs_json() -> bool {
    tracing::dispatcher::has_been_set() && is_set("KUBERNETES_SERVICE_HOST")
}

/// journald fields under systemd, JSON in a pod, text elsewhere.
fn start_logs() {
    let level = std::env::var("SNA_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Libraries stay silent: at their chattiest they log request headers, and so tokens.
    let ours = Targets::new().with_target("sna_", level).with_target("slurm_node_agent", level);
    let logs = tracing_subscriber::registry().with(ours);
    let plain = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    match is_set("JOURNAL_STREAM").then(tracing_journald::layer).and_then(Result::ok) {
        Some(journal) => logs.with(journal.with_field_prefix(Some("SNA".to_owned()))).init(),
        None if is_set("KUBERNETES_SERVICE_HOST") => logs.with(plain.json().flatten_event(true)).init(),
        None => logs.with(plain).init(),
    }
}
