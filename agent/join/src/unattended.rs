//! The agent joins by itself, from a token file. Nothing is backed out: the daemon goes on trying.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use sna_host::files;
use sna_host::settings::Settings;
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::Systemd;

use crate::enrol::{JoinCredential, read_token};
use crate::migrate::OldSlurmd;
use crate::options::JoinOptions;
use crate::preflight::Preflight;
use crate::steps;

/// How long one attempt waits for GPU drivers.
const GPU_PATIENCE: Duration = Duration::from_secs(30);

/// The settings and the token are read anew each time, since either may be what was wrong.
pub async fn join_unattended(token_file: Option<&Path>) -> anyhow::Result<StateFile> {
    let (systemd, show) = (Systemd::default(), &|step: &str| tracing::info!("{step}"));
    let lock = files::lock("join.lock")?;
    let state = match (StateStore::system().state()?, &lock) {
        // The `join` command has started us, after its own preparations.
        (Some(state), None) => return Ok(state),
        (Some(state), Some(_)) => {
            if let Some(old) = OldSlurmd::still_serving(&state, &systemd).await? {
                old.drain_and_wait(show).await?;
            }
            state
        }
        (None, None) => anyhow::bail!("a join is running on this host"),
        (None, Some(_)) => {
            let settings = Settings::system().context("the host's settings are not valid")?;
            let path =
                token_file.or(settings.join.token_file.as_deref()).context("join.token_file is not set")?;
            let credential = JoinCredential::Token(read_token(path)?);
            let options = JoinOptions { timeout: GPU_PATIENCE, ..JoinOptions::default() }.with(&settings);
            let node = steps::node_name(&options, &settings, &credential)?;
            // An attempt that fails at its checks is repeated often, and would fill the log with steps.
            let prepared = Preflight::check(node, credential, settings, &options, &systemd, &|_| {}).await?;
            if let Some(old) = &prepared.old_slurmd {
                old.drain_and_wait(show).await?;
            }
            steps::take_identity(&prepared, &options, &mut None, show).await?
        }
    };
    steps::carry_out_preparations(&state, &systemd, show).await?;
    Ok(state)
}
