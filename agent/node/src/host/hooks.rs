//! The site's hooks. Under systemd each runs as a unit of its own: free of the agent's sandbox, and
//! unharmed when it upgrades the agent. The unit then keeps the outcome across the agent's restart.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use tokio::process::Command;
use tokio::time::Instant;

use crate::host::programs;
use crate::host::systemd::{Activity, Systemd};
use crate::paths::HOOKS_DIR;

pub const RETRY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    BeforeReboot,
    EnterStandby,
    LeaveStandby,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    NotBegun,
    Running,
    Done,
    Failed(String),
}

pub struct Call<'a> {
    pub hook: Hook,
    pub node: &'a str,
    pub timeout: Duration,
    /// A hook that has failed runs again at once when this changes.
    pub occasion: u64,
}

pub struct Hooks {
    systemd: Option<Systemd>,
    /// Without systemd: the hook that ran last.
    child: Option<(Hook, Arc<OnceLock<Outcome>>)>,
    failed: Option<(Instant, Circumstances)>,
}

/// The hook, its occasion, and when its file was written.
type Circumstances = (Hook, u64, Option<SystemTime>);

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeReboot => "before-reboot",
            Self::EnterStandby => "enter-standby",
            Self::LeaveStandby => "leave-standby",
        }
    }

    fn path(self) -> PathBuf {
        Path::new(HOOKS_DIR).join(self.name())
    }

    fn unit(self) -> String {
        format!("slurm-node-agent-{}.service", self.name())
    }
}

impl Hooks {
    pub fn new(systemd: Option<Systemd>) -> Self {
        Self { systemd, child: None, failed: None }
    }

    pub async fn outcome(&self, hook: Hook) -> anyhow::Result<Outcome> {
        let Some(systemd) = &self.systemd else {
            let child = self.child.as_ref().filter(|(last, _)| *last == hook);
            return Ok(
                child.map_or(Outcome::NotBegun, |(_, end)| end.get().cloned().unwrap_or(Outcome::Running))
            );
        };
        Ok(match systemd.unit(&hook.unit()).await?.activity {
            Activity::Inactive => Outcome::NotBegun,
            Activity::Changing => Outcome::Running,
            Activity::Active => Outcome::Done,
            Activity::Failed => Outcome::Failed(format!("see `journalctl -u {}`", hook.unit())),
        })
    }

    /// Forgets an outcome, so that the hook can run again.
    pub async fn reset(&mut self, hook: Hook) -> anyhow::Result<()> {
        (self.child, self.failed) = (None, None);
        match &self.systemd {
            Some(systemd) if self.outcome(hook).await? != Outcome::NotBegun => {
                systemd.discard(&hook.unit()).await
            }
            _ => Ok(()),
        }
    }

    /// Starts the hook unless it has run. One that failed runs again when its file changes, and every 10 minutes.
    pub async fn drive(&mut self, call: &Call<'_>) -> Outcome {
        let outcome =
            self.try_drive(call).await.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")));
        match outcome {
            Outcome::Failed(cause) => {
                Outcome::Failed(format!("the hook {} failed: {cause}", call.hook.path().display()))
            }
            other => other,
        }
    }

    async fn try_drive(&mut self, call: &Call<'_>) -> anyhow::Result<Outcome> {
        let hook = call.hook;
        match self.outcome(hook).await? {
            Outcome::NotBegun => {}
            Outcome::Failed(cause) => {
                let circumstances =
                    (hook, call.occasion, hook.path().metadata().and_then(|meta| meta.modified()).ok());
                let (at, then) = self.failed.get_or_insert((Instant::now(), circumstances));
                if at.elapsed() < RETRY && *then == circumstances {
                    return Ok(Outcome::Failed(cause));
                }
                self.reset(hook).await?;
            }
            outcome => return Ok(outcome),
        }
        if hook.path().symlink_metadata().is_err() {
            return Ok(Outcome::Done);
        }
        self.start(call).await.map(|()| Outcome::Running)
    }

    async fn start(&mut self, call: &Call<'_>) -> anyhow::Result<()> {
        let site = sna_health::Site { dir: HOOKS_DIR.into(), owner: 0, node: call.node.to_owned() };
        site.vet(call.hook.name()).map_err(|cause| anyhow!("it is not run, because {cause}"))?;
        if self.systemd.is_some() {
            let arguments = [
                format!("--unit={}", call.hook.unit()),
                format!("--property=TimeoutStartSec={}", call.timeout.as_secs()),
                format!("--setenv=SLURMD_NODENAME={}", call.node),
                "--property=Type=oneshot".to_owned(),
                "--remain-after-exit".to_owned(),
                "--no-block".to_owned(),
                call.hook.path().display().to_string(),
            ];
            return programs::run_named("systemd-run", &arguments).await.map(drop);
        }
        let (mut command, timeout) = (Command::new(call.hook.path()), call.timeout);
        command.env("SLURMD_NODENAME", call.node).current_dir("/");
        let end = self.child.insert((call.hook, Arc::default())).1.clone();
        tokio::spawn(async move {
            end.set(match sna_slurm::process::run(&mut command, timeout, 1 << 20).await {
                Ok(output) if output.success => Outcome::Done,
                Ok(output) => Outcome::Failed(output.text()),
                Err(error) => Outcome::Failed(error.to_string()),
            })
        });
        Ok(())
    }
}
