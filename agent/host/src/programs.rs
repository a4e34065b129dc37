//! Finding and running the host's programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_hardware::process;
use sna_slurm::Scontrol;
use tokio::process::Command;

use crate::settings::Settings;

/// Not the caller's PATH, so that `join` and the daemon find the same program.
const FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const DEADLINE: Duration = Duration::from_secs(30);

pub fn find(name: &str) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

pub fn slurmd(settings: &Settings) -> anyhow::Result<PathBuf> {
    let found = settings.slurm.slurmd.clone().or_else(|| find("slurmd")).filter(|path| path.is_file());
    found.context("slurmd is not installed: install it, or give its path as slurm.slurmd in config.toml")
}

/// What `slurmd -V` prints.
pub async fn slurmd_version(settings: &Settings) -> anyhow::Result<String> {
    run(&slurmd(settings)?, &["-V"]).await
}

pub fn scontrol(settings: &Settings, conf: Option<&Path>) -> Option<Scontrol> {
    let beside_slurmd = || Some(settings.slurm.slurmd.as_ref()?.parent()?.parent()?.join("bin/scontrol"));
    let program = settings.slurm.scontrol.clone().or_else(|| beside_slurmd().filter(|path| path.is_file()));
    let program = program.or_else(|| find("scontrol"))?;
    Some(Scontrol { program, conf: conf.map(Path::to_owned), sack: None })
}

/// Returns what the program printed, as one line.
pub async fn run(program: &Path, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<String> {
    let output = process::run(Command::new(program).args(arguments), DEADLINE, 1 << 20).await;
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.success, "{} failed: {}", program.display(), output.text());
    Ok(output.text())
}

pub async fn run_named(name: &str, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<String> {
    run(&find(name).with_context(|| format!("{name} is not installed"))?, arguments).await
}
