//! Starts, stops and watches slurmd, in whichever way the host's mode says.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::bail;
use sna_api::member::Mode;
use tokio::sync::Notify;

use crate::child::SlurmdChild;
use crate::paths::{ARGUMENTS, DROP_IN, SLURMD_UNIT};
use crate::systemd::{Activity, Systemd, UnitStatus};

#[derive(Clone)]
pub enum SlurmdRunner {
    Systemd(Systemd),
    Child(SlurmdChild),
    External,
    /// For the scale benchmark: a flag in place of slurmd, beside a record that needs none.
    StandIn(Arc<AtomicBool>),
}

/// The file that holds slurmd's command line.
pub fn launcher(mode: Mode) -> &'static Path {
    Path::new(if mode == Mode::Systemd { DROP_IN } else { ARGUMENTS })
}

impl SlurmdRunner {
    pub fn new(mode: Mode, systemd: &Systemd) -> Self {
        match mode {
            Mode::Systemd => Self::Systemd(systemd.clone()),
            Mode::Child => Self::Child(SlurmdChild::default()),
            Mode::External => Self::External,
        }
    }

    pub async fn state(&self) -> anyhow::Result<UnitStatus> {
        match self {
            Self::Systemd(systemd) => systemd.unit(SLURMD_UNIT).await,
            Self::Child(child) => Ok(child.state()),
            // Only Slurm can tell of a slurmd in another container.
            Self::External => Ok(UnitStatus::other(Activity::Active, 0)),
            Self::StandIn(runs) if runs.load(Relaxed) => Ok(UnitStatus::other(Activity::Active, 0)),
            Self::StandIn(_) => Ok(UnitStatus::other(Activity::Inactive, 0)),
        }
    }

    /// Stops it first if `again`.
    pub async fn start(&self, again: bool) -> anyhow::Result<()> {
        match self {
            Self::Systemd(systemd) => {
                // An earlier run may have died between writing the drop-in and reloading.
                if systemd.unit(SLURMD_UNIT).await?.needs_reload {
                    systemd.reload().await?;
                }
                if again { systemd.restart(SLURMD_UNIT).await } else { systemd.start(SLURMD_UNIT).await }
            }
            Self::Child(child) => child.start().await,
            Self::External => bail!("slurmd is Slinky's to start"),
            Self::StandIn(runs) => {
                runs.store(true, Relaxed);
                Ok(())
            }
        }
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        match self {
            Self::Systemd(systemd) => systemd.stop(SLURMD_UNIT).await,
            Self::Child(child) => child.stop().await,
            Self::External => bail!("slurmd is Slinky's to stop"),
            Self::StandIn(runs) => {
                runs.store(false, Relaxed);
                Ok(())
            }
        }
    }

    /// Call it after the launcher has changed.
    pub async fn reload(&self) -> anyhow::Result<()> {
        if let Self::Systemd(systemd) = self { systemd.reload().await } else { Ok(()) }
    }

    /// Wakes `changed` whenever slurmd may have started or stopped.
    pub async fn follow(&self, changed: &Notify) {
        match self {
            Self::Systemd(systemd) => systemd.follow(SLURMD_UNIT, changed).await,
            Self::Child(child) => child.follow(changed).await,
            Self::External | Self::StandIn(_) => {}
        }
    }

    /// Where slurmd's log is.
    pub fn log(&self) -> &'static str {
        if matches!(self, Self::Systemd(_)) { "`journalctl -u slurmd`" } else { "the container's log" }
    }
}
