//! slurm.key, the `slurm` user and a leftover slurm.conf.

use std::os::unix::fs::MetadataExt;

use sna_api::Bundle;
use sna_host::files;
use sna_host::pool_config::PoolConfig;
use sna_host::state::StateStore;
use sna_host::user::UserChange;
use sna_slurm::conf::Conf;

use super::saved::SavedHost;
use crate::{Verdict, within};

/// `live` is the key in Kubernetes, if that could be read.
pub fn key(saved: &SavedHost, pool_config: &PoolConfig, live: Option<&[u8]>) -> Verdict {
    let path = sna_host::slurmd_files::key_path(saved.settings());
    let (shown, uid) = (path.display(), pool_config.bundle.slurm_uid);
    let rewrite = "restart the agent, which writes the cluster's key and gives it to slurmd";
    let (bytes, meta) = match (files::read(&path, 1 << 20), path.metadata()) {
        (Ok(Some(bytes)), Ok(meta)) => (bytes, meta),
        (Err(error), _) => return Verdict::failed(format!("{error:#}"), rewrite),
        _ => return Verdict::failed(format!("{shown} is missing"), rewrite),
    };
    let (wanted, whose) = match live {
        Some(key) => (key, "the cluster's"),
        None => (&pool_config.secrets.slurm_key[..], "the cluster's key, as it was last fetched"),
    };
    let (mode, owner) = (meta.mode() & 0o7777, meta.uid());
    let jwks = path.with_file_name("slurm.jwks");
    if bytes != wanted && StateStore::system().previous_key().is_ok_and(|key| key.as_ref() == Some(&bytes)) {
        Verdict::warning(
            "slurmctld has not taken the new key in Kubernetes, so slurmd keeps the previous one",
            "restart slurmctld with the new key once the fleet is drained, or put the previous key back in its Secret",
        )
    } else if bytes != wanted {
        Verdict::failed(format!("{shown} differs from {whose}"), rewrite)
    } else if mode & 0o007 != 0 {
        Verdict::failed(
            format!("{shown} has mode {mode:04o}, and slurmd does not start with a key open to others"),
            format!("run `chmod 600 {shown}`"),
        )
    } else if jwks.exists() {
        Verdict::warning(
            format!("slurmd uses {} in place of slurm.key", jwks.display()),
            "move it away and restart slurmd, unless it holds the cluster's key",
        )
    } else if ![0, uid].contains(&owner) {
        Verdict::warning(format!("{shown} belongs to uid {owner}"), format!("run `chown {uid} {shown}`"))
    } else {
        Verdict::ok(format!("{shown} is {whose}"))
    }
}

pub async fn uid(bundle: &Bundle) -> Verdict {
    let uid = bundle.slurm_uid;
    match within(UserChange::needed(uid)).await {
        Ok(None) => Verdict::ok(format!("the user slurm has the cluster's uid, {uid}")),
        Ok(Some(change)) => {
            let command = if change.from.is_some() { "usermod" } else { "useradd --system" };
            Verdict::failed(
                format!("{change}, so jobs never complete"),
                format!("run `{command} -u {uid} slurm`, then restart slurmd"),
            )
        }
        Err(cause) => Verdict::failed(
            format!("the user slurm cannot be looked up: {cause}"),
            "fix the host's directory service; `getent passwd slurm` must answer",
        ),
    }
}

pub fn slurm_conf(saved: &SavedHost, bundle: &Bundle) -> Verdict {
    let path = saved.settings().conf_dir().join("slurm.conf");
    let target = path.canonicalize().ok();
    let fetched = saved.fetched_path("slurm.conf").and_then(|path| path.canonicalize().ok());
    if target.is_none() || target == fetched {
        return Verdict::ok("no local slurm.conf hides the cluster's");
    }
    let conf = Conf::parse(&files::read_text(&path, 16 << 20).ok().flatten().unwrap_or_default());
    let shown = path.display();
    let fix = format!("run `mv {shown} {shown}.old`; Slurm's commands then use the one that slurmd fetches");
    match conf.get("clustername") {
        Some(name) if name.eq_ignore_ascii_case(&bundle.cluster_name) => Verdict::warning(
            format!(
                "Slurm's commands here read {shown}, which does not get changes to the cluster's \
                 configuration"
            ),
            fix,
        ),
        name => Verdict::failed(
            format!("{shown} sends Slurm's commands here to another cluster ({})", name.unwrap_or("unnamed")),
            fix,
        ),
    }
}
