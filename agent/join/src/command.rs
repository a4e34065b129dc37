//! `join`: check, then change, then follow the daemon; back out if it fails.

use anyhow::{Context, ensure};
use sna_api::member::Mode;
use sna_host::paths::AGENT_UNIT;
use sna_host::settings::Settings;
use sna_host::state::StateStore;
use sna_host::systemd::{Activity, Systemd};
use sna_host::{control, files};

use crate::enrol::JoinCredential;
use crate::options::{JoinOptions, JoinOutcome, ShowProgress};
use crate::preflight::Preflight;
use crate::steps::{attempt, node_name};
use crate::{back_out, rejoin};

pub async fn join(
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
    if let Some(state) = store.state()? {
        return rejoin::rejoin(state, credential, options, show).await;
    }
    let node = node_name(options, &settings, &credential)?;
    let prepared = Preflight::check(node, credential, settings, options, &systemd, show).await?;
    if options.dry_run {
        return Ok(JoinOutcome::Planned(prepared.changes()?));
    }

    // It may be trying in vain to join by itself.
    if prepared.unit.is_some_and(|unit| unit.activity != Activity::Inactive) && store.state()?.is_none() {
        systemd.stop(AGENT_UNIT).await?;
    }
    let _lock = files::lock("join.lock")?.context("another join is running on this host")?;
    ensure!(store.state()?.is_none(), "another join has just run on this host: run this one again");
    let mut begun = None;
    match attempt(&prepared, options, &mut begun, &systemd, show).await {
        Ok(report) => Ok(JoinOutcome::Joined(Box::new(report))),
        Err(error) => Err(back_out::after(error, begun, prepared.old_slurmd.as_ref(), show).await),
    }
}
