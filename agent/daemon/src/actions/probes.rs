//! Questions about a slurmd that is not as it should be.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use futures::FutureExt;
use sna_api::member::Mode;
use sna_host::site_unit::SiteUnit;
use sna_host::{last_words, programs, slurmd_files};
use sna_plan::NodeLookup;
use sna_plan::node::{KeyVerdict, ProbeResult, Slurmd};
use sna_slurm::{Scontrol, SlurmError};

use crate::answers::{ActionFuture, ActionOutput};
use crate::daemon::Daemon;

fn replying(probe: impl Future<Output = ProbeResult> + 'static) -> ActionFuture {
    probe.map(|reply| Ok(ActionOutput::Reply(reply))).boxed_local()
}

impl Daemon<'_> {
    pub fn test_key(&mut self) -> ActionFuture {
        let has_conf = |scontrol: &Scontrol| scontrol.conf.as_ref().is_some_and(|conf| conf.exists());
        let scontrol = self.scontrol().filter(|scontrol| scontrol.program.exists()).filter(has_conf);
        let (node, names) = (self.state.node.clone(), self.state.host.names.clone());
        replying(async move {
            ProbeResult::Key(match (scontrol, names) {
                (Some(scontrol), _) => match scontrol.node(&node).await {
                    Ok(_) => KeyVerdict::Accepted,
                    Err(SlurmError::Unauthenticated(_)) => KeyVerdict::Refused,
                    Err(_) => KeyVerdict::NoAnswer,
                },
                (None, Some(names)) if names.check().await.is_ok() => KeyVerdict::CannotAsk,
                (None, _) => KeyVerdict::NoAnswer,
            })
        })
    }

    pub fn probe_slurmd(&mut self) -> ActionFuture {
        let scontrol = self.scontrol();
        replying(async move {
            match scontrol {
                Some(scontrol) if scontrol.slurmd_hangs().await => ProbeResult::SlurmdHangs,
                _ => ProbeResult::Done,
            }
        })
    }

    /// Tells a key failure from a network failure, and passes on what slurmd has logged.
    pub fn diagnose(&self) -> ActionFuture {
        let (settings, names, log) =
            (self.state.host.settings.clone(), self.state.host.names.clone(), self.slurmd.log());
        let has_failed = self.answers.host.view.slurmd == Slurmd::Failed;
        let room = if self.answers.slurm.view.node == NodeLookup::Missing { ", MaxNodeCount" } else { "" };
        let (slurmd, has_unit) = (self.slurmd.clone(), self.state.host.mode == Mode::Systemd);
        let own_log =
            has_unit.then(|| SiteUnit::read().options()).and_then(|it| it.log_file().map(PathBuf::from));
        let log_file = own_log.or(self.slurmd_log_files().next());
        replying(async move {
            if let Some(names) = names
                && let Err(cause) = names.check().await
            {
                let diagnosis = format!("slurmd is not registered because of the network: {cause:#}");
                return ProbeResult::Diagnosis(diagnosis);
            }
            let since = slurmd.state().await.map_or(0, |unit| unit.started);
            let said = last_words::read(has_unit, log_file.as_deref(), since).await;
            if let Some(said) = said.as_ref().filter(|_| has_failed) {
                return ProbeResult::Diagnosis(format!(
                    "slurmd fails to start, and its log ends with: {said}"
                ));
            }
            let path = slurmd_files::key_path(&settings);
            let key = path.metadata().map_or_else(
                |error| error.kind().to_string(),
                |meta| format!("owner uid {}, mode {:04o}", meta.uid(), meta.mode() & 0o7777),
            );
            let version =
                programs::slurmd_version(&settings).await.unwrap_or_else(|error| format!("{error:#}"));
            let what = if has_failed { "slurmd fails to start" } else { "slurmd is not registered" };
            ProbeResult::Diagnosis(format!(
                "{what}, though slurmctld can be reached. Check the key {} ({key}; {version}), the clock{room} and {log}{}",
                path.display(),
                said.map(|said| format!(", which ends with: {said}")).unwrap_or_default()
            ))
        })
    }
}
