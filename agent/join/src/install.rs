//! The agent's own unit and program, on a host without the package.

use std::path::Path;

use anyhow::Context;
use sna_host::changes::HostChanges;
use sna_host::files::{self, FileAccess, PUBLIC};
use sna_host::slurmd_files;
use sna_host::systemd::Systemd;

const UNIT: &str = include_str!("../../../systemd/slurm-node-agent.service");
pub const UNIT_PATH: &str = "/etc/systemd/system/slurm-node-agent.service";
/// Where a DaemonSet's pod leaves the program, since its image goes when it does.
pub const PROGRAM_PATH: &str = "/usr/local/bin/slurm-node-agent";
const MAX_PROGRAM_BYTES: usize = 1 << 30;

/// Writes whichever of the two the ledger has claimed. Returns whether either has changed.
pub async fn write(changes: &HostChanges, systemd: &Systemd) -> anyhow::Result<bool> {
    if !changes.owns(Path::new(UNIT_PATH)) {
        return Ok(false);
    }
    changes.make_way()?;
    let (mut program, mut changed) = (std::env::current_exe()?, false);
    if changes.owns(Path::new(PROGRAM_PATH)) {
        let bytes = files::read("/proc/self/exe", MAX_PROGRAM_BYTES)?.context("/proc is not mounted")?;
        program = PROGRAM_PATH.into();
        changed = files::write(&program, &bytes, FileAccess { mode: 0o755, owner: None })?;
    }
    let unit = UNIT.replace("/usr/bin/slurm-node-agent", &slurmd_files::quote(&program.to_string_lossy()));
    changed |= files::write(UNIT_PATH, unit.as_bytes(), PUBLIC)?;
    systemd.reload().await?;
    Ok(changed)
}
