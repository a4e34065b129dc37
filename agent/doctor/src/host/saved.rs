//! What the host has saved.

use std::path::PathBuf;

use anyhow::Context;
use sna_api::client::Credentials;
use sna_api::member::Mode;
use sna_api::names::{HOST_PREFIX, NodeName};
use sna_api::token::TokenClaims;
use sna_host::paths::STATE_DIR;
use sna_host::pool_config::PoolConfig;
use sna_host::settings::Settings;
use sna_host::state::{HostState, StateStore};
use sna_host::steps;
use sna_slurm::conf::Conf;

use crate::{CheckName, Verdict, Verdicts};

/// What the host has saved, as far as it can be read.
pub struct SavedHost {
    pub node: Option<NodeName>,
    pub host: HostState,
    pub credentials: anyhow::Result<Credentials>,
    pub pool_config: Result<PoolConfig, String>,
}

impl SavedHost {
    pub fn read(results: &mut Verdicts) -> Self {
        let store = StateStore::system();
        let credentials = store.credentials();
        let pool_config = store
            .pool_config()
            .and_then(|found| found.context("bundle.json, slurm.key or slurm.jwt is missing"));
        let pool_config = pool_config.map_err(|error| format!("{error:#}"));
        let (node, host, verdict) = match store.state() {
            Ok(Some(state)) => {
                let verdict = if state.plan.joined {
                    Verdict::ok(format!("joined to {} as {}", state.pool, state.node))
                } else {
                    let fix = "let it end, or run `join` again";
                    Verdict::warning("a join is under way or was cut short", fix)
                };
                (Some(state.node), state.host, verdict)
            }
            unusable => {
                let lost = || format!("{STATE_DIR}/state.json is missing");
                let verdict = Verdict::failed(
                    unusable.err().map_or_else(lost, |error| error.to_string()),
                    "unless a newer version wrote it, move the file away and run `slurm-node-agent join --migrate \
                     --token-file FILE`, which waits for running jobs",
                );
                // The credential still says who the host is.
                let node = claims(&credentials)
                    .account()
                    .strip_prefix(HOST_PREFIX)
                    .and_then(|name| name.parse().ok());

                let settings = Settings::system().unwrap_or_default();
                (node, HostState { mode: settings.mode(), settings, ..HostState::default() }, verdict)
            }
        };
        results.set(CheckName::State, verdict);
        Self { node, host, credentials, pool_config }
    }

    pub fn settings(&self) -> &Settings {
        &self.host.settings
    }

    /// slurmd's copy of a file of the cluster's. Unlike the link in /run, it outlasts slurmd.
    pub fn fetched_path(&self, name: &str) -> Option<PathBuf> {
        let spool = steps::spool_dir(&self.pool_config.as_ref().ok()?.bundle, self.node.as_ref()?);
        Some(spool.join(steps::CONF_CACHE).join(name))
    }

    pub fn fetched(&self, name: &str) -> Option<Conf> {
        Some(Conf::parse(&sna_host::files::read_text(&self.fetched_path(name)?, 16 << 20).ok()??))
    }

    pub fn log(&self, unit: &str) -> String {
        match self.host.mode {
            Mode::Systemd => format!("`journalctl -u {unit}`"),
            Mode::Child | Mode::External => "the container's log".to_owned(),
        }
    }
}

/// Empty if there is no credential.
pub fn claims(credentials: &anyhow::Result<Credentials>) -> TokenClaims {
    credentials.as_ref().map(|credentials| TokenClaims::of(&credentials.token)).unwrap_or_default()
}
