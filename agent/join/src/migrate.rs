//! A host that already serves a Slurm cluster.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use sna_api::Bundle;
use sna_api::member::Mode;
use sna_api::names::NodeName;
use sna_host::files;
use sna_host::paths::{DROP_IN, SLURMD_UNIT};
use sna_host::settings::Settings;
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::{Activity, Systemd};
use sna_host::{machine, processes, programs, steps, user};
use sna_plan::{REASON_PREFIX, is_own_reason};
use sna_slurm::conf::Conf;
use sna_slurm::{NodeUpdate, Scontrol, StateChange};

use crate::options::ShowProgress;

pub struct OldSlurmd {
    /// The host's name in that cluster, which need not be one that we would accept.
    pub node: String,
    pub running: bool,
    slurm_uids: Vec<u32>,
    scontrol: Option<Scontrol>,
    drained_by_us: Cell<bool>,
}

impl OldSlurmd {
    /// Refuses a host that serves a cluster, unless it is to be migrated.
    pub async fn find(
        settings: &Settings,
        bundle: &Bundle,
        migrate: bool,
        systemd: &Systemd,
    ) -> anyhow::Result<Option<Self>> {
        let process = running_slurmd();
        let activity = match settings.mode() {
            Mode::Systemd => systemd.unit(SLURMD_UNIT).await?.activity,
            Mode::Child | Mode::External => Activity::Inactive,
        };
        ensure!(
            matches!(activity, Activity::Active | Activity::Changing) || process.is_none(),
            "a slurmd runs here outside {SLURMD_UNIT}: drain the host and stop that slurmd first"
        );
        // A newly installed slurmd keeps starting, in search of a configuration.
        let slurm_uids: Vec<u32> = user::uid().await?.into_iter().collect();
        let unit_runs = activity == Activity::Active;
        let serves = unit_runs || !steps::jobs(None, &slurm_uids, None)?.is_empty();
        let path = settings.conf_dir().join("slurm.conf");
        let conf = files::read_text(&path, 16 << 20)?.map(|text| Conf::parse(&text));
        // Packages ship an example that names localhost.
        let elsewhere = conf.filter(|conf| {
            let is_remote = |name: &String| !["localhost", "127.0.0.1"].contains(&name.as_str());
            conf.get("clustername") != Some(&bundle.cluster_name)
                && (conf.controller_names().iter().any(is_remote) || conf.get("include").is_some())
        });
        let evidence = match (&elsewhere, serves) {
            (Some(conf), _) => {
                let cluster = sna_plan::one_line(conf.get("clustername").unwrap_or("unnamed"), 64);
                format!("{} puts this host in another Slurm cluster ({cluster})", path.display())
            }
            (None, true) => {
                "slurmd already runs on this host, for a Slurm cluster that it joined without the agent"
                    .to_owned()
            }
            (None, false) => return Ok(None),
        };
        ensure!(
            migrate,
            "{evidence}: run `join` again with --migrate, which waits for its jobs there and sets its configuration aside"
        );

        let scontrol = programs::scontrol(settings, None);
        let given = process.and_then(|arguments| named_in(&arguments));
        let node = match (given, &scontrol) {
            (Some(name), _) => Some(name),
            (None, Some(scontrol)) if unit_runs => scontrol.own_name().await,
            _ => None,
        };
        let node = sna_plan::one_line(&node.map_or_else(machine::short_hostname, Ok)?, 64);
        Ok(Some(Self { node, running: unit_runs, slurm_uids, scontrol, drained_by_us: Cell::new(false) }))
    }

    /// For a join that was cut off: the earlier slurmd may have been given new jobs since.
    pub async fn still_serving(state: &StateFile, systemd: &Systemd) -> anyhow::Result<Option<Self>> {
        let untouched = state.host.changes.slurmd_was_running && !Path::new(DROP_IN).exists();
        match StateStore::system().pool_config()?.filter(|_| untouched) {
            Some(pool_config) => Self::find(&state.host.settings, &pool_config.bundle, true, systemd).await,
            None => Ok(None),
        }
    }

