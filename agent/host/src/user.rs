//! The `slurm` user. slurmd authorises slurmctld by uid, so with another uid every job sticks in
//! COMPLETING.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};
use sna_hardware::deadline;

use crate::programs::run_named;
use crate::{files, processes};

const NAME: &str = "slurm";
/// Where packages leave files that the user owns.
const OWNED: [&str; 6] =
    ["/etc/slurm", "/var/lib/slurm", "/var/log/slurm", "/var/spool/slurm", "/var/spool/slurmd", "/run/slurm"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserChange {
    /// `None` if there was no such user.
    pub from: Option<u32>,
    pub to: u32,
}

/// A directory service may hang.
async fn look_up(
    find: impl FnOnce() -> nix::Result<Option<User>> + Send + 'static,
) -> anyhow::Result<Option<User>> {
    let found = deadline::run(Duration::from_secs(10), find).await;
    found.context("looking up a user takes over 10 s")?.context("cannot look up a user")
}

pub async fn uid() -> anyhow::Result<Option<u32>> {
    Ok(look_up(|| User::from_name(NAME)).await?.map(|user| user.uid.as_raw()))
}

impl std::fmt::Display for UserChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.from {
            Some(from) => write!(f, "the user {NAME} has uid {from}, and the cluster's has {}", self.to),
            None => write!(f, "there is no user {NAME}, and the cluster needs one with uid {}", self.to),
        }
    }
}

impl UserChange {
    /// `None` if the user is as the cluster needs it.
    pub async fn needed(to: u32) -> anyhow::Result<Option<Self>> {
        let from = uid().await?;
        Ok((from != Some(to)).then_some(Self { from, to }))
    }

    pub async fn check_possible(self) -> anyhow::Result<()> {
        if let Some(other) = look_up(move || User::from_uid(Uid::from_raw(self.to))).await? {
            bail!("{self}, which is taken here by {:?}: give that user another uid first", other.name);
        }
        let Some(from) = self.from else { return Ok(()) };
        let passwd = files::read_text("/etc/passwd", 64 << 20)?.unwrap_or_default();
        ensure!(
            passwd.lines().any(|line| line.starts_with("slurm:")),
            "{self}; it is not a local user, so change it in your directory service"
        );
        match processes::list().iter().find(|process| process.uid == Some(from)).map(|process| process.pid) {
            Some(pid) => bail!("{self}; process {pid} runs as that user, so stop it first"),
            None => Ok(()),
        }
    }

    /// Safe to repeat, like [`Self::undo`].
    pub async fn apply(self) -> anyhow::Result<()> {
        match self.from {
            Some(from) => renumber(from, self.to).await,
            None if uid().await?.is_some() => Ok(()),
            None => {
                let has_group = run_named("getent", &["group", NAME]).await.is_ok();
                let group = if has_group { "--gid=slurm" } else { "--user-group" };
                let uid = format!("--uid={}", self.to);
                let options =
                    ["--system", &uid, group, "--no-create-home", "--shell=/usr/sbin/nologin", NAME];
                run_named("useradd", &options).await.map(drop)
            }
        }
    }

    pub async fn undo(self) -> anyhow::Result<()> {
        match (self.from, uid().await?) {
            (Some(from), Some(now)) if now == from || now == self.to => renumber(self.to, from).await,
            (None, Some(now)) if now == self.to => run_named("userdel", &[NAME]).await.map(drop),
            _ => Ok(()),
        }
    }
}

async fn renumber(from: u32, to: u32) -> anyhow::Result<()> {
    if uid().await? != Some(to) {
        run_named("usermod", &["--uid", &to.to_string(), NAME]).await?;
    }
    let folders: Vec<&str> = OWNED.into_iter().filter(|folder| Path::new(folder).exists()).collect();
    if !folders.is_empty() {
        let options = ["-R", "-h", &format!("--from={from}"), &to.to_string()];
        run_named("chown", &[&options[..], &folders].concat()).await?;
    }
    Ok(())
}
