//! Keeps the host's files, and the record's live settings, as they should be.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sna_api::events::Event;
use sna_api::member::Resources;
use sna_slurm::NodeUpdate;
use tokio::time::Instant;

use super::Daemon;
use crate::desired::Sources;
use crate::files;
use crate::host::network::Names;
use crate::host::user::UserChange;
use crate::host::{etc_hosts, machine, runner, slurmd_files};
use crate::paths::HOSTS;
use crate::state::PoolConfig;

/// Names and users are looked up no more often than this, however busy the loop is.
const LOOKUP_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Configuration {
    looked_up: Option<(Instant, Arc<PoolConfig>)>,
    lookup_problem: Option<String>,
    /// What slurmd was last started with, in case the gate could not be written.
    pub started_with: Option<String>,
    /// The `slurm` user is not as the cluster needs it.
    pub wrong_user: Option<UserChange>,
    /// A fingerprint of what slurmd reads only at its start; `None` while files are missing.
    pub start_inputs: Option<String>,
    /// A file could not be written, so slurmd's options may be those of an earlier record.
    pub files_are_stale: bool,
    pub problem: Option<String>,
}

impl Daemon {
    pub(super) fn sources(&self) -> Option<Sources<'_>> {
        let progress = &self.state.progress;
        let bundle = &self.supply.as_ref()?.bundle;
        Some(Sources {
            bundle,
            settings: &progress.settings,
            spec: &progress.spec,
            inventory: self.health.inventory()?,
        })
    }

    pub(super) fn wanted_resources(&self) -> Option<Result<Resources, String>> {
        Some(self.sources().filter(|_| !self.is_sidecar())?.resources(machine::physical_memory_mib()))
    }

    pub(super) fn lacks_declared_hardware(&self) -> bool {
        let declared = self.sources().zip(self.state.progress.resources.as_ref());
        declared
            .is_some_and(|(sources, declared)| !sources.can_provide(declared, machine::physical_memory_mib()))
    }

    /// Whatever fails, the files that are there stay, and slurmd may start with them if it has a record.
    pub(super) async fn configure(&mut self) {
        if self.is_sidecar() {
            return;
        }
        self.look_up().await;
        self.look_at_destination().await;
        self.planned.installed.refresh(&self.state.progress.settings).await;
        let written = self.write_files().await.err().map(|error| format!("{error:#}"));
        self.configuration.files_are_stale = written.is_some();
        self.configuration.problem = self.configuration.lookup_problem.clone().or(written);
        self.configuration.start_inputs = self.start_inputs();
    }

    pub(super) fn installed_key(&self) -> Option<Vec<u8>> {
        files::read(&slurmd_files::key_path(&self.state.progress.settings), 1 << 20).ok()?
    }

    /// Read back from the files, since a write may have failed.
    fn start_inputs(&self) -> Option<String> {
        let progress = &self.state.progress;
        self.sources().and(progress.resources.as_ref())?;
        let unit = files::read_text(runner::launcher(progress.mode), 1 << 20).ok()??;
        let server = unit.split_whitespace().skip_while(|word| *word != "--conf-server").nth(1)?;
        let entries = etc_hosts::own_entries(Path::new(HOSTS)).unwrap_or_default();
        let names = progress.names.iter().flat_map(|names| &names.slurmctld.names);
        let addresses: BTreeSet<_> = names.filter_map(|name| entries.get(name)).collect();
        let inputs = sna_api::seal::fingerprint(&[
            &self.installed_key()?,
            server.as_bytes(),
            format!("{addresses:?}").as_bytes(),
        ]);
        // A restart that was asked for is one more input, so that it too is made exactly once.
        Some(match progress.agenda.restarts {
            0 => inputs,
            count => format!("{inputs}+{count}"),
        })
    }

    async fn look_up(&mut self) {
        let Some(supply) = self.supply.clone() else {
            self.configuration.lookup_problem =
                Some("the host has no bundle yet, and Kubernetes has not sent one".to_owned());
            return;
        };
        let life = if self.configuration.lookup_problem.is_some() { LOOKUP_LIFE / 6 } else { LOOKUP_LIFE };
        if self
            .configuration
            .looked_up
            .as_ref()
            .is_some_and(|(at, old)| at.elapsed() < life && Arc::ptr_eq(old, &supply))
        {
            return;
        }
        let known = self.state.progress.names.as_ref();
        let find_names = async {
            let names = Names::work_out(&supply.bundle, known).await?;
            // A slurmd that is restarted toward a dead address never returns, and its jobs would be lost.
            if let Some(known) =
                known.filter(|known| (&known.slurmctld, known.address) != (&names.slurmctld, names.address))
            {
                names
                    .check()
                    .await
                    .with_context(|| format!("slurmd stays with slurmctld at {}", known.slurmctld))?;
            }
            anyhow::Ok(names)
        };
        let (user, names) = tokio::join!(UserChange::needed(supply.bundle.slurm_uid), find_names);
        let user = user.map(|change| self.configuration.wrong_user = change);
        let names = names.map(|names| self.state.progress.names = Some(names));
        self.configuration.lookup_problem = names.and(user).err().map(|error| format!("{error:#}"));
        self.configuration.looked_up = Some((Instant::now(), supply));
    }

    async fn write_files(&mut self) -> anyhow::Result<()> {
        if self.state.progress.resources.is_none() {
            self.state.progress.resources =
                self.wanted_resources().transpose().map_err(anyhow::Error::msg)?;
        }
        let progress = &self.state.progress;
        let (Some(sources), Some(supply), Some(resources), Some(names)) =
            (self.sources(), &self.supply, &progress.resources, &progress.names)
        else {
            return Ok(());
        };
        etc_hosts::set(Path::new(HOSTS), &names.entries)?;
        let mut wanted = slurmd_files::configuration(
            &sources,
            progress.mode,
            &self.state.node,
            &names.slurmctld,
            resources,
        )?;
        let launcher = runner::launcher(progress.mode);
        // The list of GPUs stays whole while one is missing, for the jobs that use the others.
        wanted.retain(|file| file.path == launcher || !file.path.exists() || !self.lacks_declared_hardware());
        wanted.push(slurmd_files::key(&sources, self.key_trial.key_in_use(&supply.secrets.slurm_key)));
        // Only at the join: what an administrator puts there afterwards is theirs.
        let in_the_way =
            if self.state.progress.joined { Vec::new() } else { slurmd_files::in_the_way(&sources) };
        let tuning = sources.tuning();

        let progress = &mut self.state.progress;
        if !progress.record_existed {
            progress.tuning.get_or_insert(crate::desired::Tuning { topology: None, ..tuning });
        }
        let before = progress.changes.clone();
        wanted.iter().for_each(|file| progress.changes.claim(&file.path, true));
        in_the_way.iter().for_each(|path| progress.changes.claim(path, false));
        if progress.changes != before && !self.save() {
            self.state.progress.changes = before;
            anyhow::bail!("no file is changed while the change cannot be recorded");
        }
        self.state.progress.changes.make_way()?;
        let mut reload = false;
        for file in wanted {
            reload |= files::write(&file.path, &file.bytes, file.access)? && file.path == launcher;
        }
        if reload {
            self.slurmd.reload().await?;
        }
        Ok(())
    }

    /// The address that the record must have, where the administrator has asked us to see to it.
    pub(super) fn pinned_address(&self) -> Option<std::net::IpAddr> {
        let progress = &self.state.progress;
        let by_route = || progress.names.as_ref().filter(|_| progress.accept_translated_address)?.source();
        progress.settings.node.address.or_else(by_route)
    }

    /// Sets features, weight, topology and address in the record. Returns whether anything was sent,
    /// which makes the last reading stale.
    pub(super) async fn tune(&mut self) -> bool {
        let (Some(sources), Some(node), Some(slurm)) =
            (self.sources().filter(|_| !self.is_sidecar()), &self.seen.node, &self.route.last)
        else {
            return false;
        };
        let (mut wanted, mut applied) =
            (sources.tuning(), self.state.progress.tuning.clone().unwrap_or_default());
        self.steer(&mut wanted, &mut applied, node);
        let mut update = wanted.update(&applied, node);
        let kept = &self.state.progress.kept_features;
        let all_kept = kept.iter().all(|feature| node.features.contains(feature));
        if !all_kept {
            let features = update.features.take().unwrap_or_else(|| node.features.clone());
            update.features =
                Some(kept.iter().cloned().chain(features).collect::<BTreeSet<_>>().into_iter().collect());
        }
        update.address = self
            .pinned_address()
            .map(|address| address.to_string())
            .filter(|address| *address != node.address);
        self.problems.tuning = None;
        if update == NodeUpdate::default() {
            self.state.progress.tuning = Some(wanted);
            self.state.progress.kept_features.clear();
            return false;
        }
        // Topology goes apart, since Slurm may refuse it and must still take the rest.
        let topology = NodeUpdate { topology: update.topology.take(), ..NodeUpdate::default() };
        for part in [update, topology].into_iter().filter(|part| *part != NodeUpdate::default()) {
            if let Err(error) = slurm.update(&self.state.node, &part).await {
                let what = if part.topology.is_some() {
                    "topology, which topology.yaml must define,"
                } else {
                    "settings"
                };
                self.problems.tuning = Some(format!("the node's {what} could not be set: {error}"));
                break;
            }
            let applied = self.state.progress.tuning.get_or_insert_default();
            match &part.topology {
                Some(_) => applied.topology.clone_from(&wanted.topology),
                None => (applied.features, applied.weight) = (wanted.features.clone(), wanted.weight),
            }
            if let Some(features) = &part.features {
                self.note(Event::normal(
                    "FeaturesChanged",
                    format!("The node's features are now {}.", features.join(",")),
                ));
            }
        }
        true
    }
}