    fn target(&self) -> Option<(&Scontrol, NodeName)> {
        Some((self.scontrol.as_ref().filter(|_| self.running)?, NodeName::foreign(&self.node)?))
    }

    /// Returns once no job runs here and none can start.
    pub async fn drain_and_wait(&self, show: ShowProgress<'_>) -> anyhow::Result<()> {
        let mut shown = String::new();
        loop {
            let mut waiting: Vec<String> =
                steps::jobs(None, &self.slurm_uids, None)?.iter().map(|job| format!("job {job}")).collect();
            if let Some((scontrol, name)) = self.target() {
                match scontrol.node(&name).await.map(|node| node.map(|node| node.record())) {
                    Ok(Some(record)) if !record.closed() => {
                        let reason = format!("{REASON_PREFIX}migrating");
                        self.drained_by_us.set(true);
                        scontrol.update(&name, &NodeUpdate::state(StateChange::Drain, Some(&reason))).await?;
                        show(&format!("Set {name} to drain in its present cluster"));
                        continue;
                    }
                    Ok(Some(record)) if !record.idle && waiting.is_empty() => {
                        waiting.push("its jobs".to_owned())
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => bail!(
                        "the host's present cluster has no node {name}: drain the host there, stop slurmd and join again"
                    ),
                    Err(_) => waiting.push(
                        "its slurmctld (if that is gone for good, stop slurmd and join again)".to_owned(),
                    ),
                }
            } else {
                ensure!(
                    !self.running,
                    "without scontrol the host cannot be drained in its present cluster: drain it there, stop slurmd and join again"
                );
            }
            if waiting.is_empty() {
                return Ok(());
            }
            let line = format!("Waiting for {} in the host's present cluster", waiting.join(", "));
            if line != shown {
                show(&line);
                shown = line;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Lifts our drain once the earlier slurmd, and with it `scontrol`, works again.
    pub async fn undrain(&self, show: ShowProgress<'_>) {
        let Some((scontrol, name)) = self.target().filter(|_| self.drained_by_us.get()) else { return };
        for _ in 0..20 {
            let lifted = match scontrol.node(&name).await {
                Ok(Some(node)) if is_own_reason(&node.reason) => {
                    scontrol.update(&name, &NodeUpdate::state(StateChange::Undrain, None)).await.is_ok()
                }
                answer => answer.is_ok(),
            };
            if lifted {
                return;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        show(&format!(
            "The node stays drained in its cluster: run `scontrol update nodename={name} state=resume`"
        ));
    }
}

/// The arguments of a slurmd that root runs in our own mount namespace, and so not in a pod.
fn running_slurmd() -> Option<Vec<String>> {
    let root_of = |pid: &str| {
        Path::new("/proc").join(pid).join("root").metadata().ok().map(|meta| (meta.dev(), meta.ino()))
    };
    let mut of_root = processes::list().into_iter().filter(|process| process.uid == Some(0));
    let slurmd = of_root
        .find(|process| process.name == "slurmd" && root_of(&process.pid.to_string()) == root_of("self"));
    Some(slurmd?.arguments)
}

/// The last `-N`, as getopt reads it, also after flags that take no value.
fn named_in(arguments: &[String]) -> Option<String> {
    arguments.iter().enumerate().rev().find_map(|(index, argument)| {
        let flags = argument.strip_prefix('-')?.trim_start_matches(['b', 'c', 'D', 'M', 's', 'v', 'Z']);
        match flags.strip_prefix('N')? {
            "" => arguments.get(index + 1).cloned(),
            name => Some(name.to_owned()),
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_is_found_however_it_is_given() {
        let name = |line: &str| super::named_in(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        for line in ["slurmd -N a1", "slurmd -Na1", "slurmd -N x -ZDN a1"] {
            assert_eq!(name(line).as_deref(), Some("a1"));
        }
        assert_eq!(name("slurmd -fNew.conf --conf N"), None);
    }
}
