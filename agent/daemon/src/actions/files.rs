//! Keeps slurmd's files as they should be. Whatever fails, the files that are there stay.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use futures::FutureExt;
use sna_host::changes::HostChanges;
use sna_host::network::ClusterAddresses;
use sna_host::paths::HOSTS;
use sna_host::slurmd_files::{self, ManagedFile};
use sna_host::{etc_hosts, files, runner};
use sna_plan::node::{FilesRequest, KeyChoice};
use tokio::task::spawn_blocking;

use crate::answers::{ActionFuture, ActionOutput, WrittenFiles};
use crate::daemon::Daemon;

const MAX_BYTES: usize = 1 << 20;

struct FilePlan {
    wanted: anyhow::Result<Vec<ManagedFile>>,
    in_the_way: Vec<PathBuf>,
    /// slurmd does not make them, and nor do all its packages.
    log_folders: Vec<PathBuf>,
    names: ClusterAddresses,
    launcher: &'static Path,
    key_path: PathBuf,
    changes: HostChanges,
    files: FilesRequest,
}

impl Daemon<'_> {
    pub fn write_files(&self, files: FilesRequest) -> ActionFuture {
        let (plan, slurmd) = (self.plan_files(files), self.slurmd.clone());
        let is_recorded = self.saver.records(self.state.host.changes.clone());
        async move {
            let Some(plan) = plan else { return Ok(ActionOutput::Files(Box::default())) };
            let is_recorded = is_recorded.await;
            let (mut written, reload) = spawn_blocking(move || plan.carry_out(is_recorded)).await?;
            if reload && let Err(error) = slurmd.reload().await {
                written.error = Some(format!("{error:#}"));
            }
            Ok(ActionOutput::Files(Box::new(written)))
        }
        .boxed_local()
    }

    fn plan_files(&self, files: FilesRequest) -> Option<FilePlan> {
        let (sources, host, pool) = (self.record_sources()?, &self.state.host, self.pool_config.as_ref()?);
        let (names, resources) = (host.names.clone()?, files.resources.as_ref()?);
        let previous = self.previous_key.as_ref().filter(|_| files.key == KeyChoice::Previous);
        let key = slurmd_files::key(&sources, previous.unwrap_or(&pool.secrets.slurm_key));
        let fetched = self.answers.host.fetched.controllers.iter().filter(|_| pool.bundle.external);
        let backups: Vec<String> = pool.bundle.backup_slurmctlds.iter().chain(fetched).cloned().collect();
        let wanted = slurmd_files::configuration(
            &sources,
            host.mode,
            &self.state.node,
            &names.slurmctld,
            &backups,
            resources,
        );
        Some(FilePlan {
            wanted: wanted.map(|wanted| wanted.into_iter().chain([key]).collect()),
            in_the_way: if files.clear_the_way { slurmd_files::in_the_way(&sources) } else { Vec::new() },
            log_folders: self.slurmd_log_files().filter_map(|file| Some(file.parent()?.to_owned())).collect(),
            names,
            launcher: runner::launcher(host.mode),
            key_path: slurmd_files::key_path(&host.settings),
            changes: host.changes.clone(),
            files,
        })
    }
}

impl FilePlan {
    /// Returns whether slurmd's command line has changed.
    fn carry_out(self, is_recorded: bool) -> (WrittenFiles, bool) {
        let mut changes = self.changes.clone();
        self.wanted.iter().flatten().for_each(|file| changes.claim(&file.path, true));
        self.in_the_way.iter().for_each(|path| changes.claim(path, false));
        self.log_folders.iter().for_each(|folder| changes.claim_folder(folder));
        if changes != self.changes {
            return (WrittenFiles { claims: Some(changes), ..WrittenFiles::default() }, false);
        }
        let mut reload = false;
        let error = self.write(is_recorded, &mut reload).err().map(|error| format!("{error:#}"));
        (WrittenFiles { start_inputs: self.start_inputs(), error, claims: None }, reload)
    }

    fn write(&self, is_recorded: bool, reload: &mut bool) -> anyhow::Result<()> {
        etc_hosts::set(Path::new(HOSTS), &self.names.entries)?;
        let wanted = self.wanted.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
        ensure!(is_recorded, "slurmd's files are left unchanged, because the agent cannot save its state");
        self.changes.make_way()?;
        for file in wanted {
            let is_gres = file.path != self.launcher && file.path != self.key_path;
            if !(is_gres && self.files.keep_gres && file.path.exists()) {
                *reload |= files::write(&file.path, &file.bytes, file.access)? && file.path == self.launcher;
            }
        }
        Ok(())
    }

    /// Read back from the files, since a write may have failed.
    fn start_inputs(&self) -> Option<String> {
        let unit = files::read_text(self.launcher, MAX_BYTES).ok()??;
        // A running slurmd knows the backups from slurm.conf.
        let server = slurmd_files::option(&unit, "--conf-server")?.split(',').next()?;
        let entries = etc_hosts::own_entries(Path::new(HOSTS)).unwrap_or_default();
        let addresses: BTreeSet<_> =
            self.names.slurmctld.names.iter().filter_map(|name| entries.get(name)).collect();
        let key = files::read(&self.key_path, MAX_BYTES).ok()??;
        let inputs =
            sna_api::seal::fingerprint(&[&key, server.as_bytes(), format!("{addresses:?}").as_bytes()]);
        // A running slurmd may have the harmful option, and would keep it through a reconfigure.
        let inputs = if slurmd_files::filters_options(&unit) { format!("{inputs}-filtered") } else { inputs };
        Some(match self.files.restarts {
            0 => inputs,
            count => format!("{inputs}+{count}"),
        })
    }
}
