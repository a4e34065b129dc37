//! The last step of leaving: undo the host's files and say goodbye. Safe to repeat.

use std::path::Path;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sna_api::client::call;
use sna_api::member::{Departure, Mode};
use sna_api::{Bundle, NodeSetMember};
use sna_host::files;
use sna_host::paths::{AGENT_UNIT, GATE, HOSTS, JOIN_PROBLEM, SLURMD_UNIT};
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::Systemd;
use sna_host::{etc_hosts, machine, runner, steps};
use sna_plan::{Leave, Phase};

use crate::login::sackd;

/// Returns what is left for a person to do.
pub async fn finish_leave(
    state: &StateFile,
    bundle: Option<&Bundle>,
    client: Option<&Client>,
    systemd: &Systemd,
    store: &StateStore,
) -> anyhow::Result<Vec<String>> {
    let changes = &state.host.changes;
    let mut advice = Vec::new();
    etc_hosts::set(Path::new(HOSTS), &etc_hosts::Entries::new())?;
    let under_systemd = state.host.mode == Mode::Systemd;
    let would_rejoin = state.host.settings.join.token_file.is_some() && state.departure() == Departure::Left;
    let disable = would_rejoin || !changes.unit_was_enabled;
    // Before the files, one of which may be the unit.
    if under_systemd && disable && systemd.unit(AGENT_UNIT).await?.installed {
        systemd.disable(AGENT_UNIT).await?;
        advice.extend(would_rejoin.then(|| {
            format!(
                "join.token_file is set, so {AGENT_UNIT} was disabled. Starting it would join the host again."
            )
        }));
    }
    // A join that ended before it took the unit over has left the site's sackd alone.
    let login = state.host.login.filter(|_| changes.owns(Path::new(sackd::UNIT_PATH)));
    if login.is_some() {
        sackd::retire(systemd).await?;
    }
    changes.undo_files()?;
    if Path::new(GATE).exists() || state.plan.joined {
        if let Some(bundle) = bundle {
            let cache = steps::spool_dir(bundle, &state.node).join(steps::CONF_CACHE);
            files::gone(std::fs::remove_dir_all(&cache), &cache)?;
        }
        files::remove(GATE)?;
    }
    if let Some(change) = changes.user
        && let Err(error) = change.undo().await
    {
        advice.push(format!("The user slurm keeps uid {}: {error:#}.", change.to));
    }
    if under_systemd {
        systemd.reload().await?;
    }
    if let Some(login) = login {
        sackd::restore(login, systemd).await?;
    }

    match (&changes.migrated_from, state.plan.leave) {
        (_, Some(Leave::BackOut { .. })) if changes.slurmd_was_running => systemd.start(SLURMD_UNIT).await?,
        (_, Some(Leave::BackOut { .. })) | (None, _) => {}
        (Some(name), _) => advice.push(format!(
            "The host's earlier Slurm configuration is back. To use it, run `systemctl start slurmd`, then \
             `scontrol update nodename={name} state=resume`."
        )),
    }
    // Another machine's member would be taken out by the goodbye.
    let is_ours = !state.plan.displaced && state.plan.is_from(&machine::fingerprint());
    if is_ours && !say_goodbye(state, client).await {
        let node = &state.node;
        advice.push(format!(
            "Kubernetes was not told. If the member is still there, run `slurm-node-agent remove {node}`."
        ));
    }
    store.erase()?;
    Ok(advice)
}

/// Finishes for a daemon that may be unable to start: one whose leave, or whose join, was cut off
/// while Slurm had nothing of the host. `None` if it is the daemon's job.
pub async fn leave_without_daemon() -> anyhow::Result<Option<Vec<String>>> {
    sna_host::control::require_root()?;
    let store = StateStore::system();
    let Some(mut state) = store.state()? else { return Ok(None) };
    let never_began = !state.plan.joined
        && !runner::launcher(state.host.mode).exists()
        && state.host.mode != Mode::External;
    if !(state.plan.out_of_slurm || never_began) {
        return Ok(None);
    }
    // An agent that cannot finish joining by itself takes no requests.
    if never_began && state.host.mode == Mode::Systemd && Path::new(JOIN_PROBLEM).exists() {
        Systemd::default().stop(AGENT_UNIT).await?;
        files::remove(JOIN_PROBLEM)?;
    }
    let Some(_lock) = files::lock("agent.lock")? else { return Ok(None) };
    state.plan.leave.get_or_insert(Leave::BackOut { keep_record: true });
    let client = store.connect().await.ok();
    let bundle = store.pool_config().ok().flatten().map(|pool_config| pool_config.bundle);
    finish_leave(&state, bundle.as_ref(), client.as_ref(), &Systemd::default(), &store).await.map(Some)
}

async fn say_goodbye(state: &StateFile, client: Option<&Client>) -> bool {
    let Some(client) = client else { return false };
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    let goodbye =
        Patch::Merge(json!({"status": {"phase": Phase::Leaving, "agent": {"departure": state.departure()}}}));
    if call(members.patch_status(state.node.as_str(), &PatchParams::default(), &goodbye)).await.is_err() {
        return false;
    }
    // Once the controller has taken it in, the name is free for the next join.
    let unheard = |member: NodeSetMember| member.agent().is_some_and(|agent| agent.departure.is_some());
    let revoked = async {
        while call(members.get(state.node.as_str())).await.is_ok_and(unheard) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(5), revoked).await;
    true
}
