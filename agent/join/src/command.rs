//! `join`: check, then change, then follow the daemon; back out if it fails.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_api::member::Mode;
use sna_host::paths::AGENT_UNIT;
use sna_host::settings::Settings;
use sna_host::state::StateStore;
use sna_host::systemd::{Activity, Systemd};
use sna_host::{control, files};

use crate::enrol::{JoinClient, JoinCredential, LeaseNotExpired};
use crate::login::LoginPreflight;
use crate::options::{JoinOptions, JoinOutcome, ShowProgress};
use crate::preflight::Preflight;
use crate::steps::{attempt, node_name};
use crate::{back_out, enrol, rejoin};

/// Three of the slowest heartbeats.
const MAX_LEASE_SECONDS: u32 = 1801;
const LAST_OF_A_LEAVE: Duration = Duration::from_secs(10);

pub async fn join(
    credential: JoinCredential,
    options: &JoinOptions,
    show: ShowProgress<'_>,
) -> anyhow::Result<JoinOutcome> {
    let outcome = try_to_join(credential.clone(), options, show).await;
    let Some(lease) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<LeaseNotExpired>()) else {
        return outcome;
    };
    let seconds = lease.seconds.min(MAX_LEASE_SECONDS);
    show(&format!("Waiting {seconds} s for the Lease of the last agent under this name to expire"));
    tokio::time::sleep(Duration::from_secs(seconds.into())).await;
    try_to_join(credential, options, show).await
}

async fn try_to_join(
    credential: JoinCredential,
    options: &JoinOptions,
    show: ShowProgress<'_>,
) -> anyhow::Result<JoinOutcome> {
    control::require_root()?;
    let settings = Settings::system().context("the host's settings are not valid")?;
    ensure!(
        settings.mode() == Mode::Systemd,
        "`join` needs systemd: without it, make `slurm-node-agent run --token-file FILE` the container's command"
    );
    let (store, systemd, options) =
        (StateStore::system(), Systemd::default(), &options.clone().with(&settings));
    // `remove` returns a moment before the agent has erased its state.
    let has_left = async || Ok(store.state()?.is_none_or(|state| !state.plan.out_of_slurm).then_some(()));
    enrol::poll(LAST_OF_A_LEAVE, has_left).await?;
    if let Some(state) = store.state()? {
        return rejoin::rejoin(state, credential, options, show).await;
    }
    let node = node_name(options, &settings, &credential)?;
    let warn = |client: &JoinClient| {
        client.path_warnings().iter().for_each(|text| show(&format!("warning: {text}")))
    };
    let mut begun = None;
    if options.login {
        let prepared = LoginPreflight::check(node, credential, settings, options, &systemd, show).await?;
        warn(&prepared.join_client);
        if options.dry_run {
            return Ok(JoinOutcome::Planned(prepared.changes()?));
        }
        let _lock = take_over(&store, &systemd).await?;
        return match prepared.attempt(options, &mut begun, &systemd, show).await {
            Ok(report) => Ok(JoinOutcome::Joined(Box::new(report))),
            Err(error) => Err(back_out::after(error, begun, None, show).await),
        };
    }
    let prepared = Preflight::check(node, credential, settings, options, &systemd, show).await?;
    warn(&prepared.join_client);
    if options.dry_run {
        return Ok(JoinOutcome::Planned(prepared.changes()?));
    }
    let _lock = take_over(&store, &systemd).await?;
    match attempt(&prepared, options, &mut begun, &systemd, show).await {
        Ok(report) => Ok(JoinOutcome::Joined(Box::new(report))),
        Err(error) => Err(back_out::after(error, begun, prepared.old_slurmd.as_ref(), show).await),
    }
}

/// Makes this the only join on the host, for as long as the lock is held.
async fn take_over(store: &StateStore, systemd: &Systemd) -> anyhow::Result<File> {
    // The agent may be trying in vain to join by itself.
    let agent = systemd.unit(AGENT_UNIT).await?;
    if agent.installed && agent.activity != Activity::Inactive && store.state()?.is_none() {
        systemd.stop(AGENT_UNIT).await?;
    }
    let lock = files::lock("join.lock")?.context("another join is running on this host")?;
    ensure!(store.state()?.is_none(), "another join has just run on this host: run this one again");
    Ok(lock)
}
