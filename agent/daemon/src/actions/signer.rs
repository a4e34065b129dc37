//! Signs for `scontrol` while slurmd, which usually does that, is stopped.

use std::path::PathBuf;

use sna_host::paths::SACK_SOCKET;
use sna_host::{files, machine};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

const MAX_KEY_BYTES: usize = 1 << 20;

/// Signs for `scontrol` with the installed key. Dropping it ends that.
pub struct Signer {
    pub key: PathBuf,
    _task: JoinSet<()>,
}

impl Signer {
    pub fn start(key: PathBuf) -> anyhow::Result<Self> {
        files::remove(SACK_SOCKET)?;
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
