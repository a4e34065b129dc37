//! Finding and running the host's programs.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_hardware::process;
use sna_slurm::Scontrol;
use sna_slurm::version::{self, Release};
use tokio::process::Command;

use crate::settings::Settings;

/// Not the caller's PATH, so that `join` and the daemon find the same program.
pub const FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const DEADLINE: Duration = Duration::from_secs(30);

pub fn find(name: &str) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

/// Where vendors and sites put the tools that no distribution packages.
const TOOL_FOLDERS: [&str; 4] =
    ["/opt/rocm/bin", "/opt/nccl-tests/build", "/opt/gpu-burn", "/usr/local/cuda/bin"];

pub fn find_tool(name: &str) -> Option<PathBuf> {
    find(name).or_else(|| {
        TOOL_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
    })
}

pub fn slurmd(settings: &Settings) -> anyhow::Result<PathBuf> {
    let found = settings.slurm.slurmd.clone().or_else(|| find("slurmd")).filter(|path| path.is_file());
    found.context("slurmd is not installed: install it, or give its path as slurm.slurmd in config.toml")
}

/// Changes whenever slurmd's file is replaced.
pub fn slurmd_file(settings: &Settings) -> Option<[i64; 3]> {
    let meta = slurmd(settings).ok()?.metadata().ok()?;
    Some([meta.ino().cast_signed(), meta.ctime(), meta.ctime_nsec()])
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
    run_within(DEADLINE, Command::new(program).args(arguments)).await
}

pub async fn run_within(deadline: Duration, command: &mut Command) -> anyhow::Result<String> {
    let output = process::run(command, deadline, 1 << 20).await;
    let program = Path::new(command.as_std().get_program());
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.success, "{} failed: {}", program.display(), output.text());
    Ok(output.text())
}

pub async fn run_named(name: &str, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<String> {
    run(&find(name).with_context(|| format!("{name} is not installed"))?, arguments).await
}

/// The version of the slurmd on disk, asked again only when that file changes.
#[derive(Clone, Default)]
pub struct InstalledSlurmd {
    file: Option<[i64; 3]>,
    /// Such as `26.05.5`, or why it is not known.
    version: Option<Result<String, String>>,
}

impl InstalledSlurmd {
    pub async fn refresh(&mut self, settings: &Settings) {
        let file = slurmd_file(settings);
        // A failure may be a library that is being replaced.
        if file == self.file && matches!(self.version, Some(Ok(_))) {
            return;
        }
        let said = slurmd_version(settings).await.map_err(|error| format!("{error:#}"));
        let version = said.and_then(|said| {
            let word = said.split(' ').find(|word| Release::find(word).is_some());
            word.map(|word| sna_plan::one_line(word, 32))
                .ok_or_else(|| format!("`slurmd -V` names no version: {said}"))
        });
        (self.file, self.version) = (file, Some(version));
    }

    pub fn version(&self) -> &str {
        self.version.as_ref().and_then(|version| version.as_deref().ok()).unwrap_or_default()
    }

    /// Why this slurmd would not come back into the cluster.
    pub fn objection(&self, slurmctld: Option<&str>) -> Option<String> {
        match &self.version {
            None => Some("slurmd's version has not been read".to_owned()),
            Some(Err(cause)) => Some(cause.clone()),
            Some(Ok(found)) => version::check(Release::find(found)?, slurmctld.and_then(Release::find)).err(),
        }
    }
}
