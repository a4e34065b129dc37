//! The site's hooks. Under systemd each runs as a unit of its own: free of the agent's sandbox, and
//! unharmed when it upgrades the agent. The unit then keeps the outcome across the agent's restart.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use sna_plan::node::{Hook, HookState, HookView};
use tokio::process::Command;
use tokio::sync::watch;

use crate::logs::{self, LogSource};
use crate::paths::HOOKS_DIR;
use crate::programs;
use crate::systemd::{Activity, Systemd};

#[derive(Clone)]
pub struct Hooks {
    systemd: Option<Systemd>,
    /// Without systemd: the hook that ran last.
    child: watch::Sender<Option<(Hook, HookState)>>,
}

fn path(hook: Hook) -> PathBuf {
    Path::new(HOOKS_DIR).join(hook.name())
}

fn unit(hook: Hook) -> String {
    format!("slurm-node-agent-{}.service", hook.name())
}

fn failed(hook: Hook) -> String {
    format!("the hook {} failed", path(hook).display())
}

fn vet(name: &str, node: &str) -> anyhow::Result<()> {
    let hooks = sna_health::ScriptDir { dir: HOOKS_DIR.into(), owner: 0, node: node.to_owned() };
    hooks.vet(name).map(drop).map_err(|cause| anyhow!("it is not run, because {cause}"))
}

impl Hooks {
    pub fn new(systemd: Option<Systemd>) -> Self {
        Self { systemd, child: watch::Sender::default() }
    }

    pub async fn inspect(&self, hook: Hook) -> HookView {
        let state = self.state(hook).await.unwrap_or_else(|error| HookState::Unknown(format!("{error:#}")));
        // A link that leads nowhere is a hook that cannot run, and not the absence of one.
        let file = path(hook).metadata().or_else(|_| path(hook).symlink_metadata()).ok();
        let written =
            file.map(|meta| i128::from(meta.ctime()) * 1_000_000_000 + i128::from(meta.ctime_nsec()));
        HookView { hook, state, written }
    }

    async fn state(&self, hook: Hook) -> anyhow::Result<HookState> {
        let Some(systemd) = &self.systemd else {
            let child = self.child.borrow().clone().filter(|(last, _)| *last == hook);
            return Ok(child.map_or(HookState::NotBegun, |(_, state)| state));
        };
        Ok(match systemd.unit(&unit(hook)).await?.activity {
            Activity::Inactive => HookState::NotBegun,
            Activity::Changing => HookState::Running,
            Activity::Active => HookState::Done,
            Activity::Failed => HookState::Failed(format!(
                "{}: see `slurm-node-agent logs NAME --hook {}`, or `journalctl -u {}` on the host",
                failed(hook),
                hook.name(),
                unit(hook)
            )),
        })
    }

    /// Forgets an outcome, so that the hook can run again.
    pub async fn reset(&self, hook: Hook) -> anyhow::Result<()> {
        self.child.send_replace(None);
        match &self.systemd {
            Some(systemd) if self.state(hook).await? != HookState::NotBegun => {
                systemd.discard(&unit(hook)).await
            }
            _ => Ok(()),
        }
    }

    /// Runs a short hook to its end. Returns false if the site has none of that name.
    pub async fn call(
        &self,
        name: &str,
        node: &str,
        variables: &[(&str, String)],
        timeout: Duration,
    ) -> anyhow::Result<bool> {
        let path = Path::new(HOOKS_DIR).join(name);
        if path.symlink_metadata().is_err() {
            return Ok(false);
        }
        let variables =
            variables.iter().map(|(key, value)| (*key, value.as_str())).chain([("SLURMD_NODENAME", node)]);
        let called = async {
            vet(name, node)?;
            if self.systemd.is_none() {
                return programs::run_within(timeout, Command::new(&path).envs(variables).current_dir("/"))
                    .await;
            }
            let unit = format!("slurm-node-agent-{name}");
            let mut command =
                Command::new(programs::find("systemd-run").context("systemd-run is not installed")?);
            command.args([
                "--quiet",
                "--wait",
                "--collect",
                "--property=Type=oneshot",
                &format!("--unit={unit}"),
            ]);
            command.arg(format!("--property=TimeoutStartSec={}", timeout.as_secs()));
            command.args(variables.map(|(key, value)| format!("--setenv={key}={value}"))).arg(&path);
            programs::run_within(timeout * 2, &mut command)
                .await
                .map_err(|_| anyhow!("see `journalctl -u {unit}`"))
        };
        called.await.map(|_| true).with_context(|| format!("the hook {} failed", path.display()))
    }

    pub async fn start(&self, hook: Hook, node: String, timeout: Duration) -> anyhow::Result<()> {
        self.launch(hook, node, timeout).await.with_context(|| failed(hook))
    }

    async fn launch(&self, hook: Hook, node: String, timeout: Duration) -> anyhow::Result<()> {
        vet(hook.name(), &node)?;
        if self.systemd.is_some() {
            let arguments = [
                format!("--unit={}", unit(hook)),
                format!("--property=TimeoutStartSec={}", timeout.as_secs()),
                format!("--setenv=SLURMD_NODENAME={node}"),
                "--property=Type=oneshot".to_owned(),
                "--remain-after-exit".to_owned(),
                "--no-block".to_owned(),
                path(hook).display().to_string(),
            ];
            return programs::run_named("systemd-run", &arguments).await.map(drop);
        }
        let (mut command, child) = (Command::new(path(hook)), self.child.clone());
        command.env("SLURMD_NODENAME", node).current_dir("/");
        child.send_replace(Some((hook, HookState::Running)));
        tokio::spawn(async move {
            let outcome = sna_hardware::process::run(&mut command, timeout, 1 << 20).await;
            if let Ok(output) = &outcome {
                logs::keep(
                    &LogSource::Hook(hook.name().into()),
                    &[&output.stdout[..], &output.stderr].concat(),
                );
            }
            let state = match outcome {
                Ok(output) if output.success => HookState::Done,
                Ok(output) => HookState::Failed(format!("{}: {}", failed(hook), output.text())),
                Err(error) => HookState::Failed(format!("{}: {error}", failed(hook))),
            };
            child.send_replace(Some((hook, state)));
        });
        Ok(())
    }
}
