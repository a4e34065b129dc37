//! The commands that keep running.

use std::process::ExitCode;

use sna_daemon::pod::daemon_set;
use sna_daemon::run::{self, Role};
use sna_metrics::Listen;

use crate::args::{self, ConsentArgs, KubeArgs};
use crate::{cluster, logging, output};

pub async fn controller(kube: &KubeArgs, listen: Listen) -> anyhow::Result<()> {
    logging::start();
    let (stop, client) = (sna_daemon::stop_signal()?, cluster::connect(kube).await?);
    let stop = async {
        stop.await;
        // An uninstall has taken its rights by now, and does this itself.
        if let Err(error) = sna_controller::release_if_terminating(&client).await {
            tracing::debug!(%error, "the namespace was not looked at");
        }
    };
    sna_controller::run(client.clone(), listen, stop).await
}

pub async fn agent(args: args::RunArgs) -> anyhow::Result<ExitCode> {
    if args.wanted {
        if run::is_wanted() {
            return Ok(ExitCode::SUCCESS);
        }
        output::line("Nothing to do: the host has not joined, and join.token_file is not set.");
        return Ok(ExitCode::FAILURE);
    }
    logging::start();
    let role = Role::Host { token_file: args.token_file, supervised: args.supervised };
    run::run(role, args.serve.listen).await.map(ExitCode::from)
}

pub async fn sidecar(args: args::SidecarArgs) -> anyhow::Result<ExitCode> {
    logging::start();
    let role = Role::Sidecar { pool: args.nodeset, name: args.name };
    run::run(role, args.serve.listen).await.map(ExitCode::from)
}

pub async fn daemon_set(args: args::DaemonSetArgs) -> anyhow::Result<()> {
    logging::start();
    let ConsentArgs { fix, migrate, accept_translated_address } = args.consent;
    let flags =
        [(fix, "--fix"), (migrate, "--migrate"), (accept_translated_address, "--accept-translated-address")];
    let join_flags = flags.into_iter().filter_map(|(given, flag)| given.then_some(flag)).collect();
    let args::DaemonSetArgs { nodeset: pool, server, listen, .. } = args;
    daemon_set::run(&daemon_set::DaemonSetOptions { pool, server, join_flags, listen }).await
}
