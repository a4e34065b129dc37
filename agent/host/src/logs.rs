//! What the agent, slurmd, a hook, a script or a test has printed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sna_hardware::process;
use sna_plan::health::Policy;
use tokio::process::Command;

use crate::files::{self, PRIVATE};
use crate::paths::{AGENT_UNIT, RUN_DIR, SLURMD_UNIT, TEST_LOGS};
use crate::programs;

const MAX_BYTES: usize = 16 << 20;
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogSource {
    Agent,
    Slurmd,
    Hook(String),
    Script(String),
    Test(String),
}

impl LogSource {
    fn file(&self) -> Option<PathBuf> {
        let (Self::Hook(name) | Self::Script(name) | Self::Test(name)) = self else { return None };
        Policy::is_script_name(name).then(|| match self {
            Self::Test(_) => Path::new(TEST_LOGS).join(format!("{name}.log")),
            Self::Script(_) => Path::new(RUN_DIR).join(format!("script-{name}.log")),
            _ => Path::new(RUN_DIR).join(format!("hook-{name}.log")),
        })
    }

    fn unit(&self) -> Option<String> {
        match self {
            Self::Agent => Some(AGENT_UNIT.to_owned()),
            Self::Slurmd => Some(SLURMD_UNIT.to_owned()),
            Self::Hook(name) if Policy::is_script_name(name) => {
                Some(format!("slurm-node-agent-{name}.service"))
            }
            _ => None,
        }
    }
}

/// Replaces the output of the last run. A host that has not joined keeps none.
pub fn keep(source: &LogSource, output: &[u8]) {
    if let Some(file) = source.file().filter(|_| Path::new(RUN_DIR).is_dir()) {
        let _ = files::write(file, output, PRIVATE);
    }
}

/// The last `lines` lines.
pub async fn read(source: &LogSource, lines: usize) -> anyhow::Result<String> {
    if let LogSource::Hook(name) | LogSource::Script(name) | LogSource::Test(name) = source {
        ensure!(Policy::is_script_name(name), "{name:?} is no name of a file: give it without its folder");
    }
    let text = match source.unit().filter(|_| sd_notify::booted().unwrap_or(false)) {
        Some(unit) => journal(&unit, lines).await?,
        None => {
            let file = source.file().context("this host has no systemd: see its container's log")?;
            files::read_text(file, MAX_BYTES)?.context("nothing of that name has run on the host")?
        }
    };
    let skipped = text.lines().count().saturating_sub(lines);
    Ok(text.split_inclusive('\n').skip(skipped).collect())
}

async fn journal(unit: &str, lines: usize) -> anyhow::Result<String> {
    let mut command = Command::new(programs::find("journalctl").context("journalctl is not installed")?);
    command.args([
        "--quiet",
        "--no-hostname",
        "--output=short-iso",
        &format!("--lines={lines}"),
        "--unit",
        unit,
    ]);
    let output =
        process::run(&mut command, DEADLINE, MAX_BYTES as u64).await.context("cannot run journalctl")?;
    ensure!(output.success, "journalctl failed: {}", output.text());
    ensure!(!output.stdout.is_empty(), "the host's journal has nothing from {unit}");
    Ok(files::decode(&output.stdout))
}
