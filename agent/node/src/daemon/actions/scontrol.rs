//! The local `scontrol`, whether or not slurmd runs.

use std::path::{Path, PathBuf};

use sna_plan::node::Slurmd;
use sna_slurm::Scontrol;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::daemon::Daemon;
use crate::files;
use crate::host::{machine, programs, slurmd_files, steps};
use crate::paths::{FETCHED_SLURM_CONF, SACK_SOCKET};

/// Slurm 24.11 cannot be told where the socket is, and tries this one after slurmd's.
const FALLBACK_SOCKET: &str = "/run/slurmdbd/sack.socket";
const MAX_KEY_BYTES: usize = 1 << 20;

/// Signs for `scontrol` with the installed key. Dropping it ends that.
pub struct Signer {
    key: PathBuf,
    _task: JoinSet<()>,
}

impl Signer {
    fn start(key: PathBuf) -> anyhow::Result<Self> {
        files::gone(std::fs::remove_file(SACK_SOCKET), Path::new(SACK_SOCKET))?;
        let (listener, path, mut task) = (UnixListener::bind(SACK_SOCKET)?, key.clone(), JoinSet::new());
        task.spawn(async move {
            let host = machine::short_hostname().unwrap_or_default();
            while let Ok((stream, _)) = listener.accept().await {
                if let Ok(Some(key)) = files::read(&path, MAX_KEY_BYTES) {
                    // scontrol reports the failure.
                    let _ = sna_slurm::sack::answer(stream, &key, &host).await;
                }
            }
        });
        Ok(Self { key, _task: task })
    }
}

impl Daemon<'_> {
    /// Pointed at the configuration that slurmd fetched, so that no local file sends it to another cluster.
    pub(super) fn scontrol(&mut self) -> Option<Scontrol> {
        let (settings, fetched) = (&self.state.host.settings, Path::new(FETCHED_SLURM_CONF));
        let may_run = matches!(self.answers.host.view.slurmd, Slurmd::Running { .. } | Slurmd::Unknown);
        let spool = self.pool_config.as_ref().map(|pool| steps::spool_dir(&pool.bundle, &self.state.node));
        let cached =
            spool.map(|spool| spool.join(steps::CONF_CACHE).join("slurm.conf")).filter(|conf| conf.exists());
        let Some(cached) = cached.filter(|_| !(may_run && fetched.exists())) else {
            return programs::scontrol(settings, Some(fetched));
        };
        let (key, signer) = (slurmd_files::key_path(settings), &mut self.answers.routes.signer);
        if signer.as_ref().is_none_or(|signer| signer.key != key) {
            *signer = Signer::start(key)
                .inspect_err(|error| tracing::warn!("cannot sign for scontrol: {error:#}"))
                .ok();
        }
        if self.answers.host.installed.version().starts_with("24.") {
            let fallback = Path::new(FALLBACK_SOCKET);
            // A socket that is there already is a real slurmdbd's, which serves as well.
            let _ = fallback.parent().map(std::fs::create_dir);
            let _ = std::os::unix::fs::symlink(SACK_SOCKET, fallback);
        }
        Some(Scontrol { sack: Some(SACK_SOCKET.into()), ..programs::scontrol(settings, Some(&cached))? })
    }
}
