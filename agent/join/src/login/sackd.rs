//! sackd, which signs the messages of Slurm's commands and keeps their copy of slurm.conf.

use std::path::PathBuf;

use anyhow::Context;
use sna_api::Bundle;
use sna_api::bundle::Endpoint;
use sna_host::files::{FileAccess, PUBLIC};
use sna_host::settings::Settings;
use sna_host::slurmd_files::{ManagedFile, key_path, quote};
use sna_host::state::LoginHost;
use sna_host::systemd::Systemd;
use sna_host::{changes, programs};

pub const UNIT: &str = "sackd.service";
/// A whole unit, so that neither the package's unit nor the site's options have a say.
pub const UNIT_PATH: &str = "/etc/systemd/system/sackd.service";

pub fn program(settings: &Settings) -> anyhow::Result<PathBuf> {
    let beside_scontrol = || Some(settings.slurm.scontrol.as_ref()?.parent()?.parent()?.join("sbin/sackd"));
    beside_scontrol().filter(|path| path.is_file()).or_else(|| programs::find("sackd")).context(
        "sackd is not installed: install it, or set slurm.scontrol in config.toml to the scontrol of the Slurm \
         that has it",
    )
}

pub fn files(
    settings: &Settings,
    bundle: &Bundle,
    slurmctld: &Endpoint,
    key: &[u8],
) -> anyhow::Result<[ManagedFile; 2]> {
    let key_path = key_path(settings);
    let backup = |address: &String| Endpoint { address: address.clone(), ..slurmctld.clone() }.to_string();
    let servers: Vec<_> =
        [slurmctld.to_string()].into_iter().chain(bundle.backup_slurmctlds.iter().map(backup)).collect();
    let unit = format!(
        "# Written by slurm-node-agent, which overwrites changes and removes it on `leave`.\n\
         [Unit]\n\
         Description=Slurm's sackd, for a login host\n\
         Wants=network-online.target\n\
         After=network-online.target remote-fs.target\n\n\
         [Service]\n\
         Type=notify\n\
         User=slurm\n\
         RuntimeDirectory=slurm\n\
         Environment={}\n\
         ExecStart={} --systemd --conf-server {}\n\
         ExecReload=/bin/kill -HUP $MAINPID\n\
         LimitNOFILE=131072\n\n\
         [Install]\n\
         WantedBy=multi-user.target\n",
        quote(&format!("SLURM_SACK_KEY={}", key_path.display())),
        quote(&program(settings)?.to_string_lossy()),
        quote(&servers.join(",")),
    );
    let access = FileAccess { mode: 0o600, owner: Some(bundle.slurm_uid) };
    Ok([
        ManagedFile { path: key_path, bytes: key.to_vec(), access },
        ManagedFile { path: UNIT_PATH.into(), bytes: unit.into_bytes(), access: PUBLIC },
    ])
}

/// A local slurm.conf would send Slurm's commands elsewhere, and a slurm.jwks wins over slurm.key.
pub fn in_the_way(settings: &Settings) -> Vec<PathBuf> {
    let paths = ["slurm.conf", "slurm.jwks"].map(|name| settings.conf_dir().join(name));
    paths.into_iter().filter(|path| changes::exists(path)).collect()
}

/// Call this while the unit is still ours.
pub async fn retire(systemd: &Systemd) -> anyhow::Result<()> {
    if systemd.unit(UNIT).await?.installed {
        systemd.discard(UNIT).await?;
        // Our link would dangle, so it goes in any case.
        systemd.disable(UNIT).await?;
    }
    Ok(())
}

/// Call this once the host's own files are back.
pub async fn restore(login: LoginHost, systemd: &Systemd) -> anyhow::Result<()> {
    if !systemd.unit(UNIT).await?.installed {
        return Ok(());
    }
    if login.sackd_was_enabled {
        systemd.enable(UNIT).await?;
    }
    if login.sackd_was_running {
        systemd.start(UNIT).await?;
    }
    Ok(())
}
