//! A login host's files and sackd: observing them, and carrying out the step's actions.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use sna_host::network::ClusterAddresses;
use sna_host::paths::{FETCHED_SLURM_CONF, HOSTS};
use sna_host::pool_config::PoolConfig;
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::{Activity, Systemd};
use sna_host::{etc_hosts, files, programs, slurmd_files};
use sna_join::login::sackd;
use tokio::time::Instant;

use super::step::{KeyInUse, LoginAction, LoginObservation, SlurmctldReply};

pub struct SackdKeeper {
    pub state: StateFile,
    pub pool_config: Option<Arc<PoolConfig>>,
    pub store: StateStore,
    pub systemd: Systemd,
    key: KeyInUse,
    previous_key: Option<Vec<u8>>,
    /// `None` until the files have been looked at.
    is_outdated: Option<bool>,
    started: Option<Instant>,
}

impl SackdKeeper {
    pub fn new(state: StateFile, store: StateStore) -> Self {
        let pool_config = store.pool_config().inspect_err(|error| tracing::warn!("{error:#}"));
        let previous_key = store.previous_key().ok().flatten();
        let installed = files::read(slurmd_files::key_path(&state.host.settings), 1 << 20).ok().flatten();
        let key = match &previous_key {
            None => KeyInUse::Only,
            Some(_) if installed == previous_key => KeyInUse::Previous,
            Some(_) => KeyInUse::Newest,
        };
        let (pool_config, systemd) = (pool_config.ok().flatten().map(Arc::new), Systemd::default());
        Self { state, pool_config, store, systemd, key, previous_key, is_outdated: None, started: None }
    }

    /// The key that sackd has is kept beside a new one, since slurmctld loads that only when it restarts.
    pub fn take_pool_config(&mut self, new: Option<&Arc<PoolConfig>>) -> anyhow::Result<()> {
        let Some(new) = new.filter(|new| Some(*new) != self.pool_config.as_ref()) else { return Ok(()) };
        let old = self.pool_config.as_ref().map(|old| old.secrets.slurm_key.clone());
        if old.as_ref() != Some(&new.secrets.slurm_key) {
            let previous = self.previous_key.clone().or(old).filter(|key| *key != new.secrets.slurm_key);
            self.store.save_previous_key(previous.as_deref())?;
            self.key = if previous.is_some() { KeyInUse::Previous } else { KeyInUse::Only };
            self.previous_key = previous;
        }
        self.store.save_pool_config(new)?;
        self.pool_config = Some(new.clone());
        Ok(())
    }

    /// A new address replaces the known one only once it answers.
    pub async fn follow_addresses(&mut self) -> anyhow::Result<()> {
        let (Some(pool), known) = (&self.pool_config, self.state.host.names.as_ref()) else { return Ok(()) };
        let names = ClusterAddresses::work_out(&pool.bundle, known).await?;
        if let Some(old) =
            known.filter(|old| (&old.slurmctld, old.address) != (&names.slurmctld, names.address))
        {
            names
                .check()
                .await
                .with_context(|| format!("sackd stays with slurmctld at {}", old.slurmctld))?;
        }
        if known != Some(&names) {
            self.state.host.names = Some(names);
            self.store.save_state(&self.state)?;
        }
        Ok(())
    }

    pub async fn write_files(&mut self) -> anyhow::Result<()> {
        let host = &self.state.host;
        let (pool, names) =
            self.pool_config.as_ref().zip(host.names.as_ref()).context(
                "the host has not yet received its pool's configuration (the bundle) from Kubernetes",
            )?;
        let previous = self.previous_key.as_ref().filter(|_| self.key == KeyInUse::Previous);
        let key = previous.unwrap_or(&pool.secrets.slurm_key);
        host.changes.make_way()?;
        etc_hosts::set(Path::new(HOSTS), &names.entries)?;
        let mut written_at = 0;
        for file in sackd::files(&host.settings, &pool.bundle, &names.slurmctld, key)? {
            if files::write(&file.path, &file.bytes, file.access)? {
                self.is_outdated = Some(true);
            }
            written_at = written_at.max(file.path.metadata()?.mtime());
        }
        // The last agent may have stopped between writing them and restarting sackd.
        if self.is_outdated.is_none() {
            let unit = self.systemd.unit(sackd::UNIT).await?;
            self.is_outdated =
                Some(unit.activity == Activity::Active && written_at > unit.started.cast_signed());
        }
        Ok(())
    }

    pub async fn observe(&self) -> LoginObservation {
        let sackd = self.systemd.unit(sackd::UNIT).await.map_or(Activity::Changing, |unit| unit.activity);
        let is_outdated = self.is_outdated == Some(true);
        let reached = match &self.state.host.names {
            Some(names) => names.check().await,
            None => Ok(()),
        };
        let scontrol = programs::scontrol(&self.state.host.settings, Some(Path::new(FETCHED_SLURM_CONF)));
        let slurmctld = match (reached, scontrol.filter(|_| sackd == Activity::Active && !is_outdated)) {
            (Err(cause), _) => SlurmctldReply::Unreachable(format!("{cause:#}")),
            (Ok(()), Some(scontrol)) if scontrol.ping().await.is_ok() => SlurmctldReply::Answers,
            (Ok(()), _) => SlurmctldReply::Silent,
        };
        let since_start = self.started.map(|at| at.elapsed());
        LoginObservation { sackd, is_outdated, since_start, key: self.key, slurmctld }
    }

    pub async fn execute(&mut self, action: LoginAction) -> anyhow::Result<()> {
        match action {
            LoginAction::RestartSackd => {
                self.started = Some(Instant::now());
                self.systemd.reload().await?;
                if !self.systemd.unit(sackd::UNIT).await?.enabled {
                    self.systemd.enable(sackd::UNIT).await?;
                }
                self.systemd.restart(sackd::UNIT).await?;
                self.is_outdated = Some(false);
            }
            LoginAction::UseKey(KeyInUse::Only) => {
                self.store.save_previous_key(None)?;
                (self.key, self.previous_key) = (KeyInUse::Only, None);
                tracing::info!("slurmctld accepts the new slurm.key, and sackd now uses it.");
            }
            LoginAction::UseKey(key) => self.key = key,
        }
        Ok(())
    }
}
