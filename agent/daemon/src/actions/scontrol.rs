//! The local `scontrol`, whether or not slurmd runs.

use std::path::Path;

use sna_host::paths::{FETCHED_SLURM_CONF, SACK_SOCKET};
use sna_host::{programs, slurmd_files, steps};
use sna_plan::node::Slurmd;
use sna_slurm::Scontrol;

use super::signer::Signer;
use crate::daemon::Daemon;

/// Slurm 24.11 cannot be told where the socket is, and tries this one after slurmd's.
const FALLBACK_SOCKET: &str = "/run/slurmdbd/sack.socket";

impl Daemon<'_> {
    /// Pointed at the configuration that slurmd fetched, so that no local file sends it to another cluster.
    pub fn scontrol(&mut self) -> Option<Scontrol> {
        let (settings, fetched) = (&self.state.host.settings, Path::new(FETCHED_SLURM_CONF));
        let may_run = matches!(self.answers.host.view.slurmd, Slurmd::Running { .. } | Slurmd::Unknown);
        let cached = self.spool().map(|spool| spool.join(steps::CONF_CACHE).join("slurm.conf"));
        let Some(cached) = cached.filter(|conf| conf.exists() && !(may_run && fetched.exists())) else {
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
