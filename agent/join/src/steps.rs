//! The steps of a join, which a first join, a repeated one and an unattended one share.

use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use sna_api::conditions::is_known;
use sna_api::names::NodeName;
use sna_host::control::{ControlClient, StatusReport};
use sna_host::machine;
use sna_host::paths::{AGENT_UNIT, SLURMD_UNIT};
use sna_host::pool_config::PoolConfig;
use sna_host::settings::Settings;
use sna_host::state::{HostState, StateFile, StateStore};
use sna_host::systemd::Systemd;
use sna_plan::ConditionType::Healthy;
use sna_plan::Phase;

use crate::back_out::{Interruptions, PartialJoin};
use crate::enrol::{self, JoinCredential};
use crate::install;
use crate::options::{JoinOptions, ShowProgress};
use crate::preflight::Preflight;

pub fn node_name(
    options: &JoinOptions,
    settings: &Settings,
    credential: &JoinCredential,
) -> anyhow::Result<NodeName> {
    match (options.name.clone().or(settings.node.name.clone()), credential.kubernetes_node()) {
        (Some(name), _) => Ok(name),
        (None, Some(node)) => machine::node_name(node.split('.').next().unwrap_or_default()),
        (None, None) => machine::node_name(&machine::short_hostname()?),
    }
}

/// Only the waits can be interrupted; the steps between them are short, and end in a known state.
pub async fn attempt(
    prepared: &Preflight,
    options: &JoinOptions,
    begun: &mut Option<PartialJoin>,
    systemd: &Systemd,
    show: ShowProgress<'_>,
) -> anyhow::Result<StatusReport> {
    let mut interruptions = Interruptions::catch()?;
    if let Some(old) = &prepared.old_slurmd {
        interruptions.allow_in(old.drain_and_wait(show)).await?;
    }
    let state = take_identity(prepared, options, begun, show).await?;
    carry_out_preparations(&state, systemd, show).await?;
    begun.iter_mut().for_each(|begun| begun.daemon_started = true);
    interruptions.allow_in(follow(options.timeout, systemd, show)).await
}

/// Enrols and writes the state directory. `begun` is set as soon as there is something to undo.
pub async fn take_identity(
    prepared: &Preflight,
    options: &JoinOptions,
    begun: &mut Option<PartialJoin>,
    show: ShowProgress<'_>,
) -> anyhow::Result<StateFile> {
    let (credentials, answer) = prepared.join_client.enrol(&prepared.node, options.migrate).await?;
    let client = credentials.connect().await?;
    let mut host = HostState {
        mode: prepared.settings.mode(),
        accept_translated_address: options.accept_translated_address,
        names: Some(prepared.names.clone()),
        record_existed: answer.record_existed,
        settings: prepared.settings.clone(),
        ..HostState::default()
    };
    host.changes.unit_was_enabled = prepared.unit.is_some_and(|unit| unit.enabled);
    host.changes.user = prepared.user_change;
    host.changes.migrated_from = prepared.old_slurmd.as_ref().map(|old| old.node.clone());
    host.changes.slurmd_was_running = prepared.old_slurmd.as_ref().is_some_and(|old| old.running);
    let state = StateFile::new(prepared.node.clone(), prepared.join_client.pool.clone(), host);
    let PartialJoin { state, client, .. } =
        begun.insert(PartialJoin { state, client, daemon_started: false });
    let (member, secrets) = enrol::first_reads(client, &state.node, &state.pool).await?;
    show(&format!("Got this host's own Kubernetes identity, as {}", state.node));

    let history = enrol::read_history(client, &state.node).await?;
    state.inherit(member, history, &answer)?;
    prepared.own_files.iter().for_each(|path| state.host.changes.claim(Path::new(path), true));
    let pool_config = PoolConfig { bundle: prepared.bundle.clone(), secrets };
    StateStore::system().save_all(&credentials, &pool_config, state)?;
    Ok(state.clone())
}

/// The changes that `join` makes itself. Safe to repeat, since it may have been killed in them.
pub async fn carry_out_preparations(
    state: &StateFile,
    systemd: &Systemd,
    show: ShowProgress<'_>,
) -> anyhow::Result<()> {
    let changes = &state.host.changes;
    if changes.slurmd_was_running && !Path::new(sna_host::paths::GATE).exists() {
        systemd.stop(SLURMD_UNIT).await?;
        show("Stopped the earlier slurmd");
    }
    if let Some(change) = changes.user {
        change.apply().await?;
        show(&format!("Gave the user slurm uid {}", change.to));
    }
    install::write(changes, systemd).await.map(drop)
}

/// Starts the daemon and shows its progress until Slurm has confirmed the node.
pub async fn follow(
    timeout: Duration,
    systemd: &Systemd,
    show: ShowProgress<'_>,
) -> anyhow::Result<StatusReport> {
    systemd.enable(AGENT_UNIT).await?;
    systemd.start(AGENT_UNIT).await?;
    let (mut session, mut report) = ControlClient::attach().await?;
    show("Enabled and started the agent");
    let deadline = tokio::time::Instant::now() + timeout;
    let mut shown = String::new();
    loop {
        // The agent opens a drained node a moment after it has seen it so.
        let passing = report.condition(Healthy).is_none_or(|healthy| !is_known(healthy))
            || matches!(report.phase, Phase::Joining | Phase::Unknown) && report.holds.is_empty();
        if report.joined && !passing {
            return Ok(report);
        }
        if let Some(blocker) = &report.blocker {
            bail!("{blocker}");
        }
        ensure!(report.phase != Phase::Leaving, "the host is leaving");
        if !report.conditions.is_empty() && report.summary() != shown {
            shown = report.summary().to_owned();
            show(shown.trim_end_matches('.'));
        }
        let next = tokio::time::timeout_at(deadline, session.next()).await;
        report = next.map_err(|_| {
            let silent = report.slurm.state.iter().any(|flag| flag == "NOT_RESPONDING");
            let hint = if silent { ". Open slurmd's port, 6818 by default, to slurmctld" } else { "" };
            let summary = report.summary().trim_end_matches('.');
            anyhow!("the node is not ready after {} s: {summary}{hint}", timeout.as_secs())
        })??;
    }
}
