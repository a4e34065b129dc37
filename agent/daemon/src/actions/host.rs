//! Looks at slurmd and what surrounds it, and starts it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use sna_api::bundle::is_host;
use sna_host::files::{self, PRIVATE};
use sna_host::paths::{FETCHED_SLURM_CONF, GATE};
use sna_host::systemd::Activity;
use sna_host::{burn_in, machine, steps, windows};
use sna_plan::node::{ClusterTraits, Hook, HostView, RebootWindow, Slurmd};
use sna_slurm::conf::Conf;

use crate::answers::{ActionFuture, ActionOutput, FetchedConf, Inspection};
use crate::daemon::Daemon;

const MAX_CONF_BYTES: usize = 16 << 20;
const MAX_CONF_FILES: usize = 256;
const MAX_CONTROLLERS: usize = 16;

impl Daemon<'_> {
    pub fn inspect_host(&self, asked: Vec<Hook>) -> ActionFuture {
        let (mut found, slurmd, hooks) = (self.answers.host.clone(), self.slurmd.clone(), self.hooks.clone());
        let (settings, is_sidecar) = (self.state.host.settings.clone(), self.is_sidecar());
        let (pool, spool, marker) = (self.pool_config.clone(), self.spool(), self.reboot_required_file());
        let has_joined = self.state.plan.joined;
        async move {
            let bundle = pool.as_ref().map(|pool| &pool.bundle);
            if !is_sidecar {
                found.installed.refresh(&settings).await;
            }
            let mut views = Vec::new();
            for hook in asked {
                views.push(hooks.inspect(hook).await);
            }
            let unit = slurmd.state().await.inspect_err(|error| tracing::warn!("{error:#}")).ok();
            let linked = Path::new(FETCHED_SLURM_CONF).parent().filter(|dir| dir.exists());
            // Until slurmd has run for this cluster, the files may be those of an earlier one.
            if has_joined || unit.is_some_and(|unit| unit.activity == Activity::Active) {
                found.read_fetched_conf(
                    linked.map(Into::into).or(spool.map(|spool| spool.join(steps::CONF_CACHE))),
                );
            }
            if let Some(bundle) = bundle.filter(|_| !is_sidecar) {
                let needs = vec![bundle.needs.clone(), found.fetched.needs.clone()];
                found.shortfalls = found.needs_check.run(&settings, needs).await;
            }
            found.physical_memory_mib = Some(machine::physical_memory_mib());
            let rollout = bundle.and_then(|bundle| bundle.rollout.as_ref());
            let is_open = rollout.map_or(Ok(true), |rollout| windows::are_open(rollout, Timestamp::now()));
            let slurmctld = bundle.and_then(|bundle| bundle.slurm_version.as_deref());
            found.view = HostView {
                slurmd: unit.map_or(Slurmd::Unknown, |unit| match unit.activity {
                    Activity::Active => Slurmd::Running { since: unit.started },
                    Activity::Changing => Slurmd::Changing,
                    Activity::Inactive => Slurmd::Stopped,
                    Activity::Failed => Slurmd::Failed,
                }),
                started_with: found.started_with.clone().or_else(|| files::read_text(GATE, 4096).ok()?),
                objection: found.installed.objection(slurmctld),
                hooks: views,
                reboot_marker: marker.and_then(|marker| marker.metadata().ok()).map(|meta| meta.mtime()),
                reboot_window: match is_open {
                    Ok(true) => RebootWindow::Open,
                    Ok(false) => RebootWindow::Shut,
                    Err(error) => RebootWindow::Unknown(error.to_string()),
                },
                slurmd_log: slurmd.log(),
                installed_tests: if is_sidecar { Default::default() } else { burn_in::installed() },
            };
            Ok(ActionOutput::Host(Box::new(found)))
        }
        .boxed_local()
    }

    /// Where slurmd writes its log: by the slurm.conf that it has, and by the one that it is about to get.
    pub fn slurmd_log_files(&self) -> impl Iterator<Item = PathBuf> {
        let published = self.bundle().map(|bundle| &bundle.needs);
        let all = [&self.answers.host.fetched.needs].into_iter().chain(published);
        all.filter_map(|needs| sna_host::needs::log_file(needs, self.state.node.as_str()))
    }

    pub fn start_slurmd(&self, again: bool) -> ActionFuture {
        let (slurmd, inputs) =
            (self.slurmd.clone(), self.answers.files.start_inputs.clone().unwrap_or_default());
        let has_failed = self.answers.host.view.slurmd == Slurmd::Failed;
        async move {
            let gate = Path::new(GATE);
            if !gate.exists() {
                files::write(gate, b"", PRIVATE)?;
            }
            slurmd.start(again || has_failed).await?;
            let _ = files::write(gate, inputs.as_bytes(), PRIVATE)
                .inspect_err(|error| tracing::warn!("{error:#}"));
            Ok(ActionOutput::Started(inputs))
        }
        .boxed_local()
    }
}

impl Inspection {
    /// The folder has slurm.conf's included files too, and slurmd replaces each by a rename.
    fn read_fetched_conf(&mut self, folder: Option<PathBuf>) {
        let Some(folder) = folder else { return };
        let (Ok(meta), Ok(entries)) = (folder.metadata(), folder.read_dir()) else { return };
        let changed = Some((meta.mtime(), meta.mtime_nsec()));
        if std::mem::replace(&mut self.fetched_at, changed) == changed {
            return;
        }
        let read = |name: &str| files::read_text(folder.join(name), MAX_CONF_BYTES).ok()?;
        let conf = Conf::load("slurm.conf", &read).unwrap_or_default();
        let mut controllers: Vec<String> =
            conf.controllers().filter(|name| is_host(name)).map(Into::into).collect();
        controllers.truncate(if controllers.len() > 1 { MAX_CONTROLLERS } else { 0 });
        self.fetched = FetchedConf { needs: sna_slurm::needs::of(&conf, &read), controllers };
        self.fetched_conf =
            ClusterTraits { health_check_seconds: conf.health_check_seconds(), ..ClusterTraits::default() };
        for entry in entries.flatten().take(MAX_CONF_FILES) {
            let text = files::read_text(entry.path(), MAX_CONF_BYTES).ok().flatten().unwrap_or_default();
            // A SPANK plugin may have an epilog of its own.
            let is_plugin =
                |line: &str| line.split_whitespace().next().is_some_and(|word| !word.starts_with('#'));
            let has_plugins = entry.file_name() == "plugstack.conf" && text.lines().any(is_plugin);
            let conf = Conf::parse(&text);
            self.fetched_conf.runs_epilog |= has_plugins || conf.runs_epilog();
            self.fetched_conf.boots_nodes |= conf.boots_nodes();
        }
    }
}
